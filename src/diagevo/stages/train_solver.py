"""Step 5: GRPO on the solver. Its optimization responses are kept for diagnosis."""

from itertools import islice
from typing import Any

from diagevo.method.batching import solver_updates, training_order
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.rewards import solver_score
from diagevo.models.processes import distributed
from diagevo.stages import Context, Stage
from diagevo.store.run_directory import ATTEMPTS, CURRICULUM, SOLVER
from diagevo.store.tables import read_table, write_attempts

STAGE = Stage(
    reads=(CURRICULUM,),
    reads_previous=(SOLVER,),
    writes=(SOLVER, ATTEMPTS),
    settings=("model", "seed", "subject", "answers", "solver", "lora"),
)


def run(context: Context) -> dict[str, Any]:
    settings = context.recipe.solver
    stored = read_table(context.current(CURRICULUM)).to_pylist()
    curriculum = context.fitting(stored, lambda row: context.recipe.solver_prompt(row["question"]))
    multiple = settings.prompt_multiple(distributed.world_size())
    updates, prompts_per_update = solver_updates(
        len(curriculum), settings.prompts_per_update, settings.max_updates, multiple, settings.max_passes
    )
    order = training_order(curriculum, settings.max_passes, context.rng("order"))
    rows = list(islice(order, updates * prompts_per_update))
    labels = [row["pseudo_label"] for row in rows]
    if settings.shuffle_labels:
        labels = labels[1:] + labels[:1]  # the order is random, and so no question keeps its own
    attempts: list[Attempt] = []
    grader = context.recipe.answers.grader()

    def reward(completions: list[str], question_id: list[str], updates_done: int, **columns: Any) -> list[float]:
        rewards = [solver_score(*pair, grader) for pair in zip(completions, columns["pseudo_label"], strict=True)]
        own = [
            Attempt(question, updates_done + 1, text, value)
            for question, text, value in zip(question_id, completions, rewards, strict=True)
        ]
        attempts.extend(attempt for part in distributed.gather(own) for attempt in part)
        return rewards

    stats = context.train(
        SOLVER,
        prompts=[context.recipe.solver_prompt(row["question"]) for row in rows],
        columns={"question_id": [row["id"] for row in rows], "pseudo_label": labels},
        updates=updates,
        reward=reward,
        attempts=attempts,
    )
    if distributed.rank() == 0:
        write_attempts(context.output / ATTEMPTS, attempts)
    return {**stats, "questions": min(len(rows), len(curriculum))}
