"""Step 5: the solver trains on the curriculum. Its optimization responses are kept for diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diagevo.base.errors import SettingsError
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.problem import Problem
from diagevo.method.protocols import Prompt
from diagevo.models.processes import distributed
from diagevo.stages import Context, Stage
from diagevo.stages.imitation import demonstrations, replayed
from diagevo.stages.texts import read_texts
from diagevo.store.run_directory import ATTEMPTS, CURRICULUM, SOLVER, TEXTS
from diagevo.store.tables import labelled_problem_in, read_table, write_attempts
from diagevo.training.lessons import Lesson, as_prompt

STAGE = Stage(
    reads=(CURRICULUM, TEXTS),
    reads_previous=(SOLVER,),
    writes=(SOLVER, ATTEMPTS),
    settings=("model", "seed", "subject", "task", "task_options", "answers", "solver", "lora", "documents"),
)


def run(context: Context) -> dict[str, Any]:
    def problem_of(row: dict[str, Any]) -> Problem:
        return labelled_problem_in(row, context.material.passages)

    def prompt_of(row: dict[str, Any]) -> Prompt:
        prompt = context.task.solver_prompt(replace(problem_of(row), passage=row.get("passage")))
        return context.task.with_tools_of_training(prompt)

    rows = context.fitting(read_table(context.current(CURRICULUM)).to_pylist(), prompt_of)
    problems, prompts = list(map(problem_of, rows)), list(map(prompt_of, rows))
    attempts: list[Attempt] = []

    def reward(
        completions: list[str], row_number: list[int], label_row: list[int], updates_done: int, **from_trl: Any
    ) -> list[float]:
        # The reward is called as TRL would call it on the curriculum: with messages where the prompts are messages.
        batch = {name: [rows[number][name] for number in row_number] for name in rows[0]}
        judged_by = [problems[number] for number in label_row]
        asked = [context.prompt_format.for_trl(prompts[number]) for number in row_number]
        replies = [
            text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]
            for prompt, text in zip(asked, completions, strict=True)
        ]
        batch |= from_trl | {
            "pseudo_label": [each.answer for each in judged_by],
            "prompts": asked,
            "completions": replies,
        }
        rewards = context.rules.solver_reward(judged_by, **batch)
        own = [
            Attempt(rows[number]["id"], updates_done + 1, text, value)
            for number, text, value in zip(row_number, completions, rewards, strict=True)
        ]
        attempts.extend(attempt for part in distributed.gather(own) for attempt in part)
        return rewards

    shown = _to_imitate(context, problems) if context.recipe.solver.supervised else []
    texts, rehearsal = read_texts(context)
    texts = context.fitting(texts, as_prompt) if texts else []
    stats = context.train(SOLVER, Lesson(prompts, reward, problems, attempts, shown + rehearsal, texts))
    if distributed.rank() == 0:
        write_attempts(context.output / ATTEMPTS, attempts, bool(prompts[0].tools))
    tools = [each["function"]["name"] for each in prompts[0].tool_schemas]
    return stats | ({"tools": tools} if tools else {})


def _to_imitate(context: Context, problems: Sequence[Problem]) -> list[tuple[Prompt, str]]:
    assert context.recipe.solver.supervised
    shown = demonstrations(context, problems)
    advice = "Set solver.supervised.answer_template, or raise solver.max_completion_tokens."
    if not shown:
        raise SettingsError(f"{context.label}: no problem has a right response to imitate. {advice}")
    if len(shown) < len(problems):
        lacking = f"{len(problems) - len(shown)} of {len(problems)} problems"
        context.warnings.append(f"{lacking} have no right response to imitate. {advice}")
    count = round(context.recipe.solver.supervised.replay * len(shown))
    return shown + demonstrations(context, replayed(context, count, {each.question for each in problems}))
