"""What a trial shows: its shares, the curriculum to expect, and the setting to change for each problem."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any

from diagevo.base.console import printable, table
from diagevo.commands.show import block, describe_votes, question_lines
from diagevo.method.glossary import FORMAT_FAULTS, fate
from diagevo.method.statistics import share
from diagevo.store.candidate_rows import fault_of
from diagevo.store.tables import candidate_row

if TYPE_CHECKING:
    from diagevo.commands.trial.sampling import Trial

_PROBLEM_SHARE = 0.1
_NORMAL_FATES, _NORMAL_SHARE = ("too_easy", "too_hard", "ambiguous"), 0.4  # dropping these is the filter's job
_QUESTIONS_SHOWN = 8
_COLUMNS = (
    "id",
    "question",
    "mode",
    "cause_ids",
    "document_id",
    "info",
    "reason",
    "duplicate_of",
    "pseudo_label",
    "p1",
    "p2",
)


def summarise(trial: "Trial") -> dict[str, Any]:
    """Return what `--json` prints."""
    count, fates = len(trial.candidates), Counter(each.reason for each in trial.candidates)
    kept = share([each.kept for each in trial.candidates])
    cut_off = {role: usage.truncated / usage.completions for role, usage in trial.usage.items() if usage.completions}
    pattern = trial.recipe.challenger.question_pattern
    rows = (row | {"format_fault": fault_of(row, pattern)} for row in map(candidate_row, trial.candidates))
    summary = {
        "prompts": trial.prompts,
        "candidates": [
            {k: row.get(k) for k in (*_COLUMNS, "votes", "response_count", "responses", "output", "format_fault")}
            | {"right": trial.marks.get(str(row["id"]), [])}
            for row in rows
        ],
        "diagnoses": trial.diagnoses,
        "fates": dict(fates.most_common()),
        "shares": {"malformed": fates["malformed"] / count, "cut_off": cut_off, "kept": kept.value},
        "curriculum": {
            "expected": _curriculum_size(trial, kept.value),
            "low": _curriculum_size(trial, kept.low),
            "high": _curriculum_size(trial, kept.high),
            "pool": min(trial.recipe.curriculum.candidates, trial.most_candidates),
            "full": trial.recipe.full_curriculum,
        },
    }
    return summary | {"problems": [*_problems(trial, summary), *trial.warnings]}


def _curriculum_size(trial: "Trial", rate: float) -> int:
    """Voting stops at a full curriculum, and a short one is topped up within the budget."""
    wanted, most = trial.recipe.curriculum, trial.most_candidates
    topped_up = max(rate * min(wanted.candidates, most), min(wanted.min_questions, rate * most))
    return round(min(topped_up, trial.recipe.full_curriculum))


def _problems(trial: "Trial", summary: dict[str, Any]) -> Iterator[str]:
    for role, part in summary["shares"]["cut_off"].items():
        if part >= _PROBLEM_SHARE:
            limit = f"{role}.max_completion_tokens, which is {getattr(trial.recipe, role).max_completion_tokens:,}"
            yield f"{part:.0%} of the {role}'s completions are cut off: raise {limit}."
    size = summary["curriculum"]
    is_short = size["expected"] < trial.recipe.curriculum.min_questions
    dropped = [
        (reason, count / len(trial.candidates)) for reason, count in summary["fates"].items() if reason != "kept"
    ]
    for place, (reason, part) in enumerate(dropped):
        if part >= (_NORMAL_SHARE if reason in _NORMAL_FATES else _PROBLEM_SHARE) or (is_short and place == 0):
            advice = _format_advice(trial, summary) if reason == "malformed" else f"{fate(reason).advice}."
            yield f"{part:.0%} of the candidates are dropped as {reason}: {advice}"
    more = "raise curriculum.{}" if trial.recipe.asks_challenger else "give more questions.data, or raise curriculum.{}"
    if is_short:
        yield (
            f"The curriculum would fall short of curriculum.min_questions, {trial.recipe.curriculum.min_questions:,}: "
            f"mend the drops, or {more.format('max_candidates')}."
        )
    elif not trial.recipe.solver.supervised and size["high"] < size["full"] / trial.recipe.solver.max_passes:
        yield f"The solver would take fewer updates than solver.max_updates: {more.format('candidates')}."


def _format_advice(trial: "Trial", summary: dict[str, Any]) -> str:
    faults = Counter(row["format_fault"] for row in summary["candidates"] if row["format_fault"])
    lines = [""]
    for name, count in faults.most_common():
        now = f", which is '{trial.recipe.challenger.question_pattern}'" * (name == "pattern")
        lines.append(f"{count} x {FORMAT_FAULTS[name].meaning} To mend that, {FORMAT_FAULTS[name].advice}{now}.")
    return "\n      ".join(lines)


def describe(summary: dict[str, Any]) -> str:
    parts = (_prompt_lines, _question_lines, _diagnosis_lines, _share_lines)
    return printable("\n".join(line for part in parts for line in part(summary)))


def _prompt_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield "\nPrompts, as the models get them"
    for name, text in summary["prompts"].items():
        yield from ["", *block(name.capitalize(), text)]


def _question_lines(summary: dict[str, Any]) -> Iterator[str]:
    rows = summary["candidates"]
    by_fate = (
        [row for row in rows if row["reason"] == reason] for reason in dict.fromkeys(["kept", *summary["fates"]])
    )
    shown = list(filter(None, chain(*zip_longest(*by_fate))))[:_QUESTIONS_SHOWN]
    yield f"\nQuestions: {len(shown)} of {len(rows):,}, from each fate in turn. --json has all, with every response."
    fates_with_a_response = set()
    for row in shown:
        yield f"\n  {row['mode']}, {row['reason']}"
        yield from question_lines(row)
        if row["votes"] is not None:
            yield f"  Votes: {describe_votes(row)}"
        if row["right"] and row["reason"] not in fates_with_a_response:
            fates_with_a_response.add(row["reason"])
            verdict = "counts as right" if row["right"][0] else "counts as wrong"
            yield from block(f"Its first response, which {verdict}", row["responses"][0])


def _diagnosis_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield "\nDiagnoses of votes that miss their label"
    for row in summary["diagnoses"]:
        yield from ["", *block("Question", row["question"]), *block("Agreeing response", row["agreeing_response"])]
        yield from block(
            "Failed response" + ", without an answer" * (row["failed_answer"] is None), row["failed_response"]
        )
        yield from block("Cause", row["cause"]) if row["cause"] else block(f"No cause ({row['outcome']})", row["reply"])
    if not summary["diagnoses"]:
        yield "  None. The memory is off, no vote missed a label, or no reply was usable."


def _share_lines(summary: dict[str, Any]) -> Iterator[str]:
    count, size, fates = (
        len(summary["candidates"]),
        summary["curriculum"],
        {"kept": 0, "malformed": 0} | summary["fates"],
    )
    yield f"\nShares of {count:,} candidates"
    lines = table([[reason, number, f"{number / count:.0%}"] for reason, number in fates.items()])
    yield from (f"{line}  {fate(reason).meaning}" for line, reason in zip(lines, fates, strict=True))
    cut_off = ", ".join(f"{role} {part:.0%}" for role, part in summary["shares"]["cut_off"].items())
    yield f"  Completions cut off at their token limit: {cut_off or 'none were sampled'}"
    yield (
        f"\nExpect a curriculum of about {size['expected']:,} questions (95 % interval {size['low']:,} to "
        f"{size['high']:,}) from a pool of {size['pool']:,} and its top-ups.\n"
        f"Voting stops at {size['full']:,} kept, which is by default what the solver trains on.\n"
        "These shares will move with any training of the challenger, and a larger pool has more duplicates."
    )
    yield "\nProblems" if summary["problems"] else "\nNo problem was found."
    yield from (f"  - {problem}" for problem in summary["problems"])
