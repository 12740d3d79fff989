"""The child process of `symbolic`: reads a JSON pair of answers per line and writes true or false."""

import contextlib
import json
import signal
import sys
from dataclasses import replace
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

_MEMORY_LIMIT_BYTES = 2 << 30

# With `equations`, math-verify keeps only what follows the last "=", so that x = 1, y = 2 would equal x = 3, y = 2.
_LATEX = LatexExtractionConfig(
    normalization_config=replace(LatexExtractionConfig().normalization_config, equations=False)
)


@lru_cache(maxsize=4096)
def _parsed(answer: str) -> list[Any]:
    # LaTeX only: math-verify's other reader passes text to eval. No time-out of its own: the parent keeps the time.
    return parse(f"\\boxed{{{answer}}}", [_LATEX], extraction_mode="first_match", parsing_timeout=0)


def _equal(a: str, b: str) -> bool:
    x, y = _parsed(a), _parsed(b)
    # math-verify is lenient in one direction only, so ask both ways.
    return bool(verify(x, y, timeout_seconds=0) or verify(y, x, timeout_seconds=0))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_BYTES, _MEMORY_LIMIT_BYTES))
    replies, sys.stdout = sys.stdout, sys.stderr  # math-verify prints
    _equal("\\frac{x}{2}", "\\sqrt{2}")  # the first parse is slow, and must not count against the time limit
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        print(json.dumps(_equal(*json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
