"""The arms, and how one is run up to the budget of tokens."""

import time
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from common import fast_settings

import diagevo
from diagevo.recipe.reading import load_recipe
from planted_world.measures import accuracies, greedy_accuracy, measure_round, round_tokens
from planted_world.skills import FAMILY_OF, MISCONCEPTION, WEAK

HERE = Path(__file__).parent
BUDGET = 60_000  # the tokens that a run's models write
# A real diagnostician would add 6 % to the tokens of `quarter`.
_OTHER_BUDGETS = {"long": 150_000, "long-contested": 150_000, "quarter": int(BUDGET / 4 / 1.06)}
_PLUGINS = "planted_world.plugins"
_TOLD, _PAPER = "start.memory={weaknesses}", "memory.rule=paper"
_CHECK = [_PAPER, _TOLD, f"targeting.rule={_PLUGINS}:only_weaknesses", f"labels.rule={_PLUGINS}:gold_label"]
ARMS = {
    "check-gold": _CHECK,
    "check-shuffled": [*_CHECK, "solver.shuffle_labels=true"],
    "diagevo": [],
    "paper": [_PAPER],
    "no-memory": ["memory.enabled=false"],
    "wrong-25": [f"diagnosis.steps={_PLUGINS}:Wrong25"],
    "wrong-50": [f"diagnosis.steps={_PLUGINS}:Wrong50"],
    "random-causes": [f"diagnosis.steps={_PLUGINS}:RandomCauses"],
    "true-weaknesses": [_PAPER, _TOLD, f"targeting.rule={_PLUGINS}:true_weaknesses"],
    "gold-labels": [_PAPER, f"labels.rule={_PLUGINS}:gold_label"],
    "r-zero": [
        *("memory.enabled=false", "challenger.reward=r_zero", "challenger.clip_high=0.3", "solver.clip_high=0.3"),
        *("challenger.completions_per_prompt=4", "challenger.prompts_per_update=8", "solver.completions_per_prompt=5"),
        *("voting.responses_per_question=9", "filter.p_low=0.3", "filter.p_high=0.8", "filter.tau=1.0"),
    ],
    "no-stitching": [_PAPER, "targeting.stitching=none"],
    "no-state-changes": [_PAPER, "memory.state_changes=false"],
    "quarter": fast_settings(load_recipe(HERE / "recipe.yaml", ["model.name=none"])),
    "long": [_PAPER],
    "long-contested": [_PAPER, "memory.contested_above=0.5"],
}


def _save_weaknesses(path: Path) -> None:
    nodes = {family: f"N{number}" for number, family in enumerate(dict.fromkeys(map(FAMILY_OF.get, WEAK)), 1)}
    causes = [
        {
            "id": f"C{number}",
            "node_id": nodes[FAMILY_OF[skill]],
            "description": skill,
            "state": "active",
            "frequency": 1,
        }
        for number, skill in enumerate(WEAK, 1)
    ]
    diagevo.Memory(nodes=[{"id": name, "label": family} for family, name in nodes.items()], causes=causes).save(path)


def run_arm(arm: str, seed: int, folder: Path, budget: int | None = None, more: tuple[str, ...] = ()) -> dict[str, Any]:
    """Run rounds until the budget is spent, and return the figures at exactly that many tokens."""
    run, weaknesses, started = folder / arm / f"seed-{seed}", folder / "weaknesses.json", time.monotonic()
    _save_weaknesses(weaknesses)
    budget = budget or _OTHER_BUDGETS.get(arm, BUDGET)
    settings = [f"model.name={HERE / 'model'}", f"seed={seed}", *(s.format(weaknesses=weaknesses) for s in ARMS[arm])]
    rounds: list[dict[str, Any]] = [{"tokens": 0, **accuracies(greedy_accuracy(HERE / "model"))}]
    while (spent := rounds[-1]["tokens"]) < budget:
        number = len(rounds)
        diagevo.run(HERE / "recipe.yaml", run, overrides=[*settings, *more, f"rounds={number}"])
        rounds.append({"tokens": spent + round_tokens(run, number), **measure_round(run, number)})
    trained = rounds[1:]
    mastered = [accuracy for each in trained for accuracy in each["mastered"].values()]
    active = trained[-1]["active"]
    return {
        "arm": arm,
        "seed": seed,
        **{key: round(at_tokens(rounds, key, budget), 4) for key in rounds[0] if key != "tokens"},
        "tokens": budget,
        "label_accuracy": _share(trained, "right_labels"),
        "weak_questions": _share(trained, "weak_questions"),
        "active_causes": len(active),
        "active_and_planted": sum(skill in WEAK for skill in active),
        "frequency_on_planted": sum(f for s, f in active.items() if s in WEAK) / sum(active.values())
        if active
        else None,
        "mastered_accuracy": fmean(mastered) if mastered else None,
        "misconception_mastered": any(each["mastered"].get(MISCONCEPTION, 1) < 0.5 for each in trained),
        "misconception_passed": any(each["promoted"].get(MISCONCEPTION, 1) < 0.5 for each in trained),
        "seconds": round(time.monotonic() - started),
        "rounds": rounds,
    }


def _share(rounds: list[dict[str, Any]], key: str) -> float:
    return round(sum(each[key] for each in rounds) / sum(each["questions"] for each in rounds), 4)


def at_tokens(rounds: list[dict[str, Any]], key: str, tokens: float) -> float:
    """Rounds end at different counts of tokens, so a figure is interpolated between the two that lie around it."""
    return float(np.interp(tokens, [each["tokens"] for each in rounds], [each[key] for each in rounds]))
