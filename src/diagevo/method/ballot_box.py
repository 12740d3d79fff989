"""Sends the ballots' requests to the solver, and hands each ballot back as soon as its own responses are in."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from diagevo.method.pool import Ballot, Request, Solve
from diagevo.method.problem import Problem
from diagevo.method.protocols import Completion, Task
from diagevo.method.streaming import BACKLOG

# Sends requests, and returns the responses that have come back since the last call.
Send = Callable[[list[Request]], dict[Request, Completion]]


@dataclass(frozen=True)
class Streaming:
    slots: float
    open: Callable[[], AbstractContextManager[Send]]
    sends_ahead: bool = True  # whether an empty slot costs as much as a response that turns out not to be needed

    @classmethod
    def at_once(cls, solve: Solve) -> "Streaming":
        return cls(math.inf, lambda: nullcontext(lambda wanted: dict(zip(wanted, solve(wanted), strict=True))), False)


class BallotBox:
    def __init__(self, send: Send, slots: float, task: Task) -> None:
        self._send, self.slots, self._task = send, slots, task
        self._under_way: dict[Problem, tuple[Ballot, list[Request]]] = {}
        self._unsent: list[Request] = []
        self._arrived: dict[Request, Completion] = {}
        self._awaited = 0

    def __contains__(self, ballot: Ballot) -> bool:
        return ballot.problem in self._under_way

    @property
    def is_empty(self) -> bool:
        return not self._under_way

    @property
    def has_room(self) -> bool:
        return self._awaited < BACKLOG * self.slots

    def request(self, ballot: Ballot, size: int) -> None:
        """Bring the ballot up to that many responses."""
        requests = [(ballot.problem, number) for number in range(len(ballot.responses), size)]
        self._under_way[ballot.problem] = ballot, requests
        self._unsent += requests
        self._awaited += len(requests)

    def receive(self) -> list[Ballot]:
        """Wait for responses, and return the ballots that have all that was requested."""
        unsent, self._unsent = self._unsent, []
        arrived, complete = self._send(unsent), []
        self._arrived |= arrived
        self._awaited -= len(arrived)
        for problem in dict.fromkeys(problem for problem, _ in arrived):
            ballot, requests = self._under_way[problem]
            if all(request in self._arrived for request in requests):
                ballot.add(map(self._arrived.pop, requests), self._task)
                complete.append(self._under_way.pop(problem)[0])
        return complete


@contextmanager
def open_box(streaming: Streaming, task: Task) -> Iterator[BallotBox]:
    with streaming.open() as send:
        yield (box := BallotBox(send, streaming.slots, task))
        while not box.is_empty:  # what was sent ahead and is not needed still counts as sampled
            box.receive()
