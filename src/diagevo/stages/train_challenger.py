"""Step 1: GRPO on the challenger, with the previous round's solver scoring its questions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.files import replacing
from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.partial_votes import EstimatedTally
from diagevo.method.questions import extract_question
from diagevo.method.records import Target
from diagevo.method.voting import Tally
from diagevo.models.processes import distributed
from diagevo.recipe.built_in import RewardContext
from diagevo.stages import ASKING, SOLVING, Context, Stage
from diagevo.stages.generate import question_requests
from diagevo.stages.vote import construction_responses, new_pool
from diagevo.store.run_directory import CHALLENGER, CURRICULUM, MEMORY, SCORED, SOLVER
from diagevo.store.schedule import Schedule
from diagevo.store.tables import read_candidates, read_table, write_candidates
from diagevo.training.rewards import global_rewards

STAGE = Stage(
    reads_previous=(CHALLENGER, SOLVER, MEMORY),
    writes=(CHALLENGER,),
    may_write=(SCORED,),
    settings=(*ASKING, *SOLVING, "lora", "curriculum.reuse_scored_questions"),
)


def run(context: Context) -> dict[str, Any]:
    stats = _train(context) if context.recipe.challenger.max_updates else _keep_frozen(context)
    if context.recipe.curriculum.reuse_scored_questions and distributed.rank() == 0:
        write_candidates(context.output / SCORED, _scored_questions(context))
    return stats


def _keep_frozen(context: Context) -> dict[str, Any]:
    from diagevo.training.grpo import save_unchanged

    save_unchanged(context.recipe, context.previous(CHALLENGER), context.output / CHALLENGER, context.seed("training"))
    return {"prompts": 0, "updates": []}


def _train(context: Context) -> dict[str, Any]:
    settings = context.recipe.challenger
    count = settings.max_updates * settings.prompts_per_update
    # Drawn once, so that the ranks agree even under a rule that does not use its `rng`.
    is_leader, rng = distributed.rank() == 0, context.rng("targets")
    drawn = distributed.gather(question_requests(context.recipe, context.memory, count, rng) if is_leader else [])[0]
    targets, prompts = zip(*islice(cycle(context.fitting(drawn, itemgetter(1))), count), strict=True)
    columns, reward = {"row_number": list(range(count))}, _reward(context, targets)
    return context.train(CHALLENGER, prompts=prompts, columns=columns, updates=settings.max_updates, reward=reward)


def _reward(context: Context, targets: Sequence[Target]) -> Callable[..., list[float]]:
    recipe, votes = context.recipe, context.recipe.voting.responses_per_question
    solver = context.own_sampler(SOLVER, recipe.model, context.previous(SOLVER))

    def reward(
        completions: list[str], row_number: list[int], updates_done: int, log_metric: Any, **_: Any
    ) -> list[float]:
        responses: dict[str, tuple[str, ...]] = {}

        def solve(questions: list[str], n: int = votes) -> list[list[str]]:
            wanted = [(question, number) for question in questions for number in range(n)]
            texts = [each.text for each in construction_responses(context, solver, wanted, updates_done)]
            return [texts[start : start + n] for start in range(0, len(texts), n)]

        def vote(questions: list[str]) -> list[Tally]:
            ballots = new_pool(context, solver, updates_done).measure(questions)
            responses.update({each.question: tuple(each.responses[: each.counted]) for each in ballots})
            return [_for_reward(ballot.tally, votes) for ballot in ballots]

        solver.engine.prepare()
        questions = [extract_question(text, recipe.challenger.question_pattern) for text in completions]
        offered = RewardContext(recipe, context.round, solve, partial(_earlier_questions, context))
        rewards = global_rewards(questions, vote, partial(context.rules.challenger_reward, context=offered), log_metric)
        if recipe.curriculum.reuse_scored_questions:
            written = zip(row_number, completions, questions, strict=True)
            _store_scored(
                context, updates_done, [Proposal("", targets[n], text, asked) for n, text, asked in written], responses
            )
        return rewards

    return reward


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
    for updates_done in reversed(range(context.recipe.challenger.max_updates)):
        try:
            yield from read_candidates(_scored_file(context, updates_done))
        except InputError as error:
            context.warnings.append(f"The questions of update {updates_done + 1} are not reused: {error}")


def _earlier_questions(context: Context) -> list[str]:
    rounds = Schedule.of(context.run).trained_rounds(context.round - 1)
    tables = (read_table(context.run.path(number, CURRICULUM), ["question"]) for number in rounds)
    return [question for table in tables for question in table["question"].to_pylist()]
