"""The memory while a round is diagnosed, and the state changes that commit it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Literal

from diagevo.method import standing
from diagevo.method.memory import Cause, Evidence, Measurement, Memory, Node, RoundRecord, State
from diagevo.method.nearness import MOST_EXAMPLES, Profile, profile_of
from diagevo.method.records import exact
from diagevo.method.settings import Count, Settings, Share


class MemorySettings(Settings):
    enabled: bool = True
    """With false, nothing is diagnosed, and no diagnostician or embedder is needed."""
    rule: Literal["tested", "paper"] = "tested"
    """`tested` targets and promotes a cause by what its questions show, and `paper` believes each diagnosis."""
    nearness: Literal["auto", "embedder", "words"] = "auto"
    """What finds a cause's questions. `auto` is the embedder if you name one or the diagnosis needs one, or `words`."""
    state_changes: bool = True
    """With false, no cause ever becomes Mastered or Retired."""
    theta_up: Share = 0.7
    """A cause becomes Mastered when the mean p1 of the candidates that target it is at least this."""
    contested_above: Share | None = None
    """Neither train on nor promote a cause whose dissenting votes agree more than this. This departs from the paper."""
    examples_per_round: Count = 2
    """The number of failures that a cause keeps as evidence from each round."""

    @property
    def is_tested(self) -> bool:
        return self.rule == "tested"


def next_frequency(frequency: int, promoted: bool, failures: int) -> int:
    """Promotion comes first, then this round's failures. Frequency 0 is Mastered."""
    return (0 if promoted else frequency) + failures


class MemoryDraft:
    def __init__(self, previous: Memory, settings: MemorySettings) -> None:
        self.round = previous.round + 1
        self.nodes = {node.id: node for node in previous.nodes}
        self.descriptions = {cause.id: cause.description for cause in previous.causes}
        self.node_of = {cause.id: cause.node_id for cause in previous.causes}
        self._previous = previous
        self._settings = settings
        self._evidence: defaultdict[str, list[Evidence]] = defaultdict(list)

    def add_node(self, label: str) -> str:
        node_id = _unused_id("N", (used for node in self.nodes.values() for used in (node.id, *node.merged_ids)))
        self.nodes[node_id] = Node(id=node_id, label=label)
        return node_id

    def add_cause(self, description: str, node_id: str) -> str:
        cause_id = _unused_id("C", self.descriptions)
        self.descriptions[cause_id], self.node_of[cause_id] = description, node_id
        return cause_id

    def assign(self, cause_id: str, evidence: Evidence) -> None:
        self._evidence[cause_id].append(evidence)

    def merge(self, first_id: str, second_id: str, label: str) -> str:
        """Give the older node the other's causes and the new label, and return its id."""
        kept, gone = (node for node in self.nodes.values() if node.id in (first_id, second_id))
        self.nodes[kept.id] = Node(id=kept.id, label=label, merged_ids=(*kept.merged_ids, gone.id, *gone.merged_ids))
        del self.nodes[gone.id]
        self.node_of = {cause: kept.id if node == gone.id else node for cause, node in self.node_of.items()}
        return kept.id

    def profiles(self) -> dict[str, Profile]:
        """A cause has its earlier examples, and a third of this round's failed questions. The rest can test it."""
        earlier = {cause.id: profile_of(cause).examples for cause in self._previous.causes}
        found = {}
        for name, description in self.descriptions.items():
            failed = list(dict.fromkeys(each.question for each in self._evidence[name]))
            examples = dict.fromkeys([*earlier.get(name, ()), *failed[: min(len(failed) // 3, MOST_EXAMPLES) or 1]])
            found[name] = Profile(description, list(examples))
        return found

    def commit(self, p1_by_cause: Mapping[str, Sequence[Fraction]], measured: Mapping[str, Measurement]) -> Memory:
        """Apply the state changes, and return the next round's memory.

        `p1_by_cause` holds the p1 of every candidate that targeted a cause, kept or not.
        """
        known = {cause.id: cause for cause in self._previous.causes}
        causes = tuple(
            self._committed(name, known.get(name), p1_by_cause.get(name, ()), measured.get(name))
            for name in self.descriptions
        )
        return Memory(
            round=self.round,
            reference_frequency=self._previous.reference_frequency or sum(cause.frequency for cause in causes),
            nodes=tuple(self.nodes.values()),
            causes=causes,
        )

    def _committed(
        self, cause_id: str, before: Cause | None, p1s: Sequence[Fraction], measured: Measurement | None
    ) -> Cause:
        settings, evidence = self._settings, self._evidence[cause_id]
        accuracy = sum(p1s, Fraction(0)) / len(p1s) if p1s else None
        was_active = before is not None and before.state == "active"
        promoted = (
            was_active and settings.state_changes and accuracy is not None and accuracy >= exact(settings.theta_up)
        )
        failures, contested, retires, worth = len(evidence), False, False, 1.0
        if settings.is_tested:
            history = [*(record.measured for record in (before.history if before else ())), measured]
            contested = standing.has_been_contested(history, settings.contested_above)
            worth = standing.worth(history, contested)
            promoted = promoted and len(p1s) >= standing.FEWEST_TO_PROMOTE and not contested
            retires = settings.state_changes and not promoted and standing.should_retire(history)
            # A failure can be misdiagnosed, so it does not wake a cause whose own questions go as well as the others.
            if before and (promoted or not was_active) and standing.stands_out(measured) is False:
                failures = 0
        frequency = 0 if retires else next_frequency(before.frequency if before else 0, promoted, failures)
        state: State = "active"
        if before and not frequency:
            state = "mastered" if promoted else "retired" if was_active else before.state
        record = RoundRecord(
            round=self.round,
            state=state,
            frequency=frequency,
            failures=len(evidence),
            candidates=len(p1s),
            accuracy=None if accuracy is None else float(accuracy),
            promoted=promoted,
            measured=measured,
        )
        return Cause(
            id=cause_id,
            node_id=self.node_of[cause_id],
            description=self.descriptions[cause_id],
            state=state,
            frequency=frequency,
            evidence=(*(before.evidence if before else ()), *evidence[: settings.examples_per_round]),
            history=(*(before.history if before else ()), record),
            contested=contested,
            worth=worth,
        )


def _unused_id(prefix: str, used: Iterable[str]) -> str:
    taken = set(used)
    number = len(taken) + 1
    while f"{prefix}{number}" in taken:
        number += 1
    return f"{prefix}{number}"
