"""Errors whose message is all that a user needs. The command line prints them without a traceback."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DiagevoError(Exception):
    """A run cannot go on. Exit status 1."""


class InputError(DiagevoError):
    """A recipe, argument or file is wrong. Exit status 2."""


class OptionError(InputError):
    """One option settles this doubt about a file. A command names it as a flag, and a recipe as a key."""

    def __init__(self, text: str, option: str, values: str = "") -> None:
        super().__init__(text, option, values)

    def __str__(self) -> str:
        return self.naming("--" + self.args[1].replace("_", "-"))

    def naming(self, option: str) -> str:
        return f"{self.args[0]} with {option} {self.args[2]}".rstrip() + "."


class SettingsError(DiagevoError):
    """A stage failed in a way that other settings can mend."""


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and each error that led to it."""
    for _ in range(20):  # a chain can loop
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


_NO_ROOM = "|".join(os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
_NO_MEMORY = r"out of memory|can(?:no|')t allocate memory|bad_alloc|ALLOC_FAILED"


class DiskFullError(DiagevoError):
    pass


def memory_advice(stage: str) -> str:
    """Say how to use less memory, beginning with the settings that an existing run may change."""
    sampling = "runtime.completions_per_sampling_batch (with vLLM, runtime.vllm.{} and max_context_tokens)"
    if stage.startswith("train_"):
        return (
            f"Lower runtime.completions_per_backward_pass or {sampling.format('training_memory_share')}, or set "
            "runtime.activation_checkpointing=true. A new run can also use lora, or a lower max_completion_tokens."
        )
    served = ", or serve the diagnostician through diagnostician.endpoint" * (stage == "diagnose")
    return f"Lower {sampling.format('memory_share')}, or set runtime.precision=bf16{served}."


@contextmanager
def explained(label: str, stage: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except DiagevoError:
        raise
    except Exception as error:
        text = " ".join(f"{type(cause).__name__} {cause}" for cause in causes_of(error))
        file = error.filename if isinstance(error, OSError) else None
        if found := re.search(_NO_ROOM, text):
            raise DiskFullError(
                f"{label} could not write {file or f'in {folder}'}: the disk is full ({found[0]}). Nothing complete is "
                "damaged. Free some space or set runtime.keep_checkpoints, and the same command resumes."
            ) from None
        if "MemoryError" in text or re.search(_NO_MEMORY, text, re.IGNORECASE):
            raise DiagevoError(f"{label} ran out of memory. {memory_advice(stage)} The run then resumes.") from None
        if re.search(r"gloo.*(closed|reset) by peer", text, re.DOTALL):  # its traceback would bury the real cause
            raise DiagevoError(f"{label} stops because another process has ended; see that one's message.") from None
        if isinstance(error, OSError) and file:
            raise DiagevoError(f"{label}: {file}: {error.strerror}. Mend that, and the same command resumes.") from None
        raise
