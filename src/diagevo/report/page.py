"""Puts a report into one HTML file that needs no network."""

import base64
import hashlib
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from diagevo.base.console import counted, duration, warn
from diagevo.base.files import output_file, write_text
from diagevo.base.secrets import token_hider
from diagevo.method.glossary import MODE_MEANINGS
from diagevo.report.candidates import browser_data, fates_in
from diagevo.report.causes import skills_of
from diagevo.report.charts import SMALL, Charts, short_names
from diagevo.report.facts import Facts, names_apart, read_facts
from diagevo.report.findings import findings
from diagevo.report.health import Symptom, symptoms
from diagevo.report.overlay import differing_settings, leader, outcomes
from diagevo.report.weaknesses import comparison_table, weakness_table, with_interval
from diagevo.store.run_directory import REPORT

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("katex/katex.min.js", "search.js", "math.js", "candidates.js", "memory.js", "history.js", "report.js")


def write_report(sources: Sequence[Path], destination: Path) -> list[Facts]:
    runs = [read_facts(source) for source in sources]
    for run, name in zip(runs, names_apart(sources), strict=True):
        run.name = name
    with output_file(destination) as partial:
        partial.write_text(render(runs), encoding="utf-8")
    return runs


def refresh_report(root: Path) -> list[Symptom]:
    """Write the report and return its warnings. A failure is only reported, as the caller has another job."""
    found: list[Symptom] = []
    try:
        facts = read_facts(root)
        found = symptoms(facts)
        write_text(root / REPORT, render([facts]))
    except Exception as error:
        warn(f"{root / REPORT} was not refreshed: {error!r}. `diagevo report` tries again.")
    return found


def render(runs: Sequence[Facts]) -> str:
    sections, hide = Charts(runs).sections(), token_hider()
    overlay = None
    if len(runs) > 1:
        overlay = {"leader": leader(runs), "settings": differing_settings(runs), "outcomes": outcomes(runs)}
    views = []
    for number, facts in enumerate(runs, 1):
        skills = skills_of(facts)
        view = {"key": f"run{number}", "place": number - 1, "facts": facts, "skills": skills}
        view["tables"] = filter(None, (comparison_table(facts.memory, facts.diagnosis), weakness_table(facts.memory)))
        views.append(view | {"findings": findings(facts, skills), "symptoms": symptoms(facts)})
    votes = [vote for facts in runs for each in facts.rounds if (vote := each.stats("vote"))]
    scripts, plotly = list(map(_asset, _SCRIPTS)), get_plotlyjs() if sections else ""
    environment = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        finalize=lambda value: hide(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, duration=duration, percent=_percent, number="{:,}".format)
    environment.globals.update(with_interval=with_interval)
    return environment.get_template("report.html.jinja").render(
        views=views,
        sections=sections,
        small=SMALL,
        shortened={short: run.name for short, run in zip(short_names(runs), runs, strict=True) if short != run.name},
        overlay=overlay,
        candidates=browser_data(runs),
        fates=fates_in(runs),
        modes=MODE_MEANINGS,
        figures={chart.id: chart.figure.to_plotly_json() for charts in sections.values() for chart in charts},
        reasons=list(dict.fromkeys(reason for vote in votes for reason, count in vote["dropped"].items() if count)),
        styles=Markup(_katex_styles() + _asset("report.css")),
        scripts=map(Markup, scripts),
        plotly=Markup(plotly),
        script_hashes=[base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in (*scripts, plotly) if s],
        katex_licence=_asset("katex/LICENSE"),
        version=version("diagevo"),
    )


def _percent(share: Any) -> str:
    return "\N{EN DASH}" if share is None else f"{100 * share:.0f}\N{NO-BREAK SPACE}%"


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _katex_styles() -> str:
    def embedded(sources: re.Match[str]) -> str:
        font = base64.b64encode((_ASSETS / "katex" / sources[1]).read_bytes()).decode()
        return f'src:url(data:font/woff2;base64,{font}) format("woff2")'

    return re.sub(r"src:url\((fonts/[\w-]+\.woff2)\)[^;}]*", embedded, _asset("katex/katex.min.css"))
