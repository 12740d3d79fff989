"""How memory is taken and given back, in a process that is ours."""

import gc
import os
import sys


def allocate_cheaply() -> None:
    """Call this before PyTorch is imported."""
    gc.set_threshold(100_000)  # by default, Python collects so often during that import that it costs seconds more
    if sys.platform == "linux":  # without huge pages, training on a CPU can spend a quarter of its time on page faults
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
