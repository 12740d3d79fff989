"""The known ways in which a self-play run goes bad. `docs/runs.md` lists the thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from diagevo.report.facts import Facts, Round
from diagevo.report.measures import bigram_diversity, commonest_label, mean_words, sample_size

_LONGER = 1.5  # times the first round's length
_LESS_DIVERSE = 0.75  # times the first round's diversity
_LEAST_DIVERSITY = 0.1
_MOST_REPEATS = 0.3
_MOST_FOR_ONE_LABEL = 0.3
_LEAST_KEPT = 0.1
_MOST_TRUNCATED = 0.2
_MOST_WITHOUT_SPREAD = 0.5
_MOST_UNUSABLE = 0.2
_FEWEST_TO_JUDGE = 5  # with fewer questions or repeats than this, a share is chance

_TOKEN_LIMITS = {
    "train_challenger": "challenger.max_completion_tokens or solver.max_completion_tokens",
    "generate": "challenger.max_completion_tokens",
    "vote": "solver.max_completion_tokens",
    "train_solver": "solver.max_completion_tokens",
    "diagnose": "diagnostician.max_completion_tokens",
}


@dataclass(frozen=True)
class Symptom:
    round: int | None  # None in a diagnosis that belongs to no run
    title: str
    text: str

    def __str__(self) -> str:
        return f"round {self.round}: " * (self.round is not None) + f"{self.title}. {self.text}"


_Found = Iterator[tuple[str, str]]


def symptoms(facts: Facts) -> list[Symptom]:
    if facts.diagnosis and (stats := facts.diagnosis.stats):
        return [Symptom(None, *found) for found in (*_truncation({"diagnose": stats}), *_unusable(stats))]
    return [
        Symptom(each.number, *found)
        for position, each in enumerate(facts.rounds)
        for found in (
            *_drift(facts.rounds[: position + 1]),
            *_one_label(each),
            *_few_survivors(each),
            *_truncation({stage: record.stats for stage, record in each.records.items()}),
            *_no_spread(each),
            *_unusable(each.stats("diagnose")),
        )
    ]


def _drift(so_far: Sequence[Round]) -> _Found:
    """Compare the latest round's questions with those of the first round that has enough of them."""
    latest, measurable = so_far[-1], [each for each in so_far if len(each.questions) >= _FEWEST_TO_JUDGE]
    if not measurable or measurable[-1] is not latest:
        return
    first = measurable[0]
    words_before, words = (mean_words(each.questions) or 0 for each in (first, latest))
    if words >= _LONGER * words_before:
        yield (
            "Questions are growing longer",
            f"They average {words:.0f} words, up from {words_before:.0f} in round {first.number}. Padding can confuse "
            "the solver without asking more of it. Read some, and lower challenger.max_completion_tokens.",
        )
    before, now = (bigram_diversity(each.questions, sample_size([first, latest])) for each in (first, latest))
    repeats = sum(row["reason"] in ("duplicate", "copied_example") for row in latest.candidates)
    signs = []
    if before and now and now <= _LESS_DIVERSE * before:
        signs.append(f"2-gram diversity fell to {now:.2f}, from {before:.2f} in round {first.number}.")
    elif now and now < _LEAST_DIVERSITY:
        signs.append(f"2-gram diversity is only {now:.2f}.")
    if repeats >= max(_FEWEST_TO_JUDGE, _MOST_REPEATS * len(latest.questions)):
        signs.append(f"{repeats:,} of {len(latest.questions):,} questions repeat another or a format example.")
    if signs:
        advice = "Raise challenger.repetition_weight or challenger.temperature, or lower challenger.learning_rate."
        yield "Diversity is collapsing", " ".join([*signs, advice])


def _one_label(each: Round) -> _Found:
    if labels := [row["pseudo_label"] for row in each.candidates if row["reason"] == "kept" and row["pseudo_label"]]:
        label, count = commonest_label(labels)
        if count >= max(_FEWEST_TO_JUDGE, _MOST_FOR_ONE_LABEL * len(labels)):
            yield (
                "One answer dominates the labels",
                f"{count:,} of {len(labels):,} pseudo-labels are {label[:80]!r}, so the solver is rewarded for "
                "guessing it. Read those questions, and check the labels with `diagevo audit`.",
            )


def _few_survivors(each: Round) -> _Found:
    if not (vote := each.stats("vote")):
        return
    dropped = {reason: count for reason, count in vote["dropped"].items() if reason != "surplus" and count}
    judged, wanted = vote["kept"] + sum(dropped.values()), each.records["vote"].settings["curriculum.min_questions"]
    if dropped and (vote["kept"] < _LEAST_KEPT * judged or vote["kept"] < wanted):
        reason = max(dropped, key=dropped.__getitem__)
        yield (
            "Few candidates survive",
            f"{vote['kept']:,} of {judged:,} were kept; the commonest reason to drop one was {reason} "
            f"({dropped[reason]:,}). Mend that, or raise curriculum.max_candidates.",
        )


def _truncation(stages: Mapping[str, Mapping[str, Any]]) -> _Found:
    shares = {
        stage: usage["truncated"] / usage["completions"]
        for stage, stats in stages.items()
        if (usage := stats.get("usage")) and usage["completions"]
    }
    if cut := [stage for stage, share in shares.items() if share >= _MOST_TRUNCATED]:
        limits = dict.fromkeys(key for stage in cut for key in _TOKEN_LIMITS[stage].split(" or "))
        yield (
            "Responses are truncated",
            f"The token limit cut off {', '.join(f'{shares[stage]:.0%} in {stage}' for stage in cut)}. "
            f"What is cut off counts as failed. Raise {' or '.join(limits)}.",
        )


def _no_spread(each: Round) -> _Found:
    advice = {
        "challenger": "Its questions may be malformed, or all too easy or too hard. Check its format examples",
        "solver": "Its questions may have become too easy or too hard for it. Narrow the filter's window",
    }
    for role, remedy in advice.items():
        updates = each.stats(f"train_{role}").get("updates")
        if updates and (share := fmean(update["no_spread_ratio"] for update in updates)) >= _MOST_WITHOUT_SPREAD:
            yield (
                "Groups have no reward spread",
                f"In {share:.0%} of the {role}'s groups every completion got the same reward, which teaches nothing. "
                f"{remedy}, or raise {role}.completions_per_prompt.",
            )


def _unusable(stats: Mapping[str, Any]) -> _Found:
    unusable = stats.get("outcomes", {}).get("unusable", 0)
    if unusable and unusable >= _MOST_UNUSABLE * stats["diagnosed"]:
        yield (
            "Diagnoses are unusable",
            f"{unusable:,} of {stats['diagnosed']:,} failures got no usable reply, so the memory misses them. Raise "
            "diagnostician.max_completion_tokens, or choose a diagnostician with a longer context or more skill.",
        )
