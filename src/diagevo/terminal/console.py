"""Results go to standard output; progress and warnings go to standard error."""

import os
import sys
from typing import Any

from tqdm.auto import tqdm


def is_first_process() -> bool:
    """Of those that a launcher started. It alone speaks."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


def say(text: str) -> None:
    if is_first_process():
        tqdm.write(text, file=sys.stdout)
        sys.stdout.flush()


def warn(text: str) -> None:
    tqdm.write(f"warning: {text}", file=sys.stderr)


def progress(label: str, total: int, unit: str) -> Any:
    """A bar with an ETA. In a log file it is redrawn less often."""
    return tqdm(
        desc=label,
        total=total + 1e-6,  # fractions that add up to the total must not round to above it
        unit=unit,
        bar_format="{l_bar}{bar}| {n:.0f}/{total:.0f} {unit}s [{elapsed}, ETA {remaining}{postfix}]",
        leave=False,
        dynamic_ncols=True,
        miniters=0,
        position=None if sys.stderr.isatty() else 0,  # stacking bars takes cursor movements
        smoothing=0,  # rows finish in bursts, so only the overall rate predicts the rest
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=total == 0 or (total == 1 and unit in ("completion", "call")) or not is_first_process(),
    )
