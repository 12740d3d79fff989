"""The memory after a round: skill nodes that hold error causes. It is immutable; a `MemoryDraft` makes the next."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from diagevo.base.files import write_json

State = Literal["active", "mastered"]
Frequency = Annotated[int, Field(ge=0, le=10**15)]  # it becomes a float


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


class RoundRecord(_Frozen):
    """A cause at the commit of one round."""

    round: int
    state: State
    frequency: int
    failures: int  # D
    candidates: int  # how many of those that target the cause have a p1
    accuracy: float | None  # acc(e), their mean p1
    promoted: bool  # met theta_up, even if a failure then made it Active again


class Cause(_Frozen):
    id: str
    node_id: str
    description: str
    state: State
    frequency: Frequency
    evidence: tuple[Evidence, ...] = ()
    history: tuple[RoundRecord, ...] = ()

    @model_validator(mode="after")
    def _frequency_fits_state(self) -> Self:
        if (self.state == "mastered") != (self.frequency == 0):
            raise ValueError(f"cause {self.id} is {self.state} with frequency {self.frequency}")
        return self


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
