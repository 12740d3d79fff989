"""Joins the memory with the rounds: for each cause, what targeted it and what came of that."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from diagevo.method.memory import Cause, RoundRecord
from diagevo.report.facts import Facts

_QUESTIONS_SHOWN = 12  # for each cause and round; a large run has hundreds


@dataclass
class Step:
    """One round of a cause. It has no `record` until the round's diagnosis is done."""

    round: int
    record: RoundRecord | None = None
    targeted: list[dict[str, Any]] = field(default_factory=list)
    trained_on: int = 0

    @property
    def shown(self) -> list[dict[str, Any]]:
        return sorted(self.targeted, key=lambda row: (row["reason"] != "kept", row["p1"] is None))[:_QUESTIONS_SHOWN]


@dataclass
class Story:
    cause: Cause
    skill: str
    steps: list[Step]

    @property
    def failures(self) -> int:
        return sum(record.failures for record in self.cause.history)

    @property
    def targeted(self) -> int:
        return sum(len(step.targeted) for step in self.steps)

    @property
    def trained_on(self) -> int:
        return sum(step.trained_on for step in self.steps)

    @property
    def accuracies(self) -> list[tuple[int, float]]:
        return [(record.round, record.accuracy) for record in self.cause.history if record.accuracy is not None]

    @property
    def has_relapsed(self) -> bool:
        """Whether the cause met theta_up once, and has had failures since."""
        return self.cause.state == "active" and any(record.promoted for record in self.cause.history)


@dataclass
class Skill:
    id: str
    label: str
    stories: list[Story]

    @property
    def frequency(self) -> int:
        return sum(story.cause.frequency for story in self.stories)

    @property
    def mastered(self) -> int:
        return sum(story.cause.state == "mastered" for story in self.stories)


def skills_of(facts: Facts) -> list[Skill]:
    """Return the skill nodes and their causes, the most frequent first."""
    if facts.memory is None:
        return []
    steps: defaultdict[str, dict[int, Step]] = defaultdict(dict)
    for cause in facts.memory.causes:
        steps[cause.id] = {record.round: Step(record.round, record) for record in cause.history}
    for each in facts.rounds:
        for row in each.candidates:
            for cause_id in row["cause_ids"] if row["question"] else ():
                step = steps[cause_id].setdefault(each.number, Step(each.number))
                step.targeted.append(row)
                step.trained_on += row["id"] in each.attempts
    skills = {node.id: Skill(node.id, node.label, []) for node in facts.memory.nodes}
    for cause in sorted(facts.memory.causes, key=lambda cause: -cause.frequency):
        skill = skills[cause.node_id]
        skill.stories.append(Story(cause, skill.label, sorted(steps[cause.id].values(), key=lambda step: step.round)))
    return sorted(skills.values(), key=lambda skill: -skill.frequency)
