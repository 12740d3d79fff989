"""Make a language model improve itself without labelled data.

The names in `__all__` are the public Python surface. Every submodule but `lighteval_tasks` is private
and may change in any release.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from diagevo.base.errors import DiagevoError as DiagevoError
    from diagevo.base.errors import InputError as InputError
    from diagevo.commands.challenger_prompts import challenger_prompts as challenger_prompts
    from diagevo.commands.diagnose import diagnose as diagnose
    from diagevo.commands.filter import filter_samples as filter_samples
    from diagevo.commands.memory_curriculum import MemoryCurriculum as MemoryCurriculum
    from diagevo.commands.solve import solve as solve
    from diagevo.evaluation import METRIC_PATH as METRIC_PATH
    from diagevo.method.memory import Memory as Memory
    from diagevo.method.problem import Problem as Problem
    from diagevo.method.repetition import repetition_shares as repetition_shares
    from diagevo.method.voting import Tally as Tally
    from diagevo.recipe.built_in import confidence_filter as confidence_filter
    from diagevo.recipe.built_in import diagevo_reward as diagevo_reward
    from diagevo.recipe.built_in import frequency_targeting as frequency_targeting
    from diagevo.recipe.built_in import majority_label as majority_label
    from diagevo.recipe.built_in import r_zero_reward as r_zero_reward
    from diagevo.recipe.built_in import solver_reward as solver_reward
    from diagevo.runner.launch import run as run
    from diagevo.store.sources import load_curriculum as load_curriculum
    from diagevo.store.sources import load_memory as load_memory
    from diagevo.tasks.grading.equality import answers_equal as answers_equal
    from diagevo.tasks.grading.extraction import extract_answer as extract_answer
    from diagevo.tasks.programs.running import run_program as run_program
    from diagevo.tasks.task import Task as Task
    from diagevo.tasks.task import tally as tally
    from diagevo.training.rewards import ChallengerReward as ChallengerReward

__version__ = "0.1.0"

# Resolved on first use, so that `import diagevo` loads no heavy library.
_HOMES = {
    "run": "runner.launch",
    "Problem": "method.problem",
    "Task": "tasks.task",
    "load_curriculum": "store.sources",
    "load_memory": "store.sources",
    "Memory": "method.memory",
    "extract_answer": "tasks.grading.extraction",
    "answers_equal": "tasks.grading.equality",
    "tally": "tasks.task",
    "Tally": "method.voting",
    "repetition_shares": "method.repetition",
    "run_program": "tasks.programs.running",
    "majority_label": "recipe.built_in",
    "confidence_filter": "recipe.built_in",
    "frequency_targeting": "recipe.built_in",
    "diagevo_reward": "recipe.built_in",
    "r_zero_reward": "recipe.built_in",
    "solver_reward": "recipe.built_in",
    "ChallengerReward": "training.rewards",
    "filter_samples": "commands.filter",
    "diagnose": "commands.diagnose",
    "solve": "commands.solve",
    "challenger_prompts": "commands.challenger_prompts",
    "MemoryCurriculum": "commands.memory_curriculum",
    "METRIC_PATH": "evaluation",
    "DiagevoError": "base.errors",
    "InputError": "base.errors",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'diagevo' has no attribute {name!r}")
    return getattr(_import_module(f"diagevo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
