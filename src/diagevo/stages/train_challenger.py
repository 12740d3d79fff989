"""Step 1: GRPO on the challenger, with the previous round's solver scoring its questions."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from operator import itemgetter
from typing import Any

from diagevo.method.questions import extract_question
from diagevo.method.voting import Tally, labelled_votes
from diagevo.models.processes import distributed
from diagevo.recipe.built_in import RewardContext
from diagevo.stages import ASKING, SOLVING, Context, Stage
from diagevo.stages.generate import question_requests
from diagevo.stages.vote import construction_responses
from diagevo.store.run_directory import CHALLENGER, CURRICULUM, MEMORY, SOLVER
from diagevo.store.schedule import Schedule
from diagevo.store.tables import read_table
from diagevo.training.rewards import global_rewards

STAGE = Stage(
    reads_previous=(CHALLENGER, SOLVER, MEMORY),
    writes=(CHALLENGER,),
    settings=(*ASKING, *SOLVING, "lora"),
)


def run(context: Context) -> dict[str, Any]:
    settings = context.recipe.challenger
    if not settings.max_updates:
        from diagevo.training.grpo import save_unchanged

        save_unchanged(
            context.recipe, context.previous(CHALLENGER), context.output / CHALLENGER, context.seed("training")
        )
        return {"prompts": 0, "updates": []}
    count = settings.max_updates * settings.prompts_per_update
    # Drawn once, so that the ranks agree even under a rule that does not use its `rng`.
    is_leader, rng = distributed.rank() == 0, context.rng("targets")
    requests = distributed.gather(question_requests(context.recipe, context.memory, count, rng) if is_leader else [])[0]
    prompts = list(islice(cycle(prompt for _, prompt in context.fitting(requests, itemgetter(1))), count))
    return context.train(CHALLENGER, prompts=prompts, columns={}, updates=settings.max_updates, reward=_reward(context))


def _reward(context: Context) -> Callable[..., list[float]]:
    recipe, rules, grader = context.recipe, context.rules, context.recipe.answers.grader()
    solver, votes = (
        context.own_sampler(SOLVER, recipe.model, context.previous(SOLVER)),
        recipe.voting.responses_per_question,
    )

    def reward(completions: list[str], updates_done: int, log_metric: Any, **_: Any) -> list[float]:
        def solve(questions: list[str], n: int = votes) -> list[list[str]]:
            wanted = [(question, number) for question in questions for number in range(n)]
            texts = [each.text for each in construction_responses(context, solver, wanted, updates_done)]
            return [texts[start : start + n] for start in range(0, len(texts), n)]

        def vote(questions: list[str]) -> list[Tally]:
            # A question that `labels.rule` drops has no votes for its label, and so a p1 of 0.
            return [
                labelled_votes(question, list(map(grader.extract, responses)), grader.equal, rules.label)
                or Tally((), votes)
                for question, responses in zip(questions, solve(questions), strict=True)
            ]

        solver.engine.prepare()
        questions = [extract_question(text, recipe.challenger.question_pattern) for text in completions]
        offered = RewardContext(recipe, context.round, solve, partial(_earlier_questions, context))
        return global_rewards(questions, vote, partial(rules.challenger_reward, context=offered), log_metric)

    return reward


def _earlier_questions(context: Context) -> list[str]:
    rounds = Schedule.of(context.run).trained_rounds(context.round - 1)
    tables = (read_table(context.run.path(number, CURRICULUM), ["question"]) for number in rounds)
    return [question for table in tables for question in table["question"].to_pylist()]
