"""Results go to standard output; progress and warnings go to standard error."""

import sys
from typing import Any

from tqdm.auto import tqdm


def say(text: str) -> None:
    tqdm.write(text, file=sys.stdout)
    sys.stdout.flush()


def warn(text: str) -> None:
    tqdm.write(f"warning: {text}", file=sys.stderr)


def progress(label: str, total: int, unit: str) -> Any:
    """A bar with an ETA. In a log file it is redrawn less often."""
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        smoothing=0,  # rows finish in bursts, so only the overall rate predicts the rest
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=total == 0 or (total == 1 and unit == "completion"),
    )
