"""Steps 3 and 4: the solver votes on each proposal and the filter keeps the curriculum, topping up a short pool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from diagevo.base.console import progress
from diagevo.base.errors import SettingsError
from diagevo.method.ballot_box import Send, Streaming
from diagevo.method.candidates import Candidate, drop_counts, top_up_size
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.pool import Request
from diagevo.method.protocols import Completion, Prompt, Sampler, StreamingSampler, seed_from
from diagevo.method.records import MODES
from diagevo.method.verification import Verifier
from diagevo.stages import ASKING, SOLVING, Context, Stage
from diagevo.stages.generate import TrainedChallenger, scored_candidates
from diagevo.store.run_directory import CANDIDATES, CHALLENGER, CURRICULUM, MEMORY, PROPOSALS, SCORED, SOLVER
from diagevo.store.tables import read_proposals, write_candidates, write_curriculum

# These decide how many kept questions end the vote. curriculum.max_candidates is left out, because raising it is how a
# run that kept nothing goes on.
_SIZING = ("curriculum.min_questions", "curriculum.enough_questions", "solver.max_updates", "solver.prompts_per_update")
STAGE = Stage(
    reads=(PROPOSALS, CHALLENGER, SCORED),
    reads_previous=(SOLVER, MEMORY),
    writes=(CANDIDATES, CURRICULUM),
    settings=(*ASKING, *SOLVING, "filter", "verification", *_SIZING),
)

_ADVICE = {
    "malformed": "add challenger.prompts.examples, set challenger.prompts.prefill to '<question>', "
    "raise challenger.max_completion_tokens, or loosen challenger.question_pattern",
    "duplicate": "raise challenger.temperature",
    "copied_example": "raise challenger.temperature, or add challenger.prompts.examples",
    "too_long": "lower challenger.max_completion_tokens, or shorten solver.prompts",
    "no_answer": "raise solver.max_completion_tokens, or add solver.prompts.examples that end in an answer",
    "too_hard": "lower filter.p_low or solver.temperature, or choose an easier subject",
    "too_easy": "raise filter.p_high, or choose a harder subject",
    "ambiguous": "lower filter.tau, or raise voting.responses_per_question",
    "no_label": "see why labels.rule gives no label",
    "ill_posed": "lower verification.min_share, or add verification.examples",
    "unverified": "lower verification.min_share, or add verification.examples",
}


def run(context: Context) -> dict[str, Any]:
    recipe, wanted = context.recipe, context.recipe.curriculum
    solver, challenger = context.sampler(SOLVER, recipe.model, context.previous(SOLVER)), TrainedChallenger(context)
    checks, seed = recipe.verification, context.seed("verification")
    verifier = Verifier(checks, solver, recipe.solver.sampling, recipe.subject, seed) if checks else None
    pool, proposals = new_pool(context, solver), read_proposals(context.current(PROPOSALS))
    pool.verify, pool.stop_by = verifier, recipe.filter if recipe.stops_votes_early else None
    for scored in scored_candidates(context):
        pool.take_over(scored.proposal, scored.responses)
    # The bar's total is the most that these proposals can take. The stage often ends sooner.
    with progress(context.label, len(proposals) * recipe.voting.responses_per_question, "vote") as bar:
        solver.on_progress = bar.update
        pool.add_until_full(proposals, recipe.full_curriculum, recipe.voting.candidates_per_cause)
        while more := top_up_size(pool.candidates, wanted.min_questions, wanted.budget):
            pool.add(challenger.propose(more, already_made=len(pool.candidates)))
    write_candidates(context.output / CANDIDATES, pool.candidates)
    if verifier and verifier.unusable_replies:
        context.warnings.append(
            f"{verifier.unusable_replies} replies to a check had no verdict, and counted against their question. "
            "Raise verification.max_completion_tokens."
        )

    kept = [candidate for candidate in pool.candidates if candidate.kept]
    if not kept:
        raise SettingsError(_nothing_to_train_on(context, pool.candidates))
    if len(kept) < wanted.min_questions:
        context.warnings.append(
            f"Only {len(kept)} of the {wanted.min_questions} questions in curriculum.min_questions survived within the "
            f"budget of {wanted.budget} candidates. The solver trains on those. Raise curriculum.max_candidates."
        )
    prompts = [context.prompt_format.for_trl(context.recipe.solver_prompt(c.proposal.question or "")) for c in kept]
    write_curriculum(context.output / CURRICULUM, kept, prompts)
    return {
        "candidates": len(pool.candidates),
        "topped_up": len(pool.candidates) - len(proposals),
        "kept": len(kept),
        "dropped": drop_counts(pool.candidates),
        "candidates_by_mode": _by_mode(pool.candidates),
        "kept_by_mode": _by_mode(kept),
    }


def _by_mode(candidates: Sequence[Candidate]) -> dict[str, int]:
    return {mode: sum(candidate.proposal.target.mode == mode for candidate in candidates) for mode in MODES}


def _nothing_to_train_on(context: Context, candidates: Sequence[Candidate]) -> str:
    counts = sorted(drop_counts(candidates).items(), key=lambda item: -item[1])
    in_place = "curriculum.max_candidates and the filter" if context.round == 1 else "curriculum.max_candidates"
    return "\n".join(
        [
            f"Round {context.round} has nothing to train on: none of its {len(candidates)} candidates was kept.",
            *(
                f"  {count} {reason}: {_ADVICE.get(reason, 'loosen filter.rule')}"
                for reason, count in counts[:10]
                if count
            ),
            f"Read them in {context.output / CANDIDATES}.",
            f"You can change {in_place} and resume this run. The other settings need a new --output-dir.",
        ]
    )


def new_pool(context: Context, solver: StreamingSampler, salt: int = 0) -> EarlyStoppingPool:
    """Return a pool on which the frozen solver votes. The challenger's reward uses one too."""
    recipe = context.recipe

    @contextmanager
    def open_stream() -> Iterator[Send]:
        with solver.stream(recipe.solver.sampling) as exchange:
            yield lambda wanted: exchange(dict(zip(wanted, _prompts(context, wanted, salt), strict=True)))

    return EarlyStoppingPool(
        solve=partial(construction_responses, context, solver, salt=salt),
        filter_rule=context.rules.filter,
        label_rule=context.rules.label,
        votes=recipe.voting.responses_per_question,
        example_questions=[example.question for example in recipe.challenger.prompts.examples],
        grader=recipe.answers.grader(),
        streaming=Streaming(solver.slots, open_stream) if solver.slots else None,
        min_chance=recipe.voting.min_chance_to_keep,
        max_p1_error=recipe.voting.max_p1_error,
    )


def construction_responses(
    context: Context, solver: Sampler, wanted: Sequence[Request], salt: int = 0
) -> list[Completion]:
    return [response for [response] in solver.sample(_prompts(context, wanted, salt), context.recipe.solver.sampling)]


def _prompts(context: Context, wanted: Sequence[Request], salt: int) -> list[Prompt]:
    """Each response has its own seed, whenever and wherever it is sampled."""
    seed = context.seed(SOLVER)
    prompts = {question: context.recipe.solver_prompt(question) for question in dict(wanted)}
    return [replace(prompts[question], seed=seed_from(seed, salt, question, number)) for question, number in wanted]
