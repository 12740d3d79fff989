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


def round_facts(stages: Mapping[str, Any]) -> dict[str, str]:
    """A run on a given curriculum has only the counts of its `fetch` and its solver's training."""
    facts, vote = {}, stages.get("vote") or stages.get("fetch", {})
    if "vote" in stages:
        facts["epsilon"] = f"{stages['generate']['epsilon']:.2f}"
        by_mode = _counts(vote["candidates_by_mode"])
        facts["candidates"] = f"{vote['candidates']:,} ({by_mode}); top-up {vote['topped_up']:,}"
        facts["kept"] = f"{vote['kept']:,} ({_counts(vote['kept_by_mode'])})"
    if "dropped" in vote:
        facts["dropped"] = _counts(vote["dropped"])
    if held_out := vote.get("held_out"):
        facts["held out"] = f"{held_out['problems']:,} problems, on which every round is scored"
    if texts := vote.get("texts"):
        facts["texts"] = _counts(texts)
    if count := vote.get("test_variants"):
        facts["like a test"] = f"{count:,} kept with the wording of a test question, and other numbers"
    if labels := vote.get("given_labels"):
        facts["labels"] = f"{labels['right']:,} of {labels['measured']:,} kept given questions have their file's answer"
    if teacher := vote.get("teacher"):
        usage = teacher["usage"]
        facts["teacher"] = (
            f"labelled {teacher['labelled']:,} of {teacher['asked']:,}; {teacher['stored_replies']:,} replies were "
            f"reused, and the new ones took {usage['prompt_tokens']:,} prompt and {usage['completion_tokens']:,} "
            "completion tokens"
        )
    calling = {name: stats["usage"] for name, stats in stages.items() if stats.get("usage", {}).get("tool_calls")}
    if calling or stages["train_solver"].get("tools"):
        parts = (f"{each['tool_calls']:,} in {name} ({each['tool_errors']:,} failed)" for name, each in calling.items())
        facts["tool calls"] = ", ".join(parts) or "none"
    if "train_challenger" in stages:
        facts["challenger"] = _training(stages["train_challenger"])
    if imitated := stages["train_solver"].get("supervised"):
        first, last = (imitated["updates"][place]["loss"] for place in (0, -1))
        steps = f"problems {imitated['problems']:,}, steps {imitated['optimizer_steps']:,}"
        facts["supervised"] = (
            f"{steps}, loss " + f"from {first:.2f} to " * (len(imitated["updates"]) > 1) + f"{last:.2f}"
        )
    if stages["train_solver"]["updates"] or not imitated:
        facts["solver"] = _training(stages["train_solver"])
    if diagnose := stages.get("diagnose"):
        outcomes, causes = _counts(diagnose["outcomes"]), diagnose["causes"]
        facts["failures"] = f"{diagnose['failures']:,}; diagnosed {diagnose['diagnosed']:,} ({outcomes})"
        retired = f", retired {causes['retired']}" if causes.get("retired") else ""
        facts["causes"] = (
            f"active {causes['active']}, mastered {causes['mastered']}{retired}; skill nodes {diagnose['nodes']}"
        )
    return facts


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
