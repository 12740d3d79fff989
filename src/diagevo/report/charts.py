"""The charts by round, for one run or several."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, product
from typing import Any, NamedTuple

from diagevo.method.records import ALL_MODES
from diagevo.method.statistics import Estimate
from diagevo.report import figures, measures
from diagevo.report.facts import Facts, Round
from diagevo.report.figures import PERCENT, Point, as_text, figure, lines, stacks, with_views, with_whole_ticks
from diagevo.store.schedule import STAGES

_FATES = ("kept", "too_easy", "too_hard", "ambiguous", "no_answer", "malformed", "duplicate", "surplus")
_MODES = dict[str, str](zip(ALL_MODES, figures.MODE_COLOURS, strict=True))
_STAGES = dict(zip(STAGES, figures.STAGE_COLOURS, strict=True))
_POINTS_PER_ROUND, _LONGEST_NAME = 400, 20
SMALL = "Scores by task"  # the section whose charts are small
_TRAINING = {
    "Reward": "With the built-in rewards, the challenger's runs from 0 to 1, the solver's from -1 to 1.",
    "Loss": "Of the supervised step, for each token of the responses that it imitates.",
    "KL": "From the model that the round started with, so it restarts each round.",
    "Entropy": "For each token. A steep fall means that the model is losing variety.",
}


class Chart(NamedTuple):
    id: str
    title: str
    caption: str
    figure: Any


def short_names(runs: Sequence[Facts]) -> list[str]:
    """Return names that fit a legend. A shortened one gets the run's number, which keeps it distinct."""
    return [
        run.name
        if len(run.name) <= _LONGEST_NAME
        else f"{number}: {run.name[:7]}\N{HORIZONTAL ELLIPSIS}{run.name[-8:]}"
        for number, run in enumerate(runs, 1)
    ]


