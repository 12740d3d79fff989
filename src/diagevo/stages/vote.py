"""Steps 3 and 4: the solver votes on each proposal and the filter keeps the curriculum, topping up a short pool."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any

from diagevo.base.console import progress
from diagevo.base.errors import InputError, SettingsError
from diagevo.method.ballot_box import Send, Streaming
from diagevo.method.candidates import Candidate, Proposal, drop_counts, top_up_size
from diagevo.method.contested import contested_causes, without_contested
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.glossary import fate
from diagevo.tasks.passages import needs_passage
from diagevo.method.pool import Request
from diagevo.tasks.programs.running import label_of
from diagevo.method.prompts import QUESTION_CLOSE, QUESTION_OPEN
from diagevo.method.protocols import Completion, Prompt, StreamingSampler, seed_from
from diagevo.method.questions import duplicate_key
from diagevo.method.records import MODES
from diagevo.method.repetition import repeats_of
from diagevo.method.verification import Verification, Verifier
from diagevo.recipe.sources import Documents
from diagevo.stages import ASKING, SOLVING, Context, Stage
from diagevo.stages.generate import Proposer, question_in, scored_candidates
from diagevo.store.run_directory import CANDIDATES, CHALLENGER, CURRICULUM, MEMORY, PROPOSALS, SCORED, SOLVER
from diagevo.store.tables import read_proposals, write_candidates, write_curriculum

# These decide how many kept questions end the vote. curriculum.max_candidates is left out, because raising it is how a
# run that kept nothing goes on.
_SIZING = ("curriculum.min_questions", "curriculum.enough_questions", "solver.max_updates", "solver.prompts_per_update")
STAGE = Stage(
    reads=(PROPOSALS, CHALLENGER, SCORED),
    reads_previous=(SOLVER, MEMORY),
    writes=(CANDIDATES, CURRICULUM),
    settings=(*ASKING, *SOLVING, "filter", "verification", *_SIZING, "memory.contested_above"),
)


def run(context: Context) -> dict[str, Any]:
    recipe, wanted, above = context.recipe, context.recipe.curriculum, context.recipe.memory.contested_above
    solver, proposer = context.sampler(SOLVER, recipe.model, context.previous(SOLVER)), Proposer(context)
    voter, proposals = Voter(context, solver), read_proposals(context.current(PROPOSALS))
    pool, verifier = voter.pool(), voter.verifier() if recipe.verification else None
    pool.verify, pool.stop_by = verifier, recipe.filter if recipe.stops_votes_early else None
    for scored in scored_candidates(context):
        pool.take_over(scored.proposal, scored.responses)
    # The bar's total is the most that these proposals can take. The stage often ends sooner.
    with progress(context.label, len(proposals) * recipe.voting.responses_per_question, "vote") as bar:
        solver.on_progress = bar.update
        pool.add_until_full(proposals, recipe.full_curriculum, recipe.voting.candidates_per_cause)
        candidates = without_contested(pool.candidates, above)
        while count := top_up_size(candidates, wanted.min_questions, wanted.budget):
            if not (more := proposer.propose(count, already_made=len(candidates))):
                break
            pool.add(more)
            candidates = without_contested(pool.candidates, above)
    write_candidates(context.output / CANDIDATES, candidates)
    warn_of_unusable_checks(context, verifier.unusable_replies if verifier else 0)

    if contested := sorted(contested_causes(candidates, above)):
        context.warnings.append(
            f"These causes are contested, and are neither trained on nor promoted: {', '.join(contested)}. "
            "The majority may hold a misconception. Read their votes with `diagevo show --cause`."
        )
    kept = [candidate for candidate in candidates if candidate.kept]
    if not kept:
        raise SettingsError(_nothing_to_train_on(context, candidates))
    if len(kept) < wanted.min_questions:
        context.warnings.append(
            f"Only {len(kept)} of the {wanted.min_questions} questions in curriculum.min_questions survived within the "
            f"budget of {wanted.budget} candidates. The solver trains on those. Raise curriculum.max_candidates"
            + ("." if recipe.asks_challenger else ", or give more questions.")
        )
    is_shown = recipe.documents and recipe.documents.shown_in_training
    passages = [context.passage_of(each.proposal.target) if is_shown else None for each in kept]
    prompts = map(recipe.solver_prompt, (each.proposal.question or "" for each in kept), passages)
    write_curriculum(context.output / CURRICULUM, kept, list(map(context.prompt_format.for_trl, prompts)), passages)
    return {
        "candidates": len(candidates),
        "topped_up": len(candidates) - len(proposals),
        "kept": len(kept),
        "dropped": drop_counts(candidates),
        "candidates_by_mode": _by_mode(candidates),
        "kept_by_mode": _by_mode(kept),
        "repeated_share": _repeated_share(context, candidates),
        "test_variants": sum(bool(context.test_questions.nearest(each.proposal.question or "")) for each in kept),
        **_label_accuracy(context, candidates),
    }


def _by_mode(candidates: Sequence[Candidate]) -> dict[str, int]:
    return dict.fromkeys(MODES, 0) | Counter(candidate.proposal.target.mode for candidate in candidates)


def _repeated_share(context: Context, candidates: Sequence[Candidate]) -> float | None:
    """Return the share of the challenger's questions that repeat one of an earlier curriculum."""
    written = [p.question for p in (each.proposal for each in candidates) if p.question and not p.target.is_given]
    try:
        earlier = context.earlier_questions()
    except InputError as error:  # a statistic must not cost the round
        context.warnings.append(f"Repeats of earlier rounds were not counted: {error}")
        return None
    return fmean(repeats_of(written, earlier)) if written and earlier else None


