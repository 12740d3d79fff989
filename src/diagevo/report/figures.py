"""Plotly figures in the report's one style."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go

from diagevo.base.secrets import without_tokens

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then greys and dark ones.
COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
    "#6b7280",
    "#332288",
    "#882255",
    "#999933",
    "#c4c9d1",
)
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
            "yaxis": {**axis, "title": {"text": y_title, "standoff": 6}, **y_axis},
        }
    )


def lines(series: Iterable[Series], runs: Sequence[str], y_title: str, x_title: str = "round", **y_axis: Any) -> Any:
    """Colour tells overlaid runs apart, or else the measures of the one run."""
    drawn = [each for each in series if any(y is not None for _, y in each.points)]
    measures, plot = list(dict.fromkeys(each.measure for each in drawn)), figure(x_title, y_title, **y_axis)
    for each in drawn:
        kind, is_overlay = measures.index(each.measure), len(runs) > 1
        colour = COLOURS[(runs.index(each.run) if is_overlay else kind) % len(COLOURS)]
        style = kind % len(_DASHES) if is_overlay else 0
        xs, ys = zip(*each.points, strict=True)
        plot.add_scatter(
            x=xs,
            y=ys,
            name=as_text(": ".join(filter(None, [each.run * is_overlay, each.measure]))),
            showlegend=is_overlay or bool(each.measure),
            mode="lines+markers",
            line={"color": colour, "dash": _DASHES[style]},
            marker={"symbol": _SYMBOLS[style], "size": 7},
            error_y=_error_bars(ys, each.intervals),
            cliponaxis=False,
        )
    steps = [x for each in drawn for x, _ in each.points]
    if steps:
        span = max(steps) - min(steps)
        plot.update_xaxes(dtick=max(1, span // 10), tick0=0, range=[min(steps) - 0.3, max(steps) + 0.3])
    return plot


def _error_bars(values: Sequence[float], intervals: Sequence[tuple[float, float]]) -> dict[str, Any] | None:
    if not intervals:
        return None
    above = [high - value for value, (_, high) in zip(values, intervals, strict=True)]
    below = [value - low for value, (low, _) in zip(values, intervals, strict=True)]
    return {"type": "data", "array": above, "arrayminus": below, "thickness": 1.2}


def stacks(
    bars: Mapping[tuple[str, int], Mapping[str, float]], parts: Sequence[str], y_title: str, **y_axis: Any
) -> Any:
    """Draw a stacked bar for each (run, round). A part has the same colour in every chart."""
    plot = figure("round", y_title, **y_axis).update_layout(barmode="stack", bargap=0.35)
    for position, part in enumerate(parts):
        if any(values := [counts.get(part, 0) for counts in bars.values()]):
            colour = COLOURS[position % len(COLOURS)]
            plot.add_bar(x=categories(list(bars)), y=values, name=as_text(part), marker_color=colour, showlegend=True)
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