class Charts:
    def __init__(self, runs: Sequence[Facts]) -> None:
        self._names = short_names(runs)
        self._runs = [replace(run, name=name) for run, name in zip(runs, self._names, strict=True)]
        self._rounds = {(run.name, each.number): each for run in self._runs for each in run.rounds}
        self._votes = {key: each.stats("vote") for key, each in self._rounds.items() if "vote" in each.records}
        given = (reason for vote in self._votes.values() for reason, count in vote["dropped"].items() if count)
        self._fates = dict(zip(dict.fromkeys([*_FATES, *given]), cycle(figures.FATE_COLOURS)))

    def sections(self) -> dict[str, list[Chart]]:
        """Return, by section, the charts that have something to show."""
        averages = list(
            dict.fromkeys(name for run in self._runs for each in run.scores.values() for name in each.averages)
        )
        leading = [f"{name} average" for name in sorted(averages, key=lambda name: name != "overall")]
        tasks = list(dict.fromkeys(name for run in self._runs for each in run.scores.values() for name in each.tasks))
        if not leading:
            leading, tasks = tasks[:2], tasks[2:]
        sections = {
            "Scores": self._scores(leading, "scores", "With 95 % intervals. Round 0 is the untrained model."),
            SMALL: self._scores(tasks, "task", ""),
            "Labels": self._labels(),
            "Curriculum": self._curriculum(),
            "Questions": self._questions(),
            "Training": self._training(),
            "Cost": self._cost(),
        }
        filled = {title: [chart for chart in charts if chart.figure.data] for title, charts in sections.items()}
        return {title: charts for title, charts in filled.items() if charts}

    def _lines(self, y_title: str, measured: Mapping[str, Callable[[Round], float | None]], **y_axis: Any) -> Any:
        points = (
            Point(run, name, number, measure(each))
            for (run, number), each in self._rounds.items()
            for name, measure in measured.items()
        )
        return lines(points, self._names, y_title, **y_axis)

    def _view(self, run: str, number: int) -> str:
        return as_text(f"{run}: round {number}" if len(self._runs) > 1 else f"round {number}")

    def _scores(self, names: Sequence[str], kind: str, caption: str) -> Iterator[Chart]:
        for number, name in enumerate(names):
            plot = lines(
                (each for run in self._runs for each in _accuracies(run, name)), self._names, "accuracy", **PERCENT
            )
            if not caption:  # a small one has no room for a long legend, and that of the large ones holds for it too
                plot.update_layout(height=240, showlegend=len(plot.data) == 2)
            yield Chart(f"{kind}-{number}" if number else kind, name, caption, plot)

    def _labels(self) -> Iterator[Chart]:
        largest = {}  # of the audits of one round by one oracle
        for (run, number), each in self._rounds.items():
            for audit in sorted(each.audits, key=lambda audit: audit.questions):
                name = f"{audit.oracle}, {audit.settings['responses']} votes"
                if found := audit.agreement:
                    largest[run, number, name] = Point(run, name, number, found.value, (found.low, found.high))
        caption = "Pseudo-labels that equal a stronger model's majority, with 95 % intervals."
        yield Chart("audit", "Label audit", caption, lines(largest.values(), self._names, "agreement", **PERCENT))

    def _curriculum(self) -> Iterator[Chart]:
        fates = {key: {"kept": vote["kept"], **vote["dropped"]} for key, vote in self._votes.items()}
        caption = "Every candidate, by why it was kept or dropped."
        plot = with_whole_ticks(stacks(fates, self._fates, "candidates"))
        yield Chart("funnel", "From candidates to curriculum", caption, plot)
        caption = "The shares of the two commonest answers, before training. The filter keeps the shaded area."
        yield Chart("plane", "p1 and p2", caption, self._plane())

        mixes = {
            key: {mode: count / vote["candidates"] for mode, count in vote["candidates_by_mode"].items()}
            for key, vote in self._votes.items()
        }
        plot = stacks(mixes, _MODES, "share of candidates", **PERCENT)
        if plot.data:
            epsilons = [self._rounds[key].stats("generate")["epsilon"] for key in mixes]
            marker = {"color": "white", "size": 11, "symbol": "diamond", "line": {"color": "black", "width": 1.5}}
            plot.add_scatter(x=plot.data[0].x, y=epsilons, name="epsilon", mode="markers", marker=marker)
        yield Chart("modes", "Epsilon and modes", "Epsilon is the chance of a free question.", plot)

        counts: dict[str, Callable[[Round], float | None]] = {
            "Active causes": lambda each: each.stats("diagnose").get("causes", {}).get("active"),
            "Mastered causes": lambda each: each.stats("diagnose").get("causes", {}).get("mastered"),
            "skill nodes": lambda each: each.stats("diagnose").get("nodes"),
        }
        plot = with_whole_ticks(self._lines("count", counts))
        yield Chart("causes", "Causes and skill nodes", "After each round's diagnosis.", plot)

    def _plane(self) -> Any:
        plot = figure("p1", "p2", range=[-0.05, 0.56], **PERCENT).update_xaxes(range=[-0.05, 1.06], **PERCENT)
        for key, each in self._rounds.items():
            if not each.candidates:
                continue
            view, rule = self._view(*key), each.records["vote"].settings["filter"]
            if rule["rule"] == "confidence":  # a plug-in need not go by these thresholds
                xs, ys = zip(*kept_area(rule["p_low"], rule["p_high"], rule["tau"]), strict=True)
                area = {"mode": "none", "fill": "toself", "fillcolor": "rgba(0,114,178,0.15)", "hoverinfo": "skip"}
                plot.add_scatter(x=xs, y=ys, name="filter", meta=view, **area)
            cells = Counter((row["reason"], row["p1"], row["p2"]) for row in each.voted)
            largest = max(cells.values(), default=1)
            for fate, colour in self._fates.items():
                if points := [(p1, p2, count) for (reason, p1, p2), count in cells.items() if reason == fate]:
                    xs, ys, counts = zip(*points, strict=True)
                    marker = {"color": colour, "size": [6 + 20 * (count / largest) ** 0.5 for count in counts]}
                    hover = f"%{{customdata:,}} at p1 %{{x}} and p2 %{{y}}<br>Voted by {each.voter}"
                    style = {"mode": "markers", "marker": marker, "hovertemplate": hover}
                    plot.add_scatter(x=xs, y=ys, customdata=counts, name=as_text(fate), meta=view, **style)
        return with_views(plot)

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
        yield Chart("worth", "Ill-posed and repeated questions", caption, self._lines("share", shares, **PERCENT))
        caption = f"Of the TF-IDF vectors of up to {_POINTS_PER_ROUND} questions a round. Point at one to read it."
        yield Chart("pca", "PCA of questions by mode", caption, self._map())

    def _map(self) -> Any:
        rows = []
        for key, each in self._rounds.items():
            usable, view = [row for row in each.candidates if row["question"]], self._view(*key)
            rows += [(view, row) for row in random.Random(0).sample(usable, min(len(usable), _POINTS_PER_ROUND))]
        points = measures.principal_components([row["question"] for _, row in rows])
        groups: defaultdict[tuple[str, str], list[tuple[float, float, str]]] = defaultdict(list)
        for (view, row), point in zip(rows, points, strict=False):
            groups[view, row["mode"]].append((*point, as_text(row["question"])))
        if len({view for view, _ in groups}) > 1:
            for (_, mode), members in list(groups.items()):
                groups["all", mode] += members
        edge = 1.05 * max((abs(value) for point in points for value in point), default=1)  # one scale for all views
        plot = figure("first component", "second component", range=[-edge, edge]).update_xaxes(range=[-edge, edge])
        for (view, mode), members in groups.items():
            xs, ys, texts = zip(*members, strict=True)
            style = {"mode": "markers", "marker": {"color": _MODES[mode], "opacity": 0.7}, "hoverinfo": "text"}
            plot.add_scatter(x=xs, y=ys, hovertext=texts, name=mode, meta=view, **style)
        return with_views(plot)

    def _training(self) -> Iterator[Chart]:
        for title, caption in _TRAINING.items():
            metric = title.lower()
            points = (point for run in self._runs for point in _by_update(run, metric))
            yield Chart(metric, title, caption, lines(points, self._names, metric, "round, by update"))

    def _cost(self) -> Iterator[Chart]:
        minutes, tokens = {}, {}
        for key, each in self._rounds.items():
            minutes[key] = {stage: round(each.stats(stage)["seconds"] / 60, 2) for stage in each.records}
            tokens[key] = {stage: each.stats(stage)["usage"]["completion_tokens"] for stage in each.records}
        yield Chart("time", "Time by stage", "Without evaluation and publishing.", stacks(minutes, _STAGES, "minutes"))
        plot = stacks(tokens, _STAGES, "tokens", hoverformat=",d")
        yield Chart("tokens", "Tokens by stage", "Tokens that the models wrote, without prompts.", plot)


