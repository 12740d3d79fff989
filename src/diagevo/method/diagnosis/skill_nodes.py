"""Steps 3 and 4 of the diagnosis: a new cause gets a skill node, and similar nodes merge."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from diagevo.method.diagnosis import prompts as schemas
from diagevo.method.diagnosis.diagnostician import Diagnostician, Request
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.protocols import Embedder


def wording(phrase: str) -> str:
    return phrase.casefold().rstrip(".")


@dataclass
class SkillNodes:
    draft: MemoryDraft
    diagnostician: Diagnostician
    embedder: Embedder
    top_nodes: int
    theta_merge: float
    merges: int = 0
    _relabelled: list[str] = field(default_factory=list)  # only a new label makes a pair that was not asked about

    def place(self, descriptions: Sequence[str]) -> list[str | None]:
        """A node for each, made if need be. None where the reply is unusable."""
        cosines = self.embedder.cosines(descriptions, list(self.draft.descriptions.values()))
        requests = [self._placement(text, row) for text, row in zip(descriptions, cosines, strict=True)]
        return [
            (reply.content["node"] or self._labelled(reply.content["skill"])) if reply.content else None
            for reply in self.diagnostician.ask("place", requests)
        ]

    def _placement(self, description: str, cosines: Sequence[float]) -> Request:
        closest_member: dict[str, str] = {}
        for _, cause_id in sorted(zip(cosines, self.draft.descriptions, strict=True), key=lambda pair: -pair[0]):
            closest_member.setdefault(self.draft.node_of[cause_id], cause_id)
        shown = list(closest_member)[: self.top_nodes]
        nodes = "\n".join(f"{node_id}: {self._text(node_id, closest_member[node_id])}" for node_id in shown)
        return schemas.place_schema(shown), {"cause": description, "nodes": nodes or "none"}

    def _labelled(self, label: str) -> str:
        if known := next(
            (node.id for node in self.draft.nodes.values() if wording(node.label) == wording(label)), None
        ):
            return known
        self._relabelled.append(self.draft.add_node(label))
        return self._relabelled[-1]

    def merge_similar(self) -> None:
        """The most similar pair that the diagnostician accepts goes first. A merged node is then compared anew."""
        while self._relabelled:
            pairs, self._relabelled = self._similar_pairs(), []
            asked = [pair for pair in pairs if not self._is_same_label(pair)]
            replies = self.diagnostician.ask("merge", [self._merge_request(pair) for pair in asked])
            labels = {
                pair: (reply.content or {}).get("merged_label") for pair, reply in zip(asked, replies, strict=True)
            }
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

    def _merge_request(self, pair: tuple[str, str]) -> Request:
        first, second = (
            self._text(node_id, next(cause for cause, node in self.draft.node_of.items() if node == node_id))
            for node_id in pair
        )
        return schemas.merge_schema(), {"first": first, "second": second}

    def _text(self, node_id: str, cause_id: str) -> str:
        return f"{self.draft.nodes[node_id].label} (for example: {self.draft.descriptions[cause_id]})"
