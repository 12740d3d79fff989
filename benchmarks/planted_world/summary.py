"""The tables and the figure of docs/results.md, from the runs' JSON lines.

cd benchmarks && python -m planted_world.summary FOLDER LINES...
"""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from common import print_table
from scipy.stats import t

from planted_world.arms import BUDGET, at_tokens

Result = dict[str, Any]
Runs = dict[str, dict[int, Result]]  # by arm and seed
CONTROL = "no-memory"
_DRAWN = {
    "true-weaknesses": ("Told the true weaknesses", "#009e73"),
    "diagevo": ("Tested memory", "#0072b2"),
    "wrong-25": ("Tested, 25 % wrong", "#56b4e9"),
    "paper": ("The paper's memory", "#cc79a7"),
    CONTROL: ("No memory", "#d55e00"),
    "r-zero": ("R-Zero", "#6b7280"),
}


def interval(values: Sequence[float], scale: float = 100, form: str = "+.1f") -> str:
    """Return the mean with Student's 95 % interval over seeds."""
    if len(values) < 2:
        return "".join(format(scale * value, form) for value in values)
    mean, margin = fmean(values), t.ppf(0.975, len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return "{} ({} to {})".format(*(format(scale * x, form) for x in (mean, mean - margin, mean + margin)))


def percent(values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{100 * fmean(known):.1f}" if known else ""


def paired(runs: Runs, arm: str, control: str) -> list[tuple[Result, Result]]:
    shared = [seed for seed in runs.get(arm, ()) if seed in runs.get(control, ())]
    return [(runs[arm][seed], runs[control][seed]) for seed in shared if arm != control]


def tokens_to_reach(result: Result, accuracy: float) -> float | None:
    for before, after in pairwise(result["rounds"]):
        if (low := before["weak_accuracy"]) < accuracy <= (high := after["weak_accuracy"]):
            return before["tokens"] + (after["tokens"] - before["tokens"]) * (accuracy - low) / (high - low)
    return None


def _arms(runs: Runs) -> Iterator[list[object]]:
    yield ["Arm", "Weak skills, %", "Gain over the control", "Strong skills, %", "Labels right, %"]
    untrained = next(result for by_seed in runs.values() for result in by_seed.values())["rounds"][0]
    yield ["Untrained", percent([untrained["weak_accuracy"]]), "", percent([untrained["strong_accuracy"]]), ""]
    for arm, by_seed in runs.items():
        pairs = paired(runs, arm, "long" if arm.startswith("long") else CONTROL)
        weak, strong, labels = (
            percent(r[f"{key}_accuracy"] for r in by_seed.values()) for key in ("weak", "strong", "label")
        )
        yield [f"`{arm}`", weak, interval([a["weak_accuracy"] - b["weak_accuracy"] for a, b in pairs]), strong, labels]


def _memories(runs: Runs) -> Iterator[list[object]]:
    yield [
        *("Arm", "Active causes", "Of those, planted", "Frequency on planted ones, %", "Mastered skills right, %"),
        *("Misconception right, %", "Seeds in which it passes", "Seeds in which it is Mastered"),
    ]
    for arm, by_seed in runs.items():
        results = list(by_seed.values())
        if any(result["active_causes"] for result in results):
            counts = (f"{fmean(r[key] for r in results):.1f}" for key in ("active_causes", "active_and_planted"))
            shares = (
                percent(r[key] for r in results)
                for key in ("frequency_on_planted", "mastered_accuracy", "misconception_accuracy")
            )
            seeds = (sum(r[f"misconception_{key}"] for r in results) for key in ("passed", "mastered"))
            yield [f"`{arm}`", *counts, *shares, *seeds]


def _target(runs: Runs) -> Iterator[str]:
    pairs = paired(runs, "diagevo", CONTROL)
    needed = [tokens_to_reach(ours, control["weak_accuracy"]) for ours, control in pairs]
    shares = [tokens / BUDGET for tokens in needed if tokens]
    yield f"DiagEvo reaches the control's final accuracy in {len(shares)} of {len(pairs)} seeds."
    yield f"Its share of the control's tokens, in those: {interval(shares, form='.0f')} %."
    halves = [
        at_tokens(ours["rounds"], "weak_accuracy", BUDGET / 2) - control["weak_accuracy"] for ours, control in pairs
    ]
    yield f"With half the tokens, minus the control's final accuracy: {interval(halves)} points."


def figure(runs: Runs) -> str:
    """Draw each arm's mean over seeds, in a band from its lowest seed to its highest."""

    def at(tokens: float, accuracy: float) -> str:
        return f"{50 + 400 * tokens / BUDGET:.1f},{230 - 280 * accuracy:.1f}"

    def text(place: str, words: str, dx: int, dy: int, more: str = "") -> str:
        return f'<text transform="translate({place})" x="{dx}" y="{dy}" {more}>{words}</text>'

    parts = ['<rect width="640" height="275" fill="white"/>']
    for accuracy in (0, 0.2, 0.4, 0.6):
        parts.append(f'<polyline points="{at(0, accuracy)} {at(BUDGET, accuracy)}" stroke="#e0e3e8"/>')
        parts.append(text(at(0, accuracy), f"{100 * accuracy:.0f} %", -8, 4, 'text-anchor="end"'))
    parts += [text(at(n, 0), f"{n:,}", 0, 18, 'text-anchor="middle"') for n in range(0, BUDGET + 1, BUDGET // 4)]
    parts.append(text(at(BUDGET / 2, 0), "tokens written", 0, 37, 'text-anchor="middle"'))
    parts.append(text("10,20", "Greedy accuracy on the planted weak skills", 0, 0, 'font-weight="bold"'))
    steps, label_height = range(0, BUDGET + 1, BUDGET // 20), math.inf
    drawn = {arm: fmean(r["weak_accuracy"] for r in runs[arm].values()) for arm in _DRAWN if arm in runs}
    for arm in sorted(drawn, key=drawn.__getitem__, reverse=True):
        name, colour = _DRAWN[arm]
        curves = [[at_tokens(result["rounds"], "weak_accuracy", n) for result in runs[arm].values()] for n in steps]
        mean, low, high = ([at(n, pick(c)) for n, c in zip(steps, curves, strict=True)] for pick in (fmean, min, max))
        parts.append(f'<polygon points="{" ".join(low + high[::-1])}" fill="{colour}" opacity="0.12"/>')
        parts.append(f'<polyline points="{" ".join(mean)}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        label_height = min(drawn[arm], label_height - 0.055)
        parts.append(text(at(BUDGET, label_height), name, 8, 4, f'fill="{colour}"'))
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="275" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>", ""])


def summarise(results: Iterable[Result], folder: Path) -> None:
    runs: Runs = {}
    for result in results:
        runs.setdefault(result["arm"], {})[result["seed"]] = result
    for header, *rows in (table(runs) for table in (_arms, _memories)):
        print_table(header, rows, sys.stderr)
    if paired(runs, "diagevo", CONTROL):
        print(*_target(runs), sep="\n", file=sys.stderr)
    if pairs := paired(runs, "quarter", "paper"):
        for skills in ("weak", "strong"):
            changes = [ours[f"{skills}_accuracy"] - paper[f"{skills}_accuracy"] for ours, paper in pairs]
            print(f"`quarter` minus `paper` on the {skills} skills: {interval(changes)} points.", file=sys.stderr)
    (folder / "planted.svg").write_text(figure(runs), encoding="utf-8")


if __name__ == "__main__":
    lines = (line for name in sys.argv[2:] for line in Path(name).read_text(encoding="utf-8").splitlines())
    summarise(map(json.loads, lines), Path(sys.argv[1]))
