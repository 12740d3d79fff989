"""The arguments of `status`, `show`, `report` and `audit`."""

import argparse
import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.method.records import ALL_MODES
from diagevo.recipe.messages import validated
from diagevo.recipe.models import Oracle
from diagevo.store.run_directory import REPORT, RunDirectory, runs_in

_OVERLAY = "overlay.html"
# Each flag, with the field of `Oracle` that it sets.
_ORACLE_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--oracle": (
        "name",
        {"required": True, "metavar": "MODEL", "help": "a stronger model, or its name at --oracle-url"},
    ),
    "--oracle-url": ("endpoint.url", {"metavar": "URL", "help": "an OpenAI-compatible endpoint, with its /v1"}),
    "--oracle-key-variable": ("endpoint.api_key_variable", {"metavar": "NAME", "help": "the variable with its key"}),
    "--revision": ("revision", {"metavar": "REV", "help": "of an oracle on the Hub"}),
    "--responses": ("responses", {"type": int, "metavar": "N", "help": "the oracle's votes on a question (16)"}),
    "--max-samples": ("max_questions", {"type": int, "metavar": "N", "help": "questions of each round (200)"}),
    "--max-tokens": ("max_tokens", {"type": int, "metavar": "N", "help": "default: the solver's, at least 512"}),
    "--temperature": ("temperature", {"type": float, "metavar": "T", "help": "default: 0.7"}),
    "--timeout": ("endpoint.timeout_seconds", {"type": float, "metavar": "SECONDS", "help": "of a call to the URL"}),
}


def add_commands(commands: Any) -> None:
    status = commands.add_parser("status", help="show a run's stage, progress and ETA")
    status.add_argument("run", metavar="RUN")
    status.add_argument("--json", action="store_true", help="print JSON")
    status.set_defaults(handler=_status)

    show = commands.add_parser("show", help="print a run's questions, votes and responses")
    show.add_argument("run", metavar="RUN")
    show.add_argument("--round", type=int, metavar="T", help="default: all")
    show.add_argument("--reason", metavar="R", help="only this fate, such as kept or too_hard")
    show.add_argument("--mode", choices=ALL_MODES)
    show.add_argument("--cause", metavar="ID", help="this cause, and the candidates that targeted it")
    show.add_argument("--id", metavar="ID", help="only this candidate")
    show.add_argument("--search", metavar="TEXT", help="words or quoted phrases in the question, label or source")
    show.add_argument("--brief", action="store_true", help="one line each, without responses")
    show.add_argument("--json", action="store_true", help="print JSON")
    show.set_defaults(handler=_show)

    report = commands.add_parser("report", help="write a run's report as one HTML file")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run or a diagnosis; several are overlaid")
    report.add_argument(
        "--output", type=Path, metavar="FILE", help=f"default: RUN/{REPORT}, or {_OVERLAY} in the first of several"
    )
    report.set_defaults(handler=_report)

    audit = commands.add_parser("audit", help="check pseudo-labels against a stronger model")
    audit.add_argument("run", metavar="RUN")
    for flag, (key, options) in _ORACLE_FLAGS.items():
        audit.add_argument(flag, dest=f"oracle.{key}", **options)
    audit.add_argument("--round", type=int, metavar="T", help="default: all")
    audit.add_argument("--json", action="store_true", help="print JSON")
    audit.set_defaults(handler=_audit)


def _status(arguments: argparse.Namespace) -> None:
    from diagevo.runner.status import describe_status, read_status

    if arguments.json:
        print(json.dumps(asdict(read_status(RunDirectory.existing(arguments.run))), indent=2))
    else:
        print(*(describe_status(read_status(RunDirectory.existing(run))) for run in runs_in(arguments.run)), sep="\n")


def _show(arguments: argparse.Namespace) -> None:
    run = RunDirectory.existing(arguments.run)
    from diagevo.commands.show import Listing, Selection

    listing = Listing(run, Selection(**{each.name: getattr(arguments, each.name) for each in fields(Selection)}))
    for text in (listing.as_json if arguments.json else listing.as_text)(arguments.brief):
        print(text)


def _report(arguments: argparse.Namespace) -> None:
    sources = list({path.resolve(): path for run in arguments.runs for path in runs_in(run)}.values())
    usual = sources[0] / REPORT if len(sources) == 1 else Path(arguments.runs[0], _OVERLAY)
    destination = (arguments.output or usual).expanduser()
    if destination.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {destination} must end in .html.")
    from diagevo.report.health import symptoms
    from diagevo.report.page import write_report

    for facts in write_report(sources, destination):
        for text in (*symptoms(facts), *facts.notes):
            warn(f"{facts.name}: " * (len(sources) > 1) + str(text))
    say(f"The report is in {destination}.")


def _audit(arguments: argparse.Namespace) -> None:
    given = {flag: (key, getattr(arguments, f"oracle.{key}")) for flag, (key, _) in _ORACLE_FLAGS.items()}
    oracle, run = validated(Oracle, {}, given), RunDirectory.existing(arguments.run)
    from diagevo.commands.audit import audit_run, check_calls, describe_audits

    audits = audit_run(run, oracle, arguments.round)
    records = {"audits": [audit.model_dump() for audit in audits]}
    print(json.dumps(records, indent=2) if arguments.json else describe_audits(audits))
    check_calls(audits)
