"""Steps 3 and 4 of the diagnosis: a new cause gets a skill node, and similar nodes merge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.diagnosis.steps import Placement, Skill, Steps, Unusable
from diagevo.method.protocols import Embedder


def wording(phrase: str) -> str:
    """Return what two phrases share if they differ only in case or a full stop."""
    return phrase.casefold().rstrip(".")


@dataclass
class SkillNodes:
    draft: MemoryDraft
    steps: Steps
    embedder: Embedder
    top_nodes: int
    theta_merge: float
    is_copy: Callable[[str], bool]  # of an example in the prompts
    merges: int = 0
    _relabelled: list[str] = field(default_factory=list)  # only a new label makes a pair that was not asked about

    def place(self, descriptions: Sequence[str]) -> list[str | None]:
        """Return a node for each description, which is made if need be. It is None where the reply is unusable."""
        cosines = self.embedder.cosines(descriptions, list(self.draft.descriptions.values()))
        placements = [Placement(text, self._nearest(row)) for text, row in zip(descriptions, cosines, strict=True)]
        return [
            None if isinstance(choice, Unusable) else self.node_of(text if self.is_copy(choice) else choice)
            for text, choice in zip(descriptions, self.steps.place(placements), strict=True)
        ]

    def _nearest(self, cosines: Sequence[float]) -> dict[str, Skill]:
        """Score each node by its most similar cause, and return the top K."""
        closest_member: dict[str, str] = {}
        for _, cause_id in sorted(zip(cosines, self.draft.descriptions, strict=True), key=lambda pair: -pair[0]):
            closest_member.setdefault(self.draft.node_of[cause_id], cause_id)
        return {
            self.draft.node_of[cause]: self._skill(cause) for cause in list(closest_member.values())[: self.top_nodes]
        }

    def node_of(self, id_or_label: str) -> str:
        for node in self.draft.nodes.values():
            if id_or_label in (node.id, *node.merged_ids) or wording(id_or_label) == wording(node.label):
                return node.id
        self._relabelled.append(self.draft.add_node(id_or_label))
        return self._relabelled[-1]

    def merge_similar(self) -> None:
        """Merge the pairs that the diagnostician accepts, the most similar first. A merged node is compared anew."""
        while self._relabelled:
            pairs, self._relabelled = self._similar_pairs(), []
            asked = [pair for pair in pairs if not self._is_same_label(pair)]
            shown = [(self._skill(self._first_cause(a)), self._skill(self._first_cause(b))) for a, b in asked]
            replies = zip(asked, self.steps.merge(shown), strict=True)
            labels = {pair: None if label and self.is_copy(label) else label for pair, label in replies}
            changed: set[str] = set()
            for pair in pairs:
                if changed.isdisjoint(pair) and (label := labels.get(pair, self.draft.nodes[pair[0]].label)):
                    self._relabelled.append(self.draft.merge(*pair, label))
                    self.merges += 1
                    changed.update(pair)

    def _similar_pairs(self) -> list[tuple[str, str]]:
        labels = {node.id: node.label for node in self.draft.nodes.values()}
        cosines = self.embedder.cosines([labels[node_id] for node_id in self._relabelled], list(labels.values()))
        pairs: dict[tuple[str, str], float] = {}
        for node_id, row in zip(self._relabelled, cosines, strict=True):
            for other, cosine in zip(labels, row, strict=True):
                is_new_pair = other != node_id and (node_id, other) not in pairs
                if is_new_pair and (cosine > self.theta_merge or self._is_same_label((other, node_id))):
                    pairs[other, node_id] = cosine
        return sorted(pairs, key=lambda pair: -pairs[pair])

    def _is_same_label(self, pair: tuple[str, str]) -> bool:
        return len({wording(self.draft.nodes[node_id].label) for node_id in pair}) == 1

    def _first_cause(self, node_id: str) -> str:
        return next(cause for cause, node in self.draft.node_of.items() if node == node_id)

    def _skill(self, cause_id: str) -> Skill:
        return Skill(self.draft.nodes[self.draft.node_of[cause_id]].label, self.draft.descriptions[cause_id])
