"""The memory while a round is diagnosed, and the state changes that commit it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from diagevo.method.memory import Cause, Evidence, Memory, Node, RoundRecord
from diagevo.method.records import exact


def next_frequency(frequency: int, promoted: bool, failures: int) -> int:
    """Promotion comes first, then this round's failures. Frequency 0 is Mastered."""
    return (0 if promoted else frequency) + failures


class MemoryDraft:
    def __init__(self, previous: Memory, examples_per_round: int) -> None:
        self.round = previous.round + 1
        self.nodes = {node.id: node for node in previous.nodes}
        self.descriptions = {cause.id: cause.description for cause in previous.causes}
        self.node_of = {cause.id: cause.node_id for cause in previous.causes}
        self._previous = previous
        self._examples_per_round = examples_per_round
        self._failures: Counter[str] = Counter()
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
        self._failures[cause_id] += 1
        if len(self._evidence[cause_id]) < self._examples_per_round:
            self._evidence[cause_id].append(evidence)

    def merge(self, first_id: str, second_id: str, label: str) -> str:
        """Give the older node the other's causes and the new label, and return its id."""
        kept, gone = (node for node in self.nodes.values() if node.id in (first_id, second_id))
        self.nodes[kept.id] = Node(id=kept.id, label=label, merged_ids=(*kept.merged_ids, gone.id, *gone.merged_ids))
        del self.nodes[gone.id]
        self.node_of = {cause: kept.id if node == gone.id else node for cause, node in self.node_of.items()}
        return kept.id

    def commit(self, p1_by_cause: Mapping[str, Sequence[Fraction]], theta_up: float | None) -> Memory:
        """Apply the state changes, and return the next round's memory.

        `p1_by_cause` holds the p1 of every candidate that targeted a cause, kept or not.
        Without a `theta_up`, no cause is promoted.
        """
        known = {cause.id: cause for cause in self._previous.causes}
        causes = tuple(
            self._committed(cause_id, known.get(cause_id), p1_by_cause.get(cause_id, ()), theta_up)
            for cause_id in self.descriptions
        )
        return Memory(
            round=self.round,
            reference_frequency=self._previous.reference_frequency or sum(cause.frequency for cause in causes),
            nodes=tuple(self.nodes.values()),
            causes=causes,
        )

    def _committed(self, cause_id: str, before: Cause | None, p1s: Sequence[Fraction], theta_up: float | None) -> Cause:
        accuracy = sum(p1s, Fraction(0)) / len(p1s) if p1s else None
        passes = accuracy is not None and theta_up is not None and accuracy >= exact(theta_up)
        promoted = before is not None and before.state == "active" and passes
        frequency = next_frequency(before.frequency if before else 0, promoted, self._failures[cause_id])
        record = RoundRecord(
            round=self.round,
            state="active" if frequency else "mastered",
            frequency=frequency,
            failures=self._failures[cause_id],
            candidates=len(p1s),
            accuracy=None if accuracy is None else float(accuracy),
            promoted=promoted,
        )
        return Cause(
            id=cause_id,
            node_id=self.node_of[cause_id],
            description=self.descriptions[cause_id],
            state=record.state,
            frequency=frequency,
            evidence=(*(before.evidence if before else ()), *self._evidence[cause_id]),
            history=(*(before.history if before else ()), record),
        )


def _unused_id(prefix: str, used: Iterable[str]) -> str:
    taken = set(used)
    number = len(taken) + 1
    while f"{prefix}{number}" in taken:
        number += 1
    return f"{prefix}{number}"
