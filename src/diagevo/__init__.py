"""Make a language model improve itself without labelled data.

The names in `__all__` are the public Python surface. Every submodule is private and may change in any release.
"""

from importlib import import_module as _import_module

__version__ = "0.1.0"

# Resolved on first use, so that `import diagevo` loads no heavy library.
_HOMES = {
    "run": "loop",
    "load_curriculum": "store.loaders",
    "load_memory": "store.loaders",
    "Memory": "method.memory",
    "extract_answer": "method.answers",
    "answers_equal": "method.answers",
    "tally": "method.voting",
    "Tally": "method.voting",
    "repetition_shares": "method.repetition",
    "solver_reward": "backends.trl_rewards",
    "ChallengerReward": "backends.trl_rewards",
    "DiagevoError": "errors",
    "InputError": "errors",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'diagevo' has no attribute {name!r}")
    return getattr(_import_module(f"diagevo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
