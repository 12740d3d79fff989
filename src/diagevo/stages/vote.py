"""Steps 3 and 4: the solver votes on each proposal and the filter keeps the curriculum, topping up a short pool."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from diagevo.base.console import progress
from diagevo.base.errors import InputError, SettingsError
from diagevo.method.candidates import Candidate, Proposal, drop_counts, top_up_size
from diagevo.method.contested import contested_causes, without_contested
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.glossary import fate
from diagevo.method.pool import Verify
from diagevo.method.problem import Problem
from diagevo.method.records import MODES
from diagevo.method.repetition import repeats_of
from diagevo.method.standing import FEWEST_TO_PROMOTE
from diagevo.method.voting import PASSES, Tally, is_among, with_label
from diagevo.stages import ASKING, SOLVING, Context, Stage
from diagevo.stages.generate import Proposer, scored_candidates
from diagevo.stages.holdout import hold_out
from diagevo.stages.imitation import best_response
from diagevo.stages.texts import write_texts
from diagevo.stages.voter import Voter
from diagevo.store.run_directory import (
    CANDIDATES,
    CHALLENGER,
    CLOSED_BOOK,
    CURRICULUM,
    HELD_OUT,
    MEMORY,
    PROPOSALS,
    SCORED,
    SOLVER,
    TEXTS,
)
from diagevo.store.tables import candidate_row, read_proposals, write_attempts, write_candidates, write_curriculum

# These decide how many kept questions end the vote. curriculum.max_candidates is left out, because raising it is how a
# run that kept nothing goes on.
_SIZING = ("curriculum.min_questions", "curriculum.enough_questions", "solver.max_updates", "solver.prompts_per_update")
_TEACHING = ("teacher", "solver.supervised")
STAGE = Stage(
    reads=(PROPOSALS, CHALLENGER, SCORED),
    reads_previous=(SOLVER, MEMORY),
    writes=(CANDIDATES, CURRICULUM),
    may_write=(HELD_OUT, CLOSED_BOOK, TEXTS),
    settings=(
        *ASKING,
        *SOLVING,
        "filter",
        "verification",
        *_SIZING,
        "memory.contested_above",
        *_TEACHING,
    ),
)


def run(context: Context) -> dict[str, Any]:
    recipe, wanted = context.recipe, context.recipe.curriculum
    solver, proposer = context.sampler(SOLVER, recipe.model, context.previous(SOLVER)), Proposer(context)
    proposals = read_proposals(context.current(PROPOSALS), context.material.passages)

    def top_up(candidates: Sequence[Candidate]) -> list[Proposal]:
        return proposer.propose(top_up_size(candidates, wanted.min_questions, wanted.budget), len(candidates))

    voter = Voter(context, solver)
    held_out = hold_out(context, voter, proposals)
    candidates = judge(context, voter, proposals, recipe.full_curriculum, scored_candidates(context), top_up)
    write_candidates(context.output / CANDIDATES, candidates)
    kept = [candidate for candidate in candidates if candidate.kept]
    if not kept:
        raise SettingsError(_nothing_to_train_on(context, candidates))
    if len(kept) < wanted.min_questions:
        context.warnings.append(
            f"Only {len(kept)} of the {wanted.min_questions} questions in curriculum.min_questions survived within the "
            f"budget of {wanted.budget} candidates. The solver trains on those. Raise curriculum.max_candidates"
            + ("." if recipe.asks_challenger else ", or give more questions.")
        )
    write_curriculum(context.output / CURRICULUM, [_curriculum_row(context, each) for each in kept])
    if asked := [each.proposal for each in kept if each.proposal.question in voter.closed_book]:
        attempts = (Attempt(each.id, 0, voter.closed_book[each.question or ""], 0) for each in asked)
        write_attempts(context.output / CLOSED_BOOK, attempts)
    texts = write_texts(context, candidates)
    unchecked = [each.proposal for each in kept if each.tally and each.tally.label != PASSES]
    by_teacher = sum(map(voter.teacher.has_labelled, unchecked)) if voter.teacher else 0
    return {
        "candidates": len(candidates),
        "topped_up": len(candidates) - len(proposals),
        "kept": len(kept),
        "dropped": drop_counts(candidates),
        "candidates_by_mode": _by_mode(candidates),
        "kept_by_mode": _by_mode(kept),
        "repeated_share": _repeated_share(context, candidates),
        "checked": len(kept) - len(unchecked),
        "with_own_answer": sum(bool(each.problem and each.problem.answer) for each in unchecked) - by_teacher,
        "by_teacher": by_teacher,
        "by_majority": context.task.labels_by_majority,
        "test_variants": sum(bool(context.test_questions.nearest(each.proposal.question or "")) for each in kept),
        **_label_accuracy(context, candidates),
        **({"held_out": held_out} if held_out else {}),
        **({"own_tools": True} if (tools := context.task.toolbox) and tools.has_users_functions else {}),
        **({"texts": texts} if texts else {}),
        **({"teacher": voter.teacher.stats()} if voter.teacher else {}),
    }


def _curriculum_row(context: Context, kept: Candidate) -> dict[str, Any]:
    """`prompt` and `completion` are for TRL's stock trainers. `passage` is what the solver sees when it trains."""
    trained, prompt = context.task.as_trained(kept.labelled), context.task.training_prompt(kept.labelled)
    row = candidate_row(kept) | {"prompt": context.prompt_format.for_trl(prompt), "passage": trained.passage}
    if context.recipe.solver.supervised:
        response = row["solution"] = best_response(context, kept.labelled, kept.responses)
        if response and isinstance(row["prompt"], str):
            row["completion"] = context.prompt_format.continuation(prompt, response)
        elif response:
            row["completion"] = [{"role": "assistant", "content": response}]
    return row


