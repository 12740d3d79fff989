"""The memory after a round: skill nodes that hold error causes. It is immutable; a `MemoryDraft` makes the next."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from diagevo.base.files import write_json
from diagevo.method.settings import Share

State = Literal["active", "mastered", "retired"]
Frequency = Annotated[int, Field(ge=0, le=10**15)]  # it becomes a float
_Some = Annotated[Frequency, Field(ge=1)]


def _stored_unless(default: object) -> Any:
    return Field(default, exclude_if=lambda value: value == default)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Evidence(_Frozen):
    """One failure that was assigned to a cause."""

    round: int
    question_id: str
    question: str
    pseudo_label: str
    agreeing_response: str
    failed_response: str
    divergence: str


class Measurement(_Frozen):
    """How the solver did on a cause's questions in one round, beside the other questions."""

    questions: _Some
    failure_rate: Share
    low: Share  # of its 95 % interval
    high: Share
    other_failure_rate: Share | None
    confirmed: bool  # it fails more than the others, on questions that did not suggest the cause
    candidates: _Some  # its questions, with the malformed and repeated ones
    useful: Frequency  # how many of those the solver can learn from
    other_useful_share: Share | None
    by_votes: bool  # a failure is only a disagreement with the majority
    dissenting_pairs: Frequency  # of votes that miss such a label
    agreeing_pairs: Frequency  # of those


class RoundRecord(_Frozen):
    """A cause at the commit of one round."""

    round: int
    state: State
    frequency: int
    failures: int  # D
    candidates: int  # how many of those that target the cause have a p1
    accuracy: float | None  # acc(e), their mean p1
    promoted: bool  # met theta_up, even if a failure then made it Active again
    measured: Measurement | None = _stored_unless(None)


class Cause(_Frozen):
    id: str
    node_id: str
    description: str
    state: State
    frequency: Frequency
    evidence: tuple[Evidence, ...] = ()
    history: tuple[RoundRecord, ...] = ()
    contested: bool = _stored_unless(False)  # its majority may hold a misconception
    worth: Annotated[float, Field(gt=0, le=1e15)] = _stored_unless(1.0)  # of its questions; a free one is worth 1

    @property
    def measured(self) -> Measurement | None:
        """What the memory's own round has measured."""
        return self.history[-1].measured if self.history else None

    @model_validator(mode="after")
    def _frequency_fits_state(self) -> Self:
        if (self.state == "active") != (self.frequency > 0):
            raise ValueError(f"cause {self.id} is {self.state} with frequency {self.frequency}")
        return self


def weakest_first(causes: Iterable[Cause]) -> list[Cause]:
    """Put the confirmed causes first, and then go by the failure rate that the interval vouches for."""
    return sorted(
        causes, key=lambda each: (each.measured.confirmed, each.measured.low) if each.measured else (), reverse=True
    )


class Node(_Frozen):
    id: str
    label: str
    merged_ids: tuple[str, ...] = ()  # nodes that this one absorbed; an id is never used again


class Memory(_Frozen):
    """Skill `nodes` and error `causes` as they stand after `round`."""

    round: int = 0
    reference_frequency: Frequency = 0  # the first non-zero F_t; 0 until there is one
    nodes: tuple[Node, ...] = ()
    causes: tuple[Cause, ...] = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        node_ids = {node.id for node in self.nodes}
        if len(node_ids) < len(self.nodes) or len({cause.id for cause in self.causes}) < len(self.causes):
            raise ValueError("an id is used twice")
        for cause in self.causes:
            if cause.node_id not in node_ids:
                raise ValueError(f"cause {cause.id} belongs to {cause.node_id}, which is not a node")
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the memory as JSON. `load_memory` and the recipe key `start.memory` open the file."""
        write_json(Path(path).expanduser(), self.model_dump(mode="json"))
