"""Python's garbage collector, for a process that is ours."""

import atexit
import gc


def collect_seldom() -> None:
    """By default it walks PyTorch's and transformers' objects so often that each start and end costs seconds."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
