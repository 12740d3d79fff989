"""Step 5: GRPO on the solver. Its optimization responses are kept for diagnosis."""

from itertools import islice
from typing import Any

from diagevo.method.batching import solver_updates, training_order
from diagevo.method.diagnosis.failures import Attempt
from diagevo.models.processes import distributed
from diagevo.stages import Context, Stage
from diagevo.store.run_directory import ATTEMPTS, CURRICULUM, SOLVER
from diagevo.store.tables import read_table, write_attempts

STAGE = Stage(
    reads=(CURRICULUM,),
    reads_previous=(SOLVER,),
    writes=(SOLVER, ATTEMPTS),
    settings=("model", "seed", "subject", "answers", "solver", "lora", "documents"),
)


def run(context: Context) -> dict[str, Any]:
    settings = context.recipe.solver
    stored = read_table(context.current(CURRICULUM)).to_pylist()
    curriculum = context.fitting(stored, lambda row: context.recipe.solver_prompt(row["question"], row.get("passage")))
    multiple = settings.prompt_multiple(distributed.world_size())
    updates, prompts_per_update = solver_updates(
        len(curriculum), settings.prompts_per_update, settings.max_updates, multiple, settings.max_passes
    )
    order = training_order(curriculum, settings.max_passes, context.rng("order"))
    rows = list(islice(order, updates * prompts_per_update))
    if settings.shuffle_labels:  # the order is random, and so no question keeps its own
        rows = [
            {**row, "pseudo_label": other["pseudo_label"]} for row, other in zip(rows, rows[1:] + rows[:1], strict=True)
        ]
    prompts = [context.recipe.solver_prompt(row["question"], row.get("passage")) for row in rows]
    attempts: list[Attempt] = []

    def reward(completions: list[str], row_number: list[int], updates_done: int, **from_trl: Any) -> list[float]:
        # The reward is called as TRL would call it on the curriculum: with messages where the prompts are messages.
        batch = {name: [rows[number][name] for number in row_number] for name in rows[0]}
        asked = [context.prompt_format.for_trl(prompts[number]) for number in row_number]
        replies = [
            text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]
            for prompt, text in zip(asked, completions, strict=True)
        ]
        rewards = context.rules.solver_reward(**{**batch, **from_trl, "prompts": asked, "completions": replies})
        own = [
            Attempt(rows[number]["id"], updates_done + 1, text, value)
            for number, text, value in zip(row_number, completions, rewards, strict=True)
        ]
        attempts.extend(attempt for part in distributed.gather(own) for attempt in part)
        return rewards

    stats = context.train(
        SOLVER,
        prompts=prompts,
        columns={"row_number": list(range(len(rows)))},
        updates=updates,
        reward=reward,
        attempts=attempts,
    )
    if distributed.rank() == 0:
        write_attempts(context.output / ATTEMPTS, attempts)
    return {**stats, "questions": min(len(rows), len(curriculum))}
