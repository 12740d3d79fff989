"""A new filter: drop the questions that a solver can get right without solving them.

    diagevo run smoke --output-dir runs/new-filter --set filter.rule=examples/new_filter.py:not_guessable

The reasons that it returns appear in the round's summary, in `candidates.parquet` and in the report.
"""

import re

import diagevo

GUESSABLE = {"yes", "no", "true", "false", "0", "1"}


def not_guessable(question: str, tally: diagevo.Tally) -> str | None:
    """Return the reason to drop the question, or None to keep it."""
    # The built-in filter goes by the recipe's p_low, p_high and tau.
    if reason := diagevo.confidence_filter(question, tally):
        return reason
    if tally.label.lower() in GUESSABLE:
        return "guessable"
    if tally.label in re.findall(r"\d+(?:\.\d+)?", question):
        return "answer_in_question"
    return None
