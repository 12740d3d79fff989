"""A vote that is killed and replayed, on an engine where every reply depends on what else was under way."""

import random
from contextlib import contextmanager

import pytest

from diagevo import Problem, Task
from diagevo.method.ballot_box import Streaming
from diagevo.method.candidates import Proposal
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.filtering import Filter
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Completion, Prompt, Sampling
from diagevo.method.records import Target, Usage
from diagevo.store.journal import JournaledSampler
from diagevo.store.unfinished import Unfinished

SLOTS, CHUNK = 6, 24


class Engine:
    def __init__(self, usage, last_step):
        self.usage, self.steps, self.last_step, self.written = usage, 0, last_step, 0

    @contextmanager
    def stream(self, sampling):
        left, history = {}, []

        def exchange(prompts):
            if self.steps == self.last_step:
                raise KeyboardInterrupt
            self.steps += 1
            left.update({name: random.Random(repr(name[0])).randint(1, 6) for name in prompts})
            history.append(live := list(left)[:SLOTS])
            left.update({name: left[name] - 1 for name in live})
            rng, done = random.Random(repr(history)), [name for name in live if not left[name]]
            for name in done:
                del left[name]
                self.usage.add(1, 1, "stop")
                self.written += 1
            return {name: Completion(f"\\boxed{{{rng.choice('1112345')}}}") for name in done}

        yield exchange


def vote(folder, last_step=None):
    usage, rule = Usage(), Filter()
    engine = Engine(usage, last_step)
    sampler = JournaledSampler(engine, usage, Unfinished(folder), "", 0, CHUNK, "", SLOTS, is_repeatable=True)

    @contextmanager
    def open_stream():
        with sampler.stream(Sampling(9, 1, 1)) as exchange:
            yield lambda wanted: exchange(
                {(each, n): Prompt(conversation("", [], each.question), seed=n) for each, n in wanted}
            )

    options = {"stop_by": rule, "streaming": Streaming(SLOTS, open_stream, sends_ahead=False), "min_chance": 0.2}
    pool = EarlyStoppingPool(Task(), None, lambda _, tally: rule.rejection(tally), 8, **options)
    pool.add_until_full([Proposal(f"q{n}", Target(("C1",) * (n % 2)), "", Problem(f"Q{n}")) for n in range(40)], 9)
    return pool.candidates, usage, engine


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.95])
def test_a_resumed_vote_gives_what_an_unbroken_one_does(tmp_path, share):
    candidates, usage, unbroken = vote(tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        vote(tmp_path / "killed", round(share * unbroken.steps))
    *resumed, engine = vote(tmp_path / "killed")
    assert resumed == [candidates, usage]
    assert engine.written < (1 - share) * unbroken.written + 2 * CHUNK
