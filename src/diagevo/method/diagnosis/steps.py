"""The four questions that a diagnosis asks, each about a batch. The diagnostician answers them with a model."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, Protocol

from diagevo.method.records import Failure


class Unusable(Enum):
    """Stands for a reply that could not be read. It is counted, and nothing is made up in its place."""

    REPLY = "unusable"


class Finding(NamedTuple):
    cause: str | Unusable | None  # a known cause's id, a new description, or None for a slip
    divergence: str = ""  # where the failed response parts from the agreeing one
    reply: str = ""  # as the model wrote it


class Skill(NamedTuple):
    """A skill node, as a step is shown it."""

    label: str
    example: str  # the description of one of its causes


class Comparison(NamedTuple):
    description: str
    similar: dict[str, str]  # the descriptions of similar causes by id, the most similar first


class Placement(NamedTuple):
    description: str
    nodes: dict[str, Skill]  # the nearest nodes by id, the nearest first


class Steps(Protocol):
    def extract(self, failures: Sequence[Failure]) -> Sequence[Finding]:
        """Find the cause of each failure."""

    def deduplicate(self, comparisons: Sequence[Comparison]) -> Sequence[str | Unusable | None]:
        """Return for each description the id of the similar cause that it repeats, or None."""

    def place(self, placements: Sequence[Placement]) -> Sequence[str | Unusable]:
        """Return for each description the id of its node, or the label of a new node."""

    def merge(self, pairs: Sequence[tuple[Skill, Skill]]) -> Sequence[str | None]:
        """Return for each pair of nodes the label to merge them under, or None to keep them apart."""