def _label_accuracy(context: Context, candidates: Sequence[Candidate]) -> dict[str, Any]:
    """Count the right labels among the user's kept questions. Nothing else reads their answers."""
    if not context.recipe.questions:
        return {}
    answers = {item.text: item.answer for item in context.material.items("questions")}
    grader = context.recipe.answers.grader()
    marks = [
        grader.equal(each.tally.label or "", answer)
        for each in candidates
        if each.kept and each.tally and (answer := answers.get(each.proposal.question or ""))
    ]
    return {"given_labels": {"measured": len(marks), "right": sum(marks)}} if marks else {}


def warn_of_unusable_checks(context: Context, count: int) -> None:
    if count:
        context.warnings.append(
            f"{count} replies to a check had no verdict, and counted against their question. "
            "Raise verification.max_completion_tokens."
        )


def _nothing_to_train_on(context: Context, candidates: Sequence[Candidate]) -> str:
    counts = sorted(drop_counts(candidates).items(), key=lambda item: -item[1])
    in_place = "curriculum.max_candidates and the filter" if context.round == 1 else "curriculum.max_candidates"
    if dict(counts)["test_question"]:
        in_place = f"curriculum.allow_test_questions, the evaluation, {in_place}"
    return "\n".join(
        [
            f"Round {context.round} has nothing to train on: none of its {len(candidates)} candidates was kept.",
            *(f"  {count} {reason}: {fate(reason).advice}" for reason, count in counts[:10] if count),
            f"Read them with `diagevo show`, or in {context.output / CANDIDATES}.",
            f"You can change {in_place} and resume this run. The other settings need a new --output-dir.",
        ]
    )


class Voter:
    """Asks the frozen solver, for the vote and for the challenger's reward. `salt` gives each use its own seeds."""

    def __init__(self, context: Context, solver: StreamingSampler, salt: int = 0) -> None:
        self._context, self._recipe, self._solver, self._salt = context, context.recipe, solver, salt
        shown = [each.question for each in self._recipe.challenger.prompts.examples]
        shown += [each.question for each in (self._recipe.documents or Documents()).examples]
        texts = (question_in(QUESTION_OPEN + text + QUESTION_CLOSE, self._recipe) or text for text in shown)
        self._examples = set(map(duplicate_key, texts))
        self._passages: dict[str, str | None] = {}  # by question, that of the first proposal to ask it

    def screen(self, proposal: Proposal) -> str | None:
        """Return why a proposal is dropped without a vote, or None."""
        if self._context.test_questions.repeats(proposal.question or ""):
            return "test_question"
        is_copy = not proposal.target.is_given and duplicate_key(proposal.question or "") in self._examples
        return "copied_example" if is_copy else self.fault_of(proposal)

    def fault_of(self, proposal: Proposal) -> str | None:
        """Return why no label can be had for a proposal. For one that passes, remember its passage."""
        recipe, question, target = self._recipe, proposal.question or "", proposal.target
        if recipe.questions and not target.is_given and duplicate_key(question) in self._context.material.question_keys:
            return "copied_example"
        if recipe.labels.rule == "execute":
            if reason := label_of(question).reason:
                return reason
        elif target.document_id and not self._trains_with_passage and needs_passage(question):
            return "needs_passage"
        self._passages.setdefault(question, self._context.passage_of(target))
        return None

    @property
    def _trains_with_passage(self) -> bool:
        return bool(self._recipe.documents and self._recipe.documents.shown_in_training)

    def pool(self) -> EarlyStoppingPool:
        recipe, solver = self._recipe, self._solver

        @contextmanager
        def open_stream() -> Iterator[Send]:
            with solver.stream(recipe.solver.sampling) as exchange:
                yield lambda wanted: exchange(dict(zip(wanted, self._prompts(wanted), strict=True)))

        return EarlyStoppingPool(
            solve=self.responses,
            filter_rule=self._context.rules.filter,
            label_rule=self._context.rules.label,
            votes=recipe.voting.responses_per_question,
            screen=self.screen,
            grader=recipe.answers.grader(),
            streaming=Streaming(solver.slots, open_stream) if solver.slots else None,
            min_chance=recipe.voting.min_chance_to_keep,
            max_p1_error=recipe.voting.max_p1_error,
        )

    def verifier(self) -> Verifier:
        recipe = self._recipe

        def shown(check: str, question: str) -> str:
            """A question is well-posed or not as the solver trains on it, and only the passage can confirm a label."""
            passage = self._passages.get(question) if check == "label_check" or self._trains_with_passage else None
            if recipe.documents and passage:
                return recipe.documents.with_passage(recipe.subject, question, passage)
            return question

        settings, seed = recipe.verification or Verification(), self._context.seed("verification") + self._salt
        return Verifier(settings, self._solver, recipe.solver.sampling, recipe.subject, seed, shown=shown)

    def responses(self, wanted: Sequence[Request]) -> list[Completion]:
        return [response for [response] in self._solver.sample(self._prompts(wanted), self._recipe.solver.sampling)]

    def _prompts(self, wanted: Sequence[Request]) -> list[Prompt]:
        """Each response has its own seed, whenever and wherever it is sampled."""
        seed = self._context.seed(SOLVER)
        prompts = {text: self._recipe.solver_prompt(text, self._passages.get(text)) for text in dict(wanted)}
        return [replace(prompts[text], seed=seed_from(seed, self._salt, text, number)) for text, number in wanted]
