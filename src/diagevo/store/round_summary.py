"""The text that is printed after a round."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from diagevo.base.console import duration, table


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count) or "none"


def _training(stats: Mapping[str, Any]) -> str:
    if not stats["updates"]:
        return "not trained"
    reward, flat = (fmean(update[name] for update in stats["updates"]) for name in ("reward", "no_spread_ratio"))
    return (
        f"updates {len(stats['updates'])}, prompts {stats['prompts']:,}, mean reward {reward:.2f}, "
        f"groups with no reward spread {flat:.0%}"
    )


def _given_labels(vote: Mapping[str, Any]) -> dict[str, str]:
    if not (labels := vote.get("given_labels")):
        return {}
    return {"labels": f"{labels['right']:,} of {labels['measured']:,} kept given questions have their file's answer"}


def _test_variants(stats: Mapping[str, Any]) -> dict[str, str]:
    if not (count := stats.get("test_variants")):
        return {}
    return {"like a test": f"{count:,} kept with the wording of a test question, and other numbers"}


def round_facts(stages: Mapping[str, Any]) -> dict[str, str]:
    if "vote" not in stages:  # a run on a released curriculum
        fetched = stages.get("fetch", {})
        dropped = {"dropped": _counts(fetched["dropped"])} if "dropped" in fetched else {}
        return {**dropped, **_test_variants(fetched), "solver": _training(stages["train_solver"])}
    vote, diagnose = stages["vote"], stages["diagnose"]
    return {
        "epsilon": f"{stages['generate']['epsilon']:.2f}",
        "candidates": f"{vote['candidates']:,} ({_counts(vote['candidates_by_mode'])}); top-up {vote['topped_up']:,}",
        "kept": f"{vote['kept']:,} ({_counts(vote['kept_by_mode'])})",
        "dropped": _counts(vote["dropped"]),
        **_test_variants(vote),
        **_given_labels(vote),
        "challenger": _training(stages["train_challenger"]),
        "solver": _training(stages["train_solver"]),
        "failures": f"{diagnose['failures']:,}; diagnosed {diagnose['diagnosed']:,} ({_counts(diagnose['outcomes'])})",
        "causes": f"active {diagnose['causes']['active']}, mastered {diagnose['causes']['mastered']}; "
        f"skill nodes {diagnose['nodes']}",
    }


def round_summary(metrics: Mapping[str, Any], rounds: int) -> str:
    stages = metrics["stages"]
    columns = ("completions", "truncated", "prompt_tokens", "completion_tokens")
    costs = [(name, stats["seconds"], [stats["usage"][key] for key in columns]) for name, stats in stages.items()]
    totals = [sum(column) for column in zip(*(counts for _, _, counts in costs), strict=True)]
    costs.append(("total", sum(seconds for _, seconds, _ in costs), totals))
    header = ["stage", "time", *(key.replace("_", " ") for key in columns)]
    return "\n".join(
        [
            f"\nRound {metrics['round']} of {rounds}",
            *(f"  {name:<12}{text}" for name, text in round_facts(stages).items()),
            "",
            *table([header, *([name, duration(seconds), *counts] for name, seconds, counts in costs)]),
            *(f"  warning: {name}: {text}" for name, stats in stages.items() for text in stats["warnings"]),
            "",
        ]
    )
