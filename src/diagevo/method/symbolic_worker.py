"""The child process of `symbolic`: reads a JSON pair of answers per line and writes true or false."""

import contextlib
import json
import re
import signal
import sys
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

_MEMORY_LIMIT_BYTES = 2 << 30
_DECIMAL_PLACES = 14  # at math-verify's 6, all small numbers are equal
_NUMBER_AFTER_TEXT = re.compile(r"\\(?:text|mbox)\{[^{}]*\}.*(?<![\^{])\d", re.DOTALL)


@lru_cache(maxsize=4096)
def _parsed(answer: str) -> list[Any]:
    # Two of math-verify's steps can drop part of an answer. `equations` keeps only what follows the last "=", and
    # `units` drops everything from the first \text on.
    units = not _NUMBER_AFTER_TEXT.search(answer)
    steps = replace(LatexExtractionConfig().normalization_config, equations=False, units=units)
    # LaTeX only: math-verify's other reader passes text to eval. No time-out of its own: the parent keeps the time.
    readers = [LatexExtractionConfig(normalization_config=steps)]
    return parse(f"\\boxed{{{answer}}}", readers, extraction_mode="first_match", parsing_timeout=0)


def _equal(a: str, b: str) -> bool:
    # math-verify is lenient in one direction only, so ask both ways.
    pairs = permutations((_parsed(a), _parsed(b)))
    return any(verify(x, y, precision=_DECIMAL_PLACES, timeout_seconds=0) for x, y in pairs)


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
