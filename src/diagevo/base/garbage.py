"""Python's garbage collector, for a process that is ours."""

import gc


def collect_seldom() -> None:
    """By default it collects so often while PyTorch is imported that each start costs seconds more."""
    gc.set_threshold(100_000)
