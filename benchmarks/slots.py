"""How full an engine's slots are during a vote of the paper's size, on a simulated engine with long-tailed lengths.

make bench CASES=slots
"""

import heapq
import random
from collections import deque
from contextlib import nullcontext

from diagevo import Problem, Task
from diagevo.method.ballot_box import Streaming
from diagevo.method.candidates import Proposal
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.filtering import Filter
from diagevo.method.protocols import Completion
from diagevo.method.records import Target


class Engine:
    """Each slot writes a token in a tick. Lengths are log-normal, with a median of 600 and a limit of 4,096."""

    def __init__(self, slots, seed=0):
        self.slots, self.rng, self.now, self.tokens = slots, random.Random(seed), 0, 0
        self.queue, self.running = deque(), []

    def send(self, requests):
        self.queue += requests
        while self.queue and len(self.running) < self.slots:
            length = min(4096, 1 + int(600 * self.rng.lognormvariate(0, 0.9)))
            self.tokens += length
            heapq.heappush(self.running, (self.now + length, self.tokens, self.queue.popleft()))
        self.now, _, request = heapq.heappop(self.running)
        return {request: Completion(response(*request))}

    def solve(self, requests):
        done = self.send(requests)
        while self.running or self.queue:
            done |= self.send([])
        return [done[request] for request in requests]

    @property
    def use(self):
        return self.tokens / (self.now * self.slots)


def response(problem, number):
    question = problem.question
    rng = random.Random(f"{question} {number}")
    return f"\\boxed{{{0 if rng.random() < random.Random(question).random() else rng.randrange(1, 30)}}}"


def vote(engine, candidates, streams=True):
    """Two thirds of the candidates are targeted, and the curriculum is full at 3,072 of every 8,000."""
    rule, streaming = Filter(), Streaming(engine.slots, lambda: nullcontext(engine.send)) if streams else None
    pool = EarlyStoppingPool(
        Task(), engine.solve, lambda _, t: rule.rejection(t), 12, stop_by=rule, streaming=streaming
    )
    proposals = [
        Proposal(f"q{n}", Target(("C1",) * bool(n % 3)), "", Problem(f"Question {n}")) for n in range(candidates)
    ]
    pool.add_until_full(proposals, candidates * 3072 // 8000)
    return pool.candidates


if __name__ == "__main__":
    print("A vote on 8,000 candidates")
    for slots in (512, 8 * 512):
        for streams in (True, False):
            vote(engine := Engine(slots), 8000, streams)
            way = "streamed" if streams else "in batches"
            print(f"  {slots:,} slots, {way}: {engine.use:.1%} full for {engine.now:,} ticks")
