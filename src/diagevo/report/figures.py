"""Plotly figures in the report's one style."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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
PERCENT = {"tickformat": ".0%", "hoverformat": ".1%"}


class Point(NamedTuple):
    run: str
    measure: str  # a run has a line or a part of its bars for each
    x: float
    y: float | None
    interval: tuple[float, float] | None = None
    place: str = ""  # what a hover calls x; by default, its round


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


def lines(points: Iterable[Point], runs: Sequence[str], y_title: str, x_title: str = "round", **y_axis: Any) -> Any:
    """Colour tells overlaid runs apart, or else the measures of the one run."""
    series: dict[tuple[str, str], list[Point]] = {}
    for point in points:
        if point.y is not None:
            series.setdefault((point.run, point.measure), []).append(point)
    measures, is_overlay = list(dict.fromkeys(measure for _, measure in series)), len(runs) > 1
    plot = figure(x_title, y_title, rangemode="tozero", **y_axis)
    for (run, measure), line in series.items():
        kind = measures.index(measure)
        colour = _LINE_COLOURS[(runs.index(run) if is_overlay else kind) % len(_LINE_COLOURS)]
        wider = min(len(runs) - 1 - runs.index(run), 3)  # so that it still shows where a later run covers it
        name = as_text(f"{run}: {measure}".removesuffix(": ") if is_overlay else measure)
        intervals = [(point.y, *point.interval) for point in line if point.interval and point.y is not None]
        hover = " (95 % interval %{customdata[1]:.1%} to %{customdata[2]:.1%})" if intervals else ""
        plot.add_scatter(
            x=[point.x for point in line],
            y=[point.y for point in line],
            name=name,
            showlegend=bool(name),
            mode="lines+markers",
            line={"color": colour, "dash": _DASHES[kind % len(_DASHES)], "width": 2 + 1.5 * wider},
            marker={"symbol": _SYMBOLS[kind % len(_SYMBOLS)], "size": 7 + 3 * wider},
            error_y_array=[high - y for y, _, high in intervals] or None,
            error_y_arrayminus=[y - low for y, low, _ in intervals] or None,
            text=[point.place or (f"round {point.x}" if point.x else "the untrained model") for point in line],
            customdata=intervals or None,
            hovertemplate=f"{name or y_title}, %{{text}}: %{{y}}{hover}<extra></extra>",
            cliponaxis=False,
        )
    last = max((point.x for line in series.values() for point in line), default=0)
    plot.update_xaxes(dtick=max(1, last // 10), tick0=0)
    return plot.update_layout(hovermode="x")  # which names every line at a place, also one that lies under another


def with_whole_ticks(plot: Any) -> Any:
    """Plotly would give a small count ticks such as 0.5."""
    largest = max((y for trace in plot.data for y in trace.y), default=0)
    return plot.update_yaxes(tickformat=",d", hoverformat=",d", dtick=1 if largest < 10 else None)


def stacks(
    bars: Mapping[tuple[str, int], Mapping[str, float]], colours: Mapping[str, str], y_title: str, **y_axis: Any
) -> Any:
    """Draw a stacked bar for each (run, round), with the parts that `colours` names."""
    plot = figure("round", y_title, **y_axis).update_layout(barmode="stack", bargap=0.35, showlegend=True)
    runs, rounds = [as_text(run, 200) for run, _ in bars], [str(number) for _, number in bars]
    is_overlay = len(set(runs)) > 1
    for part, colour in colours.items():
        values = [counts.get(part, 0) for counts in bars.values()]
        if any(values):
            plot.add_bar(x=[runs, rounds] if is_overlay else rounds, y=values, name=as_text(part), marker_color=colour)
    return plot.update_xaxes(type="multicategory" if is_overlay else "category")


def with_views(plot: Any) -> Any:
    """Add a menu that shows the traces of one `meta` at a time. The last is shown first."""
    views = list(dict.fromkeys(trace.meta for trace in plot.data))
    buttons = [
        {"label": view, "method": "restyle", "args": [{"visible": [trace.meta == view for trace in plot.data]}]}
        for view in views
    ]
    if len(views) > 1:
        below_the_axis = {"x": 1, "y": -0.1, "xanchor": "right", "direction": "up", "bgcolor": "white"}
        plot.update_layout(updatemenus=[{"buttons": buttons, "active": len(buttons) - 1, **below_the_axis}])
    return plot.update_layout(showlegend=True).for_each_trace(lambda each: each.update(visible=each.meta == views[-1]))
