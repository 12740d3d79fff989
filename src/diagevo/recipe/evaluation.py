"""The recipe's `evaluation` section. `diagevo eval` fills the same settings from its flags."""

import re
from difflib import get_close_matches
from typing import Literal

from pydantic import field_validator

from diagevo.method.settings import Count, NonNegative, Settings, Several, Text
from diagevo.recipe.models import EndpointSettings

MATH = ("math500", "gsm8k", "olympiadbench", "minerva", "amc23")
GENERAL = ("mmlu_pro", "supergpqa", "gpqa_diamond", "bbeh")
GROUPS = {"math": MATH, "general": GENERAL, "all": MATH + GENERAL}
VALIDATION = "validation"  # the task that `stopping.validation` is scored as
FirstOption = Literal[0, 1, "text"]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


_SPELLINGS = {_letters(name): name for name in (*GROUPS["all"], *GROUPS)} | {
    "minervamath": "minerva",
    "gpqa": "gpqa_diamond",
}


def benchmark_named(text: str) -> str | None:
    """Return the benchmark that a spelling such as "MATH-500" or "mmlu-pro" means."""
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
    """The judge's name at the endpoint."""


class Evaluation(Settings):
    tasks: Several = []
    """Benchmarks, or the groups `math`, `general` and `all` (`--tasks`)."""
    data: Several = []
    """Your own questions, or local copies of benchmarks (`--data`)."""
    question_columns: Several = []
    """The columns that hold the question. Several are joined (`--question-column`)."""
    answer_column: Text | None = None
    """The column that holds the gold answer (`--answer-column`)."""
    split: Text | None = None
    """The split of a data set in `data`, or the sheet of a workbook (`--split`). Null takes the only one, or `test`."""
    subset: Text | None = None
    """The subset of a data set on the Hub (`--subset`)."""
    first_option: FirstOption | None = None
    """Whether a number as the answer to a choice counts from 0 or 1, or is an option's `text` (`--first-option`)."""
    max_questions: Count | None = None
    """Score a fixed random slice of this many questions of each task (`--max-samples`)."""
    responses_per_question: Count | None = None
    """Sample this many responses to each question (`--responses`). Null follows the task's protocol."""
    max_completion_tokens: Count | None = None
    """The token limit of a response (`--max-tokens`). Null follows the task's protocol."""
    temperature: NonNegative | None = None
    """The sampling temperature (`--temperature`). Null is greedy for one response, and 1 for several."""
    prompts: Literal["auto", "protocol", "solver"] = "auto"
    """`protocol` (the paper's), `solver` (training's) or `auto`: `solver` for your own files alone (`--prompts`)."""
    backend: Literal["transformers", "vllm"] = "transformers"
    """What samples: `transformers` or `vllm` (`--backend`)."""
    judge: Judge | None = None
    """A model at an endpoint that takes a second look at rejected answers (`--judge-url` and `--judge-model`)."""

    @property
    def is_wanted(self) -> bool:
        return bool(self.tasks or self.data)

    @field_validator("tasks")
    @classmethod
    def _are_benchmarks(cls, tasks: list[str]) -> list[str]:
        names = [name.strip() for text in tasks for name in text.split(",") if name.strip()]
        return list(dict.fromkeys(task for name in names for task in _expanded(name)))
