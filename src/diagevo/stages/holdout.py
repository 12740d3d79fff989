"""Sets problems with trusted labels aside in a run's first vote. Rounds are scored on them, and never train on them.

They are chosen before the filter, which would prefer what the solver happens to fail on, and so flatter any gain.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from diagevo.evaluation.contamination import QuestionIndex
from diagevo.method.candidates import Proposal
from diagevo.method.problem import Problem
from diagevo.method.protocols import seed_from
from diagevo.method.questions import duplicate_key
from diagevo.method.records import Target
from diagevo.stages import Context
from diagevo.stages.voter import Voter
from diagevo.store.run_directory import HELD_OUT
from diagevo.store.schedule import Schedule
from diagevo.store.tables import write_proposals

_AUTO_SHARE, _AUTO_MOST, _AUTO_FEWEST = 0.2, 300, 10
_AUTO_SHARE_OF_FACTS = 0.1  # a fact may have only one question, and is not taught if that is held out
_DRAWS, _PROBLEMS_PER_DRAW = 48, 32  # a generator may not be made for a large count


def hold_out(context: Context, voter: Voter, pool: Sequence[Proposal]) -> dict[str, int] | None:
    """Store the problems, and return their number, and how many of their labels are a model's."""
    recipe, task = context.recipe, context.task
    if not recipe.holds_out or context.round > (Schedule.of(context.run).fetched_into or 0) + 1:
        return None
    trusted = {duplicate_key(each.question or ""): each for each in _trusted(context, pool)}
    available = min(len(trusted), recipe.teacher.max_questions) if recipe.teacher else len(trusted)
    if isinstance(recipe.stopping.holdout, float):
        count, fewest = round(recipe.stopping.holdout * available), 1
    else:
        share = _AUTO_SHARE_OF_FACTS if recipe.documents and recipe.solver.supervised else _AUTO_SHARE
        count, fewest = min(round(share * available), _AUTO_MOST), _AUTO_FEWEST
    if count < fewest:
        return None
    # The text alone decides, so that runs with other seeds or settings hold out the same rows.
    in_order = (trusted[key] for key in sorted(trusted, key=seed_from))
    chosen = list(islice((each for each in in_order if not voter.screen(each)), count))
    ready = [each for each in chosen if _needs_no_label(context, each)]
    labelled = _labelled(context, voter, [each for each in chosen if not _needs_no_label(context, each)])
    if len(ready) + len(labelled) < fewest:
        return None
    write_proposals(context.output / HELD_OUT, [*ready, *labelled])
    context.held_out = QuestionIndex([each.question or "" for each in (*ready, *labelled)])
    return {"problems": len(ready) + len(labelled), "by_model": 0 if task.labels_are_true else len(labelled)}


def _trusted(context: Context, pool: Sequence[Proposal]) -> Iterator[Proposal]:
    """Yield what can get a trusted label, among the challenger's questions and all given ones, also beyond the pool."""
    recipe, task, given = context.recipe, context.task, list[Problem]()
    if recipe.questions:
        rng = random.Random("held out")
        given += (item.problem(recipe.trusts_answers) for item in context.material.items("questions"))
        given += (problem for _ in range(_DRAWS) for problem in task.draw(_PROBLEMS_PER_DRAW, rng))
    written = [each for each in pool if not each.target.is_given]
    for each in (*written, *(Proposal("", Target(is_given=True), "", problem) for problem in given)):
        if each.problem and (
            recipe.teacher
            or task.labels_are_true
            or task.votes_with_help(each.problem)
            or _needs_no_label(context, each)
        ):
            yield each


def _needs_no_label(context: Context, proposal: Proposal) -> bool:
    return bool(proposal.problem and (proposal.problem.answer or context.task.checks(proposal.problem)))


def _labelled(context: Context, voter: Voter, proposals: Sequence[Proposal]) -> list[Proposal]:
    """Return those that get a label, with it."""
    if voter.teacher:
        return [each for each in voter.teacher.label(proposals) if not voter.screen(each)]
    pool, window = voter.pool(), context.recipe.filter.model_copy(update={"p_high": 1.0})
    pool.filter_rule = lambda question, tally: None if context.task.labels_are_true else window.rejection(tally)
    pool.checks = [voter.check_labels]
    pool.add(proposals)
    return [replace(each.proposal, problem=each.labelled) for each in pool.candidates if each.kept]
