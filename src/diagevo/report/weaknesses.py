"""The tables of measured causes, which the report leads with and `diagevo diagnose` prints."""

from typing import NamedTuple

from diagevo.base.console import counted
from diagevo.method.memory import Cause, Memory, weakest_first
from diagevo.store.records import DiagnosisRecord


class CauseTable(NamedTuple):
    summary: str
    columns: list[str]
    rows: list[tuple[Cause, list[str]]]


def with_interval(value: float, low: float, high: float, sign: str = "") -> str:
    unit = "points" if sign else "%"
    return f"{100 * value:{sign}.0f} {unit} ({100 * low:{sign}.0f} to {100 * high:{sign}.0f})"


def weakness_table(memory: Memory | None) -> CauseTable | None:
    """Return the causes that the memory's own round measured, the weakest first."""
    causes = weakest_first(memory.causes) if memory else []
    measured = [(each, each.measured) for each in causes if each.measured]
    if not measured:
        return None
    rows = []
    for cause, found in measured:
        rate = with_interval(found.failure_rate, found.low, found.high)
        others = "none" if found.other_failure_rate is None else f"{100 * found.other_failure_rate:.0f} %"
        rows.append((cause, [f"{found.questions:,}", rate, others, "yes" if found.confirmed else "no"]))
    by_votes = any(found.by_votes for _, found in measured)
    missing = "miss the majority" if by_votes else "fail"
    summary = (
        f"Confirmed: {sum(found.confirmed for _, found in measured):,} of {counted(len(causes), 'cause')}. The "
        f"responses to a confirmed cause's questions {missing} more often than others, and by more than chance "
        "explains. The intervals are of 95 %."
    )
    rate = "Disagreement" if by_votes else "Failure rate"
    return CauseTable(summary, ["Questions", rate, "On other questions", "Confirmed"], rows)


def comparison_table(memory: Memory | None, record: DiagnosisRecord | None) -> CauseTable | None:
    """Return two models' failure rates, beginning with the cause on which they differ most."""
    if not memory or not record or not (found := (record.stats or {}).get("comparison")):
        return None
    causes, (a, b), rows = {cause.id: cause for cause in memory.causes}, record.sources, []
    for each in sorted(found, key=lambda each: -abs(each["b_minus_a"]["value"])):
        rates = [f"{with_interval(**each[side])} of {each[f'questions_{side}']:,}" for side in "ab"]
        rows.append((causes[each["cause_id"]], [*rates, with_interval(**each["b_minus_a"], sign="+")]))
    summary = (
        f"The failure rates of {a} and {b} on each cause's questions. The 95 % intervals are not corrected for the "
        "number of causes."
    )
    return CauseTable(summary, [a, b, "Second minus first"], rows)
