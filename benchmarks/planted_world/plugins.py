"""Plug-ins that know the world's truth. They use only diagevo's public interface."""

import random
from collections.abc import Sequence
from typing import Any

import diagevo
from planted_world.skills import FAMILY_OF, SKILLS, WEAK, parse


def gold_label(question: str, tally: diagevo.Tally) -> str | None:
    parsed = parse(question)
    return parsed.answer if parsed else None


def true_weaknesses(memory: diagevo.Memory, rng: random.Random) -> list[str]:
    """Target a planted weakness as often as the paper's schedule begins to target a cause."""
    return [] if rng.random() < 1 / 3 else [rng.choice([c.id for c in memory.causes if c.description in WEAK])]


def only_weaknesses(memory: diagevo.Memory, rng: random.Random) -> list[str]:
    return [rng.choice([cause.id for cause in memory.causes if cause.description in WEAK])]


class Diagnostician:
    """A cause is a skill, and a skill node is its family. It does not know which response is right."""

    wrong_share = 0.0

    def _reply(self, right: Any, wrong: Sequence[Any], *asked: object) -> Any:
        rng = random.Random(repr(asked))
        others = [each for each in wrong if each != right]
        return rng.choice(others) if others and rng.random() < self.wrong_share else right

    def extract(self, failures: Sequence[Any]) -> list[str | None]:
        return [self._reply(_skill_at_fault(each), SKILLS, place, each.question) for place, each in enumerate(failures)]

    def deduplicate(self, comparisons: Sequence[Any]) -> list[str | None]:
        """Equal descriptions are joined without asking, and two skills are never the same."""
        return [self._reply(None, list(similar), description, similar) for description, similar in comparisons]

    def place(self, placements: Sequence[Any]) -> list[str]:
        chosen = []
        for description, nodes in placements:
            family = self._reply(FAMILY_OF[description], sorted(set(FAMILY_OF.values())), description, nodes)
            chosen.append(next((name for name, node in nodes.items() if node.label == family), family))
        return chosen

    def merge(self, pairs: Sequence[Any]) -> list[str | None]:
        return [self._reply(a.label if a.label == b.label else None, [None, a.label], a, b) for a, b in pairs]


class Wrong25(Diagnostician):
    wrong_share = 0.25


class Wrong50(Diagnostician):
    wrong_share = 0.5


class RandomCauses(Diagnostician):
    def extract(self, failures: Sequence[Any]) -> list[str | None]:
        return [random.Random(repr((place, each.question))).choice(SKILLS) for place, each in enumerate(failures)]


def _skill_at_fault(failure: Any) -> str | None:
    """Return the first skill whose digit differs from the label's. A response out of format is a slip."""
    question, answer = parse(failure.question), (diagevo.extract_answer(failure.failed_response) or "").split()
    if question is None or len(answer) != len(question.skills):
        return None
    digits = zip(question.skills, answer, failure.pseudo_label.split(), strict=False)
    return next((skill for skill, given, label in digits if given != label), None)
