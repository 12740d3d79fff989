"""The charts by round, for one run or several."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

from diagevo.method.records import ALL_MODES
from diagevo.report import measures
from diagevo.report.facts import Facts, Round
from diagevo.report.figures import (
    FATE_COLOURS,
    MODE_COLOURS,
    STAGE_COLOURS,
    Chart,
    Series,
    as_text,
    categories,
    figure,
    lines,
    stacks,
    with_views,
    with_whole_ticks,
)
from diagevo.store.schedule import STAGES

_FATES = ("kept", "too_easy", "too_hard", "ambiguous", "no_answer", "malformed", "duplicate", "surplus")
_MODES = dict[str, str](zip(ALL_MODES, MODE_COLOURS, strict=True))
_STAGES = dict(zip(STAGES, STAGE_COLOURS, strict=True))
_POINTS_PER_ROUND = 400
_PERCENT = {"tickformat": ".0%", "hoverformat": ".1%", "rangemode": "tozero"}


class Charts:
    def __init__(self, runs: Sequence[Facts]) -> None:
        self._runs, self._names = runs, [run.name for run in runs]
        self._rounds = {(run.name, each.number): each for run in runs for each in run.rounds}
        given = (reason for vote in self._having("vote").values() for reason, n in vote["dropped"].items() if n)
        self._fates = dict(zip(dict.fromkeys([*_FATES, *given]), cycle(FATE_COLOURS)))

    def sections(self) -> dict[str, list[Chart]]:
        """Return, by section, the charts that have something to show."""
        sections = {
            "Scores and labels": self._scores(),
            "Curriculum": self._curriculum(),
            "Questions": self._questions(),
            "Training": self._training(),
            "Cost": self._cost(),
        }
        filled = {title: [chart for chart in charts if chart.figure.data] for title, charts in sections.items()}
        return {title: charts for title, charts in filled.items() if charts}

    def _lines(self, y_title: str, measured: Mapping[str, Callable[[Round], float | None]], **y_axis: Any) -> Any:
        series = (
            Series(run.name, name, [(each.number, measure(each)) for each in run.rounds])
            for run in self._runs
            for name, measure in measured.items()
        )
        return lines(series, self._names, y_title, **{"rangemode": "tozero", **y_axis})

    def _having(self, stage: str) -> dict[tuple[str, int], dict[str, Any]]:
        return {key: stats for key, each in self._rounds.items() if (stats := each.stats(stage))}

    def _view(self, key: tuple[str, int]) -> str:
        return f"{key[0]}: " * (len(self._runs) > 1) + f"round {key[1]}"

    def _scores(self) -> Iterator[Chart]:
        series, audited = [], []
        for run in self._runs:
            estimates: dict[str, dict[int, Any]] = {}
            for number, scores in run.scores.items():
                named: dict[str, Any] = {
                    **scores.tasks,
                    **{f"{name} average": mean for name, mean in scores.averages.items()},
                }
                for name, result in named.items():
                    judged = [result] if name in scores.tasks else scores.tasks.values()
                    estimates.setdefault(name, {})[number] = result.accuracy
                    if result.judged_accuracy and not any(task.unjudged_responses for task in judged):
                        estimates.setdefault(f"{name} (judged)", {})[number] = result.judged_accuracy
            series += [_with_intervals(run.name, name, by_round) for name, by_round in estimates.items()]
            agreements: dict[str, dict[int, Any]] = {}
            for audit in (audit for each in run.rounds for audit in each.audits if audit.agreement):
                name = f"{audit.oracle}, {audit.settings['responses']} votes"
                earlier = agreements.setdefault(name, {}).get(audit.round)
                agreements[name][audit.round] = max(filter(None, (earlier, audit.agreement)), key=lambda a: a.questions)
            audited += [_with_intervals(run.name, name, by_round) for name, by_round in agreements.items()]
        caption = "With 95 % intervals. Round 0 is the untrained model."
        yield Chart("scores", "Scores", caption, lines(series, self._names, "accuracy", **_PERCENT))
        caption = "Pseudo-labels that equal a stronger model's majority, with 95 % intervals."
        yield Chart("audit", "Label audit", caption, lines(audited, self._names, "agreement", **_PERCENT))

    def _curriculum(self) -> Iterator[Chart]:
        votes = self._having("vote")
        fates = {key: {"kept": vote["kept"], **vote["dropped"]} for key, vote in votes.items()}
        caption = "Every candidate, by why it was kept or dropped."
        largest = max((vote["candidates"] for vote in votes.values()), default=0)
        plot = with_whole_ticks(stacks(fates, self._fates, "candidates"), largest)
        yield Chart("funnel", "From candidates to curriculum", caption, plot)
        caption = (
            "The shares of the two commonest answers, before the round's training. The filter keeps the shaded area."
        )
        yield Chart("plane", "p1 and p2", caption, self._plane())

        mixes = {
            key: {m: n / vote["candidates"] for m, n in vote["candidates_by_mode"].items()}
            for key, vote in votes.items()
        }
        plot = stacks(mixes, _MODES, "share of candidates", **_PERCENT)
        if votes:
            epsilons = [self._rounds[key].stats("generate")["epsilon"] for key in votes]
            marker = {"color": "white", "size": 11, "symbol": "diamond", "line": {"color": "black", "width": 1.5}}
            plot.add_scatter(
                x=categories(list(votes)),
                y=epsilons,
                name="epsilon",
                mode="markers",
                marker=marker,
                hovertemplate="epsilon: %{y}<extra></extra>",
            )
        yield Chart("modes", "Epsilon and modes", "Epsilon is the chance of a free question.", plot)

        counts: dict[str, Callable[[Round], float | None]] = {
            "Active causes": lambda each: each.stats("diagnose").get("causes", {}).get("active"),
            "Mastered causes": lambda each: each.stats("diagnose").get("causes", {}).get("mastered"),
            "skill nodes": lambda each: each.stats("diagnose").get("nodes"),
        }
        largest = max((count(each) or 0 for count in counts.values() for each in self._rounds.values()), default=0)
        plot = with_whole_ticks(self._lines("count", counts), largest)
        yield Chart("causes", "Causes and skill nodes", "After each round's diagnosis.", plot)

    def _plane(self) -> Any:
        plot, views = figure("p1", "p2", range=[-0.05, 0.56], tickformat=".0%"), {}
        plot.update_xaxes(range=[-0.05, 1.06], tickformat=".0%")
        for key, each in self._rounds.items():
            if not each.candidates:
                continue
            first, rule = len(plot.data), each.records["vote"].settings["filter"]
            xs, ys = zip(*kept_area(rule["p_low"], rule["p_high"], rule["tau"]), strict=True)
            area = {
                "fill": "toself",
                "fillcolor": "rgba(0,114,178,0.10)",
                "line": {"color": FATE_COLOURS[0], "width": 1},
            }
            if rule["rule"] == "confidence":  # a plug-in need not go by these thresholds
                plot.add_scatter(x=xs, y=ys, name="filter", mode="lines", hoverinfo="skip", **area)
            voted = (row for row in each.candidates if row["p1"] is not None and row["reason"] != "duplicate")
            cells = Counter((row["reason"], row["p1"], row["p2"]) for row in voted)
            largest = max(cells.values(), default=1)
            for fate, colour in self._fates.items():
                if points := [(p1, p2, count) for (reason, p1, p2), count in cells.items() if reason == fate]:
                    p1s, p2s, counts = zip(*points, strict=True)
                    marker = {"color": colour, "size": [6 + 20 * (count / largest) ** 0.5 for count in counts]}
                    hover = f"%{{customdata:,}} {as_text(fate)} at p1 %{{x:.0%}} and p2 %{{y:.0%}}"
                    hover += f"<br>Voted by {each.voter}<extra></extra>"
                    plot.add_scatter(
                        x=p1s,
                        y=p2s,
                        customdata=counts,
                        name=as_text(fate),
                        mode="markers",
                        marker=marker,
                        hovertemplate=hover,
                    )
            views[self._view(key)] = range(first, len(plot.data))
        return with_views(plot, views)

    def _questions(self) -> Iterator[Chart]:
        plot = self._lines("words", {"": lambda each: measures.mean_words(each.questions)})
        yield Chart("length", "Question length", "The mean over the challenger's well-formed questions.", plot)
        size = measures.sample_size(self._rounds.values())
        plot = self._lines("distinct share", {"": lambda each: measures.bigram_diversity(each.questions, size)})
        yield Chart("diversity", "2-gram diversity", f"Distinct word pairs over all, in {size} random questions.", plot)
        plot = self._lines("1 - mean p1", {"": measures.difficulty})
        yield Chart("difficulty", "Difficulty", "How much the solver that votes disagrees with itself.", plot)
        shares = {"ill-posed": measures.ill_posed_share, "repeats of earlier rounds": measures.repeated_share}
        caption = "Among the challenger's questions. Ill-posed is the solver's verdict, where the recipe asks for one."
        yield Chart("worth", "Ill-posed and repeated questions", caption, self._lines("share", shares, **_PERCENT))
        caption = f"Of the TF-IDF vectors of up to {_POINTS_PER_ROUND} questions a round. Point at one to read it."
        yield Chart("pca", "PCA of questions by mode", caption, self._map())

    def _map(self) -> Any:
        rows = []
        for key, each in self._rounds.items():
            usable = [row for row in each.candidates if row["question"]]
            rows += [(key, row) for row in random.Random(0).sample(usable, min(len(usable), _POINTS_PER_ROUND))]
        points = measures.principal_components([row["question"] for _, row in rows])
        groups: dict[tuple[tuple[str, int], str], list[tuple[float, float, str]]] = {}
        for (key, row), point in zip(rows, points, strict=False):
            groups.setdefault((key, row["mode"]), []).append((*point, as_text(row["question"])))
        plot = figure("first component", "second component")
        for values, update in zip(zip(*points, strict=True), (plot.update_xaxes, plot.update_yaxes), strict=False):
            margin = (max(values) - min(values)) / 20 or 0.1
            update(range=[min(values) - margin, max(values) + margin])  # or each round would get its own scale
        views: dict[str, list[int]] = {}
        for (key, mode), members in sorted(groups.items(), key=lambda group: ALL_MODES.index(group[0][1])):
            xs, ys, texts = zip(*members, strict=True)
            marker = {"color": _MODES[mode], "size": 6, "opacity": 0.7}
            views.setdefault(self._view(key), []).append(len(plot.data))
            options = {"mode": "markers", "marker": marker, "hoverinfo": "text", "showlegend": False}
            plot.add_scatter(x=xs, y=ys, hovertext=texts, legendgroup=mode, **options)
        keys = []  # of the legend, which stay whatever round is shown
        for mode in (mode for mode in ALL_MODES if any(mode == found for _, found in groups)):
            keys.append(len(plot.data))
            marker = {"color": _MODES[mode]}
            plot.add_scatter(
                x=[None], y=[None], name=mode, legendgroup=mode, mode="markers", marker=marker, showlegend=True
            )
        in_order = {view: [*views[view], *keys] for view in map(self._view, self._rounds) if view in views}
        return with_views(plot, in_order | ({"all": range(len(plot.data))} if len(in_order) > 1 else {}))

    def _training(self) -> Iterator[Chart]:
        for metric, title, caption in (
            (
                "reward",
                "Reward",
                "With the built-in rewards, the challenger's runs from 0 to 1, the solver's from -1 to 1.",
            ),
            ("kl", "KL", "From the model that the round started with, so it restarts each round."),
            ("entropy", "Entropy", "For each token. A steep fall means that the model is losing variety."),
        ):
            series = (_by_update(run, role, metric) for run in self._runs for role in ("challenger", "solver"))
            yield Chart(metric, title, caption, lines(series, self._names, metric, "round, by update"))

    def _cost(self) -> Iterator[Chart]:
        def by_stage(measure: Callable[[dict[str, Any]], float]) -> dict[tuple[str, int], dict[str, float]]:
            return {
                key: {stage: measure(record.stats) for stage, record in each.records.items()}
                for key, each in self._rounds.items()
            }

        plot = stacks(by_stage(lambda stats: round(stats["seconds"] / 60, 2)), _STAGES, "minutes")
        yield Chart("time", "Time by stage", "Without evaluation and publishing.", plot)
        plot = stacks(by_stage(lambda stats: stats["usage"]["completion_tokens"]), _STAGES, "tokens", hoverformat=",d")
        yield Chart("tokens", "Tokens by stage", "Tokens that the models wrote, without prompts.", plot)


def kept_area(p_low: float, p_high: float, tau: float) -> list[tuple[float, float]]:
    """Return the outline of the (p1, p2) that pass the filter and can occur: p2 <= p1 / tau, and p1 + p2 <= 1."""
    corner = min(max(tau / (1 + tau), p_low), p_high)
    top = [(p1, min(p1 / tau, 1 - p1)) for p1 in (p_low, corner, p_high)]
    return [(p_low, 0), *top, (p_high, 0), (p_low, 0)]


def _with_intervals(run: str, name: str, by_round: dict[int, Any]) -> Series:
    points = [(number, estimate.value) for number, estimate in by_round.items()]
    return Series(run, name, points, [(estimate.low, estimate.high) for estimate in by_round.values()])


def _by_update(run: Facts, role: str, metric: str) -> Series:
    """A round's updates are spread so that its last lies at the round's number."""
    points, places = [], []
    for each in run.rounds:
        updates = each.stats(f"train_{role}").get("updates", [])
        for step, update in enumerate(updates, 1):
            points.append((round(each.number - 1 + step / len(updates), 3), update.get(metric)))
            places.append(f"update {step} of round {each.number}")
    return Series(run.name, role, points, places=places)
