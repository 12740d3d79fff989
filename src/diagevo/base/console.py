"""Results go to standard output; progress and warnings go to standard error."""

import errno
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from diagevo.base.secrets import for_logs

Watcher = Callable[[Sequence["Bar"]], None]

_SECONDS_BETWEEN_LINES = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # also those that reverse text
_open_bars: list["Bar"] = []
_watchers: list[Watcher] = []


def is_first_process() -> bool:
    """Return whether this is the first of the processes that a launcher started. Only that one prints."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


class Lenient:
    """A stream that goes quiet when its reader has gone, as `head` does. A closed output must not cost any work."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __eq__(self, other: object) -> bool:  # tqdm clears the bars that are on the same stream
        return self._stream == other

    def __hash__(self) -> int:
        return hash(self._stream)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.ECONNRESET):
                raise
            with Path(os.devnull).open("w") as nowhere:  # so that libraries and child processes can write too
                os.dup2(nowhere.fileno(), self._stream.fileno())


def survive_closed_output() -> None:
    """Make all that this process prints lenient. Call it only where the process is ours."""
    sys.stdout, sys.stderr = (Lenient(stream or Path(os.devnull).open("w")) for stream in (sys.stdout, sys.stderr))  # noqa: SIM115


def say(text: str) -> None:
    if is_first_process():
        tqdm.write(for_logs(text), file=Lenient(sys.stdout))
        Lenient(sys.stdout).flush()


def warn(text: str) -> None:
    tqdm.write(f"warning: {for_logs(text)}", file=Lenient(sys.stderr))


def printable(text: str) -> str:
    """Return a model's text for a terminal, with its control characters spelt out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], for_logs(text))


def _is_watched() -> bool:
    """Return whether standard error is a terminal or a notebook, where a bar can be redrawn."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def keep_library_bars_out_of_logs() -> None:
    """Call it only where the process is ours, and before the libraries are imported."""
    if not _is_watched():
        for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS", "TQDM_DISABLE"):
            os.environ.setdefault(name, "1")


@dataclass
class Bar:
    label: str
    total: int
    unit: str
    drawn: Any
    done: int = 0
    started: float = field(default_factory=lambda: time.monotonic())
    logged: float = field(default_factory=lambda: time.monotonic())
    shown: dict[str, str] = field(default_factory=dict)

    def update(self, amount: int = 1, **shown: str) -> None:
        amount = min(amount, self.total - self.done)  # past its total, tqdm drops the fields that we print
        self.done += amount
        if shown:
            self.shown = shown
            self.drawn.set_postfix(refresh=False, **shown)
        self.drawn.update(amount)
        for watcher in (_log_progress, *_watchers):
            watcher(_open_bars)

    def __str__(self) -> str:
        return f"{self.label}: {self.done:,} of {self.total:,} {self.unit}s"

    def with_times(self) -> str:
        spent = time.monotonic() - self.started
        left = [f"about {duration(spent * (self.total - self.done) / self.done)} left"] if self.done else []
        return ", ".join([f"{self} after {duration(spent)}", *left, *(f"{k} {v}" for k, v in self.shown.items())])


def _log_progress(bars: Sequence[Bar]) -> None:
    """A file gets one plain line at intervals, in place of the bars."""
    shown = [bar for bar in bars if bar.total]
    is_due = shown and time.monotonic() - shown[0].logged >= _SECONDS_BETWEEN_LINES
    if is_due and not _is_watched() and is_first_process():
        shown[0].logged = time.monotonic()
        print(shown[0].with_times(), *shown[1:][-1:], sep="; now ", file=Lenient(sys.stderr), flush=True)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Call `watcher` with the open bars, outermost first, whenever one of them moves."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextmanager
def progress(label: str, total: int, unit: str) -> Iterator[Bar]:
    """Show a bar with an ETA, or write lines to a log."""
    is_trivial = total == 0 or (total == 1 and unit in ("completion", "call"))
    with tqdm(
        desc=label,
        file=Lenient(sys.stderr),
        total=total,
        unit=unit,
        bar_format="{l_bar}{bar}| {n}/{total} {unit}s [{elapsed}, ETA {remaining}{postfix}]",
        leave=False,
        dynamic_ncols=True,
        miniters=0,
        smoothing=0,  # rows finish in bursts, so only the overall rate predicts the rest
        mininterval=0.2,
        disable=is_trivial or not _is_watched() or not is_first_process(),
    ) as drawn:
        _open_bars.append(Bar(label, total, unit, drawn))
        try:
            yield _open_bars[-1]
        finally:
            _open_bars.pop()


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02d} min" if hours else f"{minutes} min {seconds:02d} s" if minutes else f"{seconds} s"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Lay out a table, with the first column flush left and the rest flush right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