def kept_area(p_low: float, p_high: float, tau: float) -> list[tuple[float, float]]:
    """Return the outline of the (p1, p2) that pass the filter and can occur: p2 <= p1 / tau, and p1 + p2 <= 1."""
    corner = min(max(tau / (1 + tau), p_low), p_high)
    top = [(p1, min(p1 / tau, 1 - p1)) for p1 in (p_low, corner, p_high)]
    return [(p_low, 0), *top, (p_high, 0), (p_low, 0)]


def _accuracies(run: Facts, name: str) -> Iterator[Point]:
    for number, scores in run.scores.items():
        found: tuple[Estimate | None, ...] = ()
        if task := scores.tasks.get(name):
            found = task.accuracy, task.whole_judged_accuracy
        elif mean := scores.averages.get(name.removesuffix(" average")):
            found = mean.accuracy, mean.judged_accuracy
        for grader, estimate in zip(("", "judged"), found, strict=False):
            if estimate:
                yield Point(run.name, grader, number, estimate.value, (estimate.low, estimate.high))


def _by_update(run: Facts, metric: str) -> Iterator[Point]:
    """A round's updates are spread so that its last lies at the round's number."""
    for each, role in product(run.rounds, ("challenger", "solver")):
        stats = each.stats(f"train_{role}")
        updates = (stats.get("supervised", {}) if metric == "loss" else stats).get("updates", [])
        for step, update in enumerate(updates, 1):
            x = round(each.number - 1 + step / len(updates), 3)
            yield Point(run.name, role, x, update.get(metric), place=f"update {step} of round {each.number}")
