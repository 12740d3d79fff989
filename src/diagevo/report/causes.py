"""Joins the memory with the rounds: for each cause, what targeted it and what came of that."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from diagevo.method.memory import Cause, RoundRecord
from diagevo.report.facts import Facts


@dataclass
class Step:
    """One round of a cause. It has no `record` until the round's diagnosis is done."""

    round: int
    record: RoundRecord | None = None
    targeted: list[dict[str, Any]] = field(default_factory=list)  # malformed ones too

    @property
    def voted(self) -> int:
        return self.record.candidates if self.record else sum(row["p1"] is not None for row in self.targeted)

    @property
    def trained_on(self) -> int:
        return sum(bool(row["training"]) for row in self.targeted)

    @property
    def success(self) -> float | None:
        """The share of the responses in training that got a positive reward."""
        marks = [attempt["reward"] > 0 for row in self.targeted for attempt in row["training"]]
        return sum(marks) / len(marks) if marks else None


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
    def is_by_votes(self) -> bool:
        """Whether its shares are agreement and not accuracy. Without a measurement, that is the safer word."""
        measured = [record.measured for record in self.cause.history if record.measured]
        return not measured or any(each.by_votes for each in measured)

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
        for row in each.rows:
            for cause_id in row["cause_ids"]:
                steps[cause_id].setdefault(each.number, Step(each.number)).targeted.append(row)
    skills = {node.id: Skill(node.id, node.label, []) for node in facts.memory.nodes}
    for cause in sorted(facts.memory.causes, key=lambda cause: -cause.frequency):
        skill = skills[cause.node_id]
        skill.stories.append(Story(cause, skill.label, sorted(steps[cause.id].values(), key=lambda step: step.round)))
    return sorted(skills.values(), key=lambda skill: -skill.frequency)
