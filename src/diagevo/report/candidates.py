"""The data of the page's browser of candidates. It has every candidate, and no response."""

import json
import re
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from diagevo.base.secrets import token_hider
from diagevo.method.glossary import FATES, FORMAT_FAULTS, fate
from diagevo.report.facts import Facts, Round
from diagevo.store.candidate_rows import Row, success_in_training

_LONGEST_OUTPUT, _LONGEST_ANSWER = 2000, 200


def fates_in(runs: Sequence[Facts]) -> dict[str, str]:
    """Return the meaning of each fate that occurs, with the runs' values of the settings that it names."""

    def with_values(key: re.Match[str]) -> str:
        values = dict.fromkeys(str(run.settings[key[0]]) for run in runs if run.settings.get(key[0]) is not None)
        return f"{key[0]} ({' or '.join(values)})" if values and all(len(each) < 20 for each in values) else key[0]

    found = {row["reason"] for run in runs for each in run.rounds for row in each.rows}
    reasons = (reason for reason in (*FATES, *sorted(found)) if reason in found)
    return {reason: re.sub(r"\w+(\.\w+)+", with_values, fate(reason).meaning) for reason in reasons}


def browser_data(runs: Sequence[Facts]) -> Markup:
    hide = token_hider()

    def text(value: str | None, limit: int | None = None) -> str:
        shown = hide(value or "")
        return shown if limit is None or len(shown) <= limit else f"{shown[:limit]} [cut: `diagevo show` has the rest]"

    def candidate(row: Row) -> list[Any]:
        """`candidates.js` names these columns."""
        votes = row["votes"] and [(text(vote["answer"], _LONGEST_ANSWER), vote["count"]) for vote in row["votes"]]
        return [
            *(row[key] for key in ("id", "mode", "reason", "cause_ids", "duplicate_of", "response_count", "p1")),
            text(row["question"]) or text(row["output"], _LONGEST_OUTPUT),
            *(text(row[key]) for key in ("pseudo_label", "document_id")),
            FORMAT_FAULTS[row["format_fault"]].meaning if row["format_fault"] else "",
            votes,
            [(attempt["update"], round(attempt["reward"], 3)) for attempt in row["training"]],
        ]

    def of_round(each: Round) -> dict[str, Any]:
        return {
            "number": each.number,
            "voter": each.voter,
            "success": success_in_training(each.records),
            "isTrained": "train_solver" in each.records,
            "rows": list(map(candidate, each.rows)),
        }

    data = [
        {
            "name": text(run.name),
            "causes": [(cause.id, text(cause.description)) for cause in (run.memory.causes if run.memory else ())],
            "fates": fates_in([run]),
            "rounds": list(map(of_round, run.rounds)),
        }
        for run in runs
    ]
    # Without "<", no text can end the script element or open a comment in it.
    return Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