def judge(
    context: Context,
    voter: Voter,
    proposals: Sequence[Proposal],
    full: int,
    scored: Sequence[Candidate] = (),
    top_up: Callable[[Sequence[Candidate]], list[Proposal]] = lambda candidates: [],
) -> list[Candidate]:
    """Vote on the proposals and filter them, until `full` are kept. `scored` bring votes that the solver has cast."""
    recipe, above, teacher = context.recipe, context.recipe.memory.contested_above, voter.teacher
    pool, verifier = voter.pool(), voter.verifier() if recipe.verification else None
    pool.stop_by = recipe.filter if recipe.stops_votes_early else None
    checks: list[Verify] = [voter.check_labels]
    if recipe.solver.supervised:
        pool.can_be_taught = partial(_can_be_taught, context)
        checks.append(voter.check_recall)
    pool.checks = [*checks, verifier] if verifier else checks
    if teacher:
        proposals = teacher.label(proposals)
    for each in scored:
        pool.take_over(teacher.with_label(each.proposal) if teacher else each.proposal, each.responses)
    # The bar's total is the most that these proposals can take. The stage often ends sooner.
    with progress(context.label, len(proposals) * recipe.voting.responses_per_question, "vote") as bar:
        voter.solver.on_progress = bar.update
        to_promote = FEWEST_TO_PROMOTE if recipe.memory.is_tested else None
        pool.add_until_full(proposals, full, recipe.voting.candidates_per_cause or to_promote)
        while more := top_up(without_contested(pool.candidates, above)):
            pool.add(teacher.label(more) if teacher else more)
    warn_of_unusable_checks(context, verifier.unusable_replies if verifier else 0)
    contested = sorted(contested_causes(pool.candidates, above))
    if contested:
        context.warnings.append(
            f"These causes are contested, and are neither trained on nor promoted: {', '.join(contested)}. "
            "The majority may hold a misconception. Read their votes with `diagevo show --cause`."
        )
    return without_contested(pool.candidates, above)


def _can_be_taught(context: Context, problem: Problem, tally: Tally) -> bool:
    is_trusted = problem.answer or problem.solution or context.task.labels_are_true
    return bool(is_trusted and best_response(context, with_label(problem, tally)))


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
    """Count the right labels among the user's kept questions, where their answers are not trained on."""
    if not context.recipe.questions or context.recipe.trusts_answers:
        return {}
    answers = {item.text: item.problem(True) for item in context.material.items("questions") if item.answer}
    labelled = (each.labelled for each in candidates if each.kept)
    marks = [
        is_among(problem.answer, answers[problem.question].right_answers, context.task.answers_equal)
        for problem in labelled
        if problem.answer and problem.question in answers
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
    if dict(counts).get("held_out") and not context.run.held_out:
        in_place = f"stopping.holdout, {in_place}"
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
