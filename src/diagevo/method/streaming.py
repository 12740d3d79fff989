"""Keeps an engine's slots full, without sending it much more than it can work on."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from diagevo.base.console import progress

BACKLOG = 1.25  # requests under way for each slot, so that the engine stays full while we grade
T = TypeVar("T")
U = TypeVar("U")


def in_turn(items: Sequence[T], slots: int, send: Callable[[Sequence[T]], Iterable[U]], label: str) -> list[U]:
    """Send the items so that the slots stay full, and return the results in the order that they came."""
    most = math.ceil(BACKLOG * slots)
    done, sent = list(send(items[:most])), most  # this may start a server, which the bar's pace should not include
    with progress(label, len(items), "completion") as bar:
        bar.update(len(done))
        while len(done) < len(items):
            new, sent = items[sent : len(done) + most], len(done) + most
            done += send(new)
            bar.update(len(done) - bar.done)
    return done
