"""Step 1: GRPO on the challenger, with the previous round's solver scoring its questions."""

from itertools import cycle, islice
from operator import itemgetter
from typing import Any

from diagevo.stages import ASKING, SOLVING, Context, Stage
from diagevo.stages.generate import question_requests
from diagevo.stages.vote import construction_responses
from diagevo.store.run_directory import CHALLENGER, MEMORY, SOLVER
from diagevo.training.rewards import ChallengerReward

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
    requests = question_requests(context, settings.max_updates * settings.prompts_per_update, context.rng("targets"))
    solver = context.own_sampler(SOLVER, context.recipe.model, context.previous(SOLVER))
    votes = context.recipe.voting.responses_per_question

    def reward(updates_done: int, **columns: Any) -> list[float]:
        def solve(questions: list[str]) -> list[list[str]]:
            wanted = [(question, number) for question in questions for number in range(votes)]
            texts = [each.text for each in construction_responses(context, solver, wanted, updates_done)]
            return [texts[start : start + votes] for start in range(0, len(texts), votes)]

        solver.engine.prepare()
        score = ChallengerReward(
            solve, repetition_weight=settings.repetition_weight, question_pattern=settings.question_pattern
        )
        score._grader, score._kind = context.recipe.answers.grader(), settings.reward
        return score(**columns)

    prompts = list(islice(cycle(prompt for _, prompt in context.fitting(requests, itemgetter(1))), len(requests)))
    return context.train(CHALLENGER, prompts=prompts, columns={}, updates=settings.max_updates, reward=reward)
