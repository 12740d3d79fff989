"""The tasks for lighteval's command line: `--custom-tasks diagevo.lighteval_tasks`.

DIAGEVO_DATA holds local data, as `diagevo eval --data` takes it, with entries separated as in PATH. DIAGEVO_MAX_TOKENS
replaces each task's limit on the length of a response.

`python -m diagevo.lighteval_tasks ARGS` runs `lighteval ARGS` without the built-in `tiny` tasks, which download a file
whenever lighteval starts and so stop it on a machine without a network.
"""

import os
import runpy
import sys
from types import ModuleType
from typing import Any

from diagevo.base.errors import InputError

__all__ = ["TASKS_TABLE"]

_TINY_TASKS = "lighteval.tasks.tasks.tiny_benchmarks"


def _load_tasks() -> list[Any]:
    # These are imported late, because lighteval's command silences every logger that exists when it starts.
    from diagevo.evaluation import lighteval_backends, task_configs
    from diagevo.recipe.evaluation import Evaluation

    limit = os.environ.get("DIAGEVO_MAX_TOKENS")
    if limit and not (limit.isdecimal() and int(limit) > 0):
        raise InputError(f"DIAGEVO_MAX_TOKENS must be a positive whole number, not {limit!r}.")
    data = [entry for entry in os.environ.get("DIAGEVO_DATA", "").split(os.pathsep) if entry]
    lighteval_backends.install()
    return task_configs.all_configs(Evaluation(data=data, max_completion_tokens=int(limit) if limit else None))


if __name__ == "__main__":
    sys.modules[_TINY_TASKS] = ModuleType(_TINY_TASKS)  # lighteval then finds no tasks there
    runpy.run_module("lighteval", run_name="__main__")
else:
    TASKS_TABLE = _load_tasks()
