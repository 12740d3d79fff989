"""Step 1: GRPO on the challenger, with the previous round's solver scoring its questions."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.files import replacing
from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.partial_votes import EstimatedTally
from diagevo.method.problem import Problem
from diagevo.method.records import Target
from diagevo.method.repetition import repeats_of
from diagevo.method.voting import Tally
from diagevo.models.processes import distributed
from diagevo.recipe.built_in import RewardContext
from diagevo.stages import ASKING, SOLVING, Context, Stage
from diagevo.stages.generate import proposal_from, question_requests
from diagevo.stages.vote import warn_of_unusable_checks
from diagevo.stages.voter import Voter
from diagevo.store.run_directory import CHALLENGER, MEMORY, SCORED, SOLVER
from diagevo.store.tables import read_candidates, write_candidates
from diagevo.training.lessons import Lesson
from diagevo.training.rewards import global_rewards

STAGE = Stage(
    reads_previous=(CHALLENGER, SOLVER, MEMORY),
    writes=(CHALLENGER,),
    may_write=(SCORED,),
    settings=(*ASKING, *SOLVING, "lora", "curriculum.reuse_scored_questions"),
    may_use=lambda recipe: (
        ("verification",) * recipe.challenger.validity_check + ("embedder",) * bool(recipe.documents)
    ),
)
_LOWEST_REWARDS = {"diagevo": 0.0, "r_zero": -1.0}  # a repeat must not do worse than malformed output


def run(context: Context) -> dict[str, Any]:
    stats = context.train(CHALLENGER, _lesson(context) if context.recipe.challenger_updates else None)
    if context.recipe.curriculum.reuse_scored_questions and distributed.rank() == 0:
        write_candidates(context.output / SCORED, _scored_questions(context))
    return stats


def _lesson(context: Context) -> Lesson:
    count = context.recipe.challenger.max_updates * context.recipe.challenger.prompts_per_update
    # Drawn once, so that the ranks agree even under a rule that does not use its `rng`.
    own = question_requests(context, count, context.rng("targets")) if distributed.rank() == 0 else []
    drawn = distributed.gather(own)[0]
    targets, prompts = zip(*islice(cycle(context.fitting(drawn, itemgetter(1))), count), strict=True)
    return Lesson(prompts, _reward(context, targets))


def _reward(context: Context, targets: Sequence[Target]) -> Callable[..., list[float]]:
    recipe, votes = context.recipe, context.recipe.voting.responses_per_question
    solver = context.own_sampler(SOLVER, recipe.model, context.previous(SOLVER))

    def reward(
        completions: list[str], row_number: list[int], updates_done: int, log_metric: Any, **_: Any
    ) -> list[float]:
        voter, responses = Voter(context, solver, salt=updates_done), dict[str, tuple[str, ...]]()
        solver.engine.prepare()
        written = zip(row_number, completions, strict=True)
        proposals = [proposal_from(context, targets[number], text) for number, text in written]
        # Any process may vote on any question, so each must learn the passages of all.
        batch = (proposal for part in distributed.gather(proposals) for proposal in part)
        usable = [each for each in batch if not voter.fault_of(each)]
        problems = {each.problem.question: each.problem for each in reversed(usable) if each.problem}

        def solve(questions: list[str], n: int = votes) -> list[list[str]]:
            requests = [(problems.get(text, Problem(text)), k) for text in questions for k in range(n)]
            texts = [each.text for each in voter.responses(requests)]
            return [texts[start : start + n] for start in range(0, len(texts), n)]

        def vote(questions: list[str]) -> list[Tally]:
            ballots = voter.pool().measure([problems[text] for text in questions])
            responses.update({each.problem.question: tuple(each.responses[: each.counted]) for each in ballots})
            return [_for_reward(ballot.tally, votes) for ballot in ballots]

        asked = _well_posed(context, voter, problems, log_metric) if recipe.challenger.validity_check else problems
        questions = [each.question if each.question in asked else None for each in proposals]
        offered = RewardContext(recipe, context.round, solve, context.earlier_questions)
        rewards = global_rewards(questions, vote, partial(_rewards, context, offered), log_metric)
        if recipe.curriculum.reuse_scored_questions:
            _store_scored(context, updates_done, proposals, responses)
        return rewards

    return reward


def _well_posed(context: Context, voter: Voter, problems: dict[str, Problem], log_metric: Any) -> set[str]:
    """Return the questions that pass the solver's check. All ranks call this, and share the work."""
    own, verifier = sorted(problems)[distributed.rank() :: distributed.world_size()], voter.verifier()
    marks = verifier.well_posed([problems[question] for question in own])
    parts = distributed.gather((dict(zip(own, marks, strict=True)), verifier.unusable_replies))
    passes = {question: mark for part, _ in parts for question, mark in part.items()}
    warn_of_unusable_checks(context, sum(unusable for _, unusable in parts))
    if passes:
        log_metric("ill_posed_ratio", 1 - fmean(passes.values()))
    return {question for question, mark in passes.items() if mark}


def _rewards(
    context: Context, offered: RewardContext, questions: list[str | None], tallies: list[Tally | None]
) -> list[float]:
    settings, rewards = context.recipe.challenger, context.rules.challenger_reward(questions, tallies, offered)
    if not (weight := settings.earlier_rounds_weight):
        return rewards
    repeats = repeats_of([question or "" for question in questions], offered.earlier_questions)
    lowest = _LOWEST_REWARDS.get(settings.reward, -math.inf)
    return [
        max(reward - weight, min(reward, lowest)) if is_repeat else reward
        for reward, is_repeat in zip(rewards, repeats, strict=True)
    ]


def _for_reward(tally: Tally | None, votes: int) -> Tally:
    if tally is None:  # it is too long or `labels.rule` drops it, so nobody votes for its label
        return Tally((), votes)
    return tally if tally.total == votes else EstimatedTally(tally.votes, tally.total, votes)


def _scored_file(context: Context, updates_done: int) -> Path:
    return context.unfinished.folder / f"scored-{updates_done + 1}.parquet"


def _store_scored(context: Context, updates_done: int, own: list[Proposal], voted: dict[str, tuple[str, ...]]) -> None:
    """Store an update's questions at once, so that they survive a kill as its checkpoint does. All ranks call this."""
    parts = distributed.gather((own, voted))
    if distributed.rank() == 0:
        responses = {question: texts for _, part in parts for question, texts in part.items()}
        proposals = (proposal for part, _ in parts for proposal in part)
        scored = (Candidate(each, "scored", None, responses.get(each.question or "", ())) for each in proposals)
        with replacing(_scored_file(context, updates_done)) as partial_file:
            write_candidates(partial_file, scored)


def _scored_questions(context: Context) -> Iterator[Candidate]:
    for updates_done in reversed(range(context.recipe.challenger_updates)):
        try:
            yield from read_candidates(_scored_file(context, updates_done))
        except InputError as error:
            context.warnings.append(f"The questions of update {updates_done + 1} are not reused: {error}")
