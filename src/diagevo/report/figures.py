"""Plotly figures in the report's one style."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go

from diagevo.base.secrets import without_tokens

# Fates, modes, stages and lines each have their own colours, so that no colour has two of those meanings.
# Those of the fates begin with Okabe and Ito's, which colour-blind readers can tell apart.
FATE_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#c4c9d1"),
    *("#9edae5", "#ff9896", "#98df8a", "#ffbb78", "#dbdb8d", "#f7b6d2", "#aec7e8", "#c49c94"),
)
MODE_COLOURS = ("#9aab00", "#5b21b6", "#e11d74", "#00d1d1")
STAGE_COLOURS = ("#3d2b1f", "#6f4e37", "#a07855", "#c9a986", "#e8d9c4")
_LINE_COLOURS = ("#1f2430", "#b91c1c", "#0f5c5c", "#8a6d00", "#6b7280", "#701a55", "#1e3a8a", "#3f6212")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x")


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    caption: str
    figure: Any


@dataclass(frozen=True)
class Series:
    """One measure of one run."""

    run: str
    measure: str
    points: Sequence[tuple[float, float | None]]
    intervals: Sequence[tuple[float, float]] = ()
    places: Sequence[str] = ()  # what a hover calls each x; by default, its round


def as_text(text: str, width: int = 60) -> str:
    """Escape and wrap a label. Plotly would read tags and links in it."""
    lines = textwrap.wrap(without_tokens(text), width, max_lines=6, placeholder=" …")
    return "<br>".join(html.escape(line, quote=False).replace("%{", "%&#123;") for line in lines)


def figure(x_title: str, y_title: str, **y_axis: Any) -> Any:
    axis = {"gridcolor": "#e8eaee", "zeroline": False, "automargin": True}
    return go.Figure(
        layout={
            "template": "none",
            "height": 320,
            "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1f2430"},
            "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0, "traceorder": "normal"},
            "hoverlabel": {"align": "left", "namelength": -1},
            "xaxis": {**axis, "title": {"text": x_title, "standoff": 6}},
            "yaxis": {**axis, "title": {"text": y_title, "standoff": 6}, "hoverformat": ",.3~r", **y_axis},
        }
    )


def lines(series: Iterable[Series], runs: Sequence[str], y_title: str, x_title: str = "round", **y_axis: Any) -> Any:
    """Colour tells overlaid runs apart, or else the measures of the one run."""
    drawn = [each for each in series if any(y is not None for _, y in each.points)]
    measures, plot = list(dict.fromkeys(each.measure for each in drawn)), figure(x_title, y_title, **y_axis)
    for place, each in enumerate(drawn):
        kind, is_overlay = measures.index(each.measure), len(runs) > 1
        colour = _LINE_COLOURS[(runs.index(each.run) if is_overlay else kind) % len(_LINE_COLOURS)]
        # A line that later ones may cover is drawn wider, so that it shows on both sides of them.
        covering = min(4, sum(_come_close(each, later, drawn) for later in drawn[place + 1 :]))
        xs, ys = zip(*each.points, strict=True)
        name = as_text(": ".join(filter(None, [each.run * is_overlay, each.measure])))
        interval = " (95 % interval %{customdata[0]:.1%} to %{customdata[1]:.1%})" * bool(each.intervals)
        plot.add_scatter(
            x=xs,
            y=ys,
            name=name,
            showlegend=is_overlay or bool(each.measure),
            mode="lines+markers",
            line={"color": colour, "dash": _DASHES[kind % len(_DASHES)], "width": 2 + 2.5 * covering},
            marker={"symbol": _SYMBOLS[kind % len(_SYMBOLS)], "size": 7 + 4 * covering},
            opacity=0.55 if covering else 1,
            error_y=_error_bars(ys, each.intervals),
            text=list(each.places) or [f"round {x}" if x else "the untrained model" for x in xs],
            customdata=list(each.intervals) or None,
            hovertemplate=f"{name or y_title}, %{{text}}: %{{y}}{interval}<extra></extra>",
            cliponaxis=False,
        )
    plot.update_layout(hovermode="x")  # which names every line at a place, also one that lies under another
    steps = [x for each in drawn for x, _ in each.points]
    if steps:
        span = max(steps) - min(steps)
        plot.update_xaxes(dtick=max(1, span // 10), tick0=0, range=[min(steps) - 0.3, max(steps) + 0.3])
    return plot


def _come_close(first: Series, second: Series, drawn: Sequence[Series]) -> bool:
    height, theirs = max(abs(y or 0) for each in drawn for _, y in each.points), dict(second.points)
    gaps = [abs(y - other) for x, y in first.points if y is not None and (other := theirs.get(x)) is not None]
    return bool(gaps) and 2 * sum(gap <= height / 100 for gap in gaps) >= len(gaps)


def with_whole_ticks(plot: Any, largest: float) -> Any:
    """Plotly would give a small count ticks such as 0.5."""
    return plot.update_yaxes(tickformat=",d", hoverformat=",d", dtick=1 if largest < 10 else None)


def _error_bars(values: Sequence[float], intervals: Sequence[tuple[float, float]]) -> dict[str, Any] | None:
    if not intervals:
        return None
    above = [high - value for value, (_, high) in zip(values, intervals, strict=True)]
    below = [value - low for value, (low, _) in zip(values, intervals, strict=True)]
    return {"type": "data", "array": above, "arrayminus": below, "thickness": 1.2}


def stacks(
    bars: Mapping[tuple[str, int], Mapping[str, float]], colours: Mapping[str, str], y_title: str, **y_axis: Any
) -> Any:
    """Draw a stacked bar for each (run, round), with the parts that `colours` names."""
    plot = figure("round", y_title, **y_axis).update_layout(barmode="stack", bargap=0.35)
    unit = y_title.removeprefix("share ")
    for part, colour in colours.items():
        if any(values := [counts.get(part, 0) for counts in bars.values()]):
            plot.add_bar(
                x=categories(list(bars)),
                y=values,
                name=as_text(part),
                marker_color=colour,
                showlegend=True,
                customdata=[number for _, number in bars],
                hovertemplate=f"{as_text(part)}, round %{{customdata}}: %{{y}} {unit}<extra></extra>",
            )
    return plot.update_xaxes(type="multicategory" if len({run for run, _ in bars}) > 1 else "category")


def categories(keys: Sequence[tuple[str, int]]) -> list[Any]:
    runs, rounds = [as_text(run, 200) for run, _ in keys], [str(number) for _, number in keys]
    return [runs, rounds] if len(set(runs)) > 1 else list(rounds)


def with_views(plot: Any, views: Mapping[str, Sequence[int]]) -> Any:
    """Add a menu that shows one set of traces at a time. The last is shown first."""
    masks = {label: [index in shown for index in range(len(plot.data))] for label, shown in views.items()}
    for trace, visible in zip(plot.data, [*masks.values()][-1] if masks else [], strict=True):
        trace.visible = visible
    if len(masks) > 1:
        buttons = [
            {"label": as_text(label), "method": "restyle", "args": [{"visible": mask}]} for label, mask in masks.items()
        ]
        below_the_axis = {"x": 1, "y": -0.1, "xanchor": "right", "direction": "up", "bgcolor": "white"}
        plot.update_layout(updatemenus=[{"buttons": buttons, "active": len(buttons) - 1, **below_the_axis}])
    return plot
