"""The tasks for lighteval's command line: `--custom-tasks diagevo.lighteval_tasks`.

DIAGEVO_DATA holds local data, as `diagevo eval --data` takes it, with entries parted as in PATH. DIAGEVO_MAX_TOKENS
replaces each task's limit on the length of a response.
"""

import os
from typing import Any

from datasets.config import HF_DATASETS_CACHE

from diagevo.base.errors import InputError
from diagevo.evaluation import lighteval_backends
from diagevo.evaluation.benchmarks import BENCHMARKS
from diagevo.evaluation.task_configs import hub_config, local_config, store_questions
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.evaluation import Evaluation

__all__ = ["TASKS_TABLE"]


def _table() -> list[Any]:
    limit = os.environ.get("DIAGEVO_MAX_TOKENS")
    if limit and not (limit.isdecimal() and int(limit) > 0):
        raise InputError(f"DIAGEVO_MAX_TOKENS must be a positive whole number, not {limit!r}.")
    data = [entry for entry in os.environ.get("DIAGEVO_DATA", "").split(os.pathsep) if entry]
    settings = Evaluation(data=data, max_completion_tokens=int(limit) if limit else None)
    table = {name: hub_config(name, each, each.protocol.with_changes(settings)) for name, each in BENCHMARKS.items()}
    for task in resolve(settings):
        folder = store_questions(task.questions, HF_DATASETS_CACHE / "diagevo")
        table[task.name] = local_config(task.name, folder, task.protocol)
    return list(table.values())


TASKS_TABLE = _table()
lighteval_backends.install()
