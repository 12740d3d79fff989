"""The recipe's `evaluation` section. `diagevo eval` fills the same settings from its flags."""

import re
from difflib import get_close_matches
from typing import Annotated, Literal

from pydantic import Field, field_validator

from diagevo.method.settings import Count, Settings, Text
from diagevo.recipe.models import EndpointSettings

MATH = ("math500", "gsm8k", "olympiadbench", "minerva", "amc23")
GENERAL = ("mmlu_pro", "supergpqa", "gpqa_diamond", "bbeh")
GROUPS = {"math": MATH, "general": GENERAL, "all": MATH + GENERAL}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


_SPELLINGS = {_letters(name): name for name in (*GROUPS["all"], *GROUPS)} | {
    "minervamath": "minerva",
    "gpqa": "gpqa_diamond",
}


def benchmark_named(text: str) -> str | None:
    """The benchmark that "MATH-500" or "mmlu-pro" means."""
    name = _SPELLINGS.get(_letters(text))
    return None if name in GROUPS else name


def _expanded(text: str) -> tuple[str, ...]:
    name = _SPELLINGS.get(_letters(re.sub(r"^diagevo_(?:\w+:)?", "", text)))  # as lighteval names it, too
    if name is None:
        nearest = get_close_matches(_letters(text), _SPELLINGS, n=1)
        hint = f" Did you mean {_SPELLINGS[nearest[0]]!r}?" if nearest else ""
        raise ValueError(f"{text!r} is not a task.{hint} Tasks: {', '.join([*GROUPS['all'], *GROUPS])}")
    return GROUPS.get(name, (name,))


class Judge(EndpointSettings):
    model: Text


class Evaluation(Settings):
    """A null leaves the choice to each task's protocol."""

    tasks: list[Text] = []
    data: list[Text] = []
    question_columns: list[Text] = []
    answer_column: Text | None = None
    max_questions: Count | None = None
    responses_per_question: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    prompts: Literal["protocol", "solver"] = "protocol"
    backend: Literal["transformers", "vllm"] = "transformers"
    judge: Judge | None = None

    @property
    def is_wanted(self) -> bool:
        return bool(self.tasks or self.data)

    @field_validator("tasks", "data", "question_columns", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return [] if value is None else [value] if isinstance(value, str) else value

    @field_validator("tasks")
    @classmethod
    def _are_benchmarks(cls, tasks: list[str]) -> list[str]:
        names = [name.strip() for text in tasks for name in text.split(",") if name.strip()]
        return list(dict.fromkeys(task for name in names for task in _expanded(name)))
