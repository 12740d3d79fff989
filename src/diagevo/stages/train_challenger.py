"""Step 1: GRPO on the challenger, with the previous round's solver scoring its questions."""

from typing import Any

from diagevo.backends.trl_rewards import ChallengerReward
from diagevo.stages.context import Context
from diagevo.stages.roles import FrozenSolver, challenger_prompts, train_role
from diagevo.store.run_directory import CHALLENGER


def run(context: Context) -> dict[str, Any]:
    settings = context.recipe.challenger
    requests = challenger_prompts(context, settings.max_updates * settings.prompts_per_update, context.rng("targets"))
    solver = FrozenSolver(context)
    reward = ChallengerReward(
        lambda questions: [[response.text for response in group] for group in solver.solve(questions)],
        repetition_weight=settings.repetition_weight,
        question_pattern=settings.question_pattern,
    )
    prompts = [prompt for _, prompt in requests]
    return train_role(context, CHALLENGER, prompts=prompts, columns={}, updates=settings.max_updates, reward=reward)
