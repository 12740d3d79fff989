import random
from collections import Counter

import pytest
from helpers import draw_targets, memory_of
from hypothesis import given
from hypothesis import strategies as st

from diagevo.method.memory import Memory
from diagevo.method.prompts import ChallengerPrompts, QuestionExample, SolverPrompts
from diagevo.method.records import Target
from diagevo.method.targeting import Targeting, describe, epsilon

NODES = st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), max_size=4)


def test_the_worked_examples():
    assert epsilon(memory_of([6], reference=12), Targeting(k=2)) == 0.8
    assert epsilon(memory_of([7, 5]), Targeting()) == 1 / 3


@pytest.mark.parametrize("memory", [Memory(), memory_of([0, 0], reference=9)])
def test_without_an_active_cause_every_question_is_free(memory):
    assert epsilon(memory, Targeting()) == 1
    assert set(draw_targets(memory, Targeting(), 200, random.Random(0))) == {Target()}


@given(st.integers(1, 500), st.integers(1, 500), st.sampled_from([0.2, 0.5, 1, 2]))
def test_more_failures_mean_fewer_free_questions(reference, total, k):
    now, worse = (
        epsilon(memory_of([frequency], reference=reference), Targeting(k=k)) for frequency in (total, total + 1)
    )
    assert 0 < worse < now < 1


def test_draws_follow_epsilon_the_frequencies_and_uniform_stitching():
    memory = memory_of([3], [1, 0, 0], [0])
    counts = Counter(target.cause_ids for target in draw_targets(memory, Targeting(), 24_000, random.Random(0)))
    expected = {(): 8000, ("C1",): 12_000, ("C2", "C3"): 2000, ("C2", "C4"): 2000}
    assert counts == pytest.approx(expected, rel=0.07)


@given(NODES, st.integers())
def test_a_target_is_an_active_cause_with_a_mastered_sibling_if_there_is_one(nodes, seed):
    memory = memory_of(*nodes)
    causes = {cause.id: cause for cause in memory.causes}
    for target in draw_targets(memory, Targeting(), 30, random.Random(seed)):
        if target.mode != "free":
            first = causes[target.cause_ids[0]]
            siblings = [c.id for c in memory.causes if c.node_id == first.node_id and c.state == "mastered"]
            assert first.state == "active"
            assert target.mode == ("stitched" if siblings else "single")
            assert set(target.cause_ids[1:]) <= set(siblings)


def test_the_modes_share_a_system_message_and_targeted_ones_name_the_node():
    memory = memory_of([1], [2, 0])
    free, single, stitched = (
        ChallengerPrompts().build("geometry", random.Random(0), *describe(memory, [Target(ids)])[0]).messages
        for ids in [(), ("C1",), ("C2", "C3")]
    )
    assert free[0] == single[0] == stitched[0]
    assert "geometry" in free[0]["content"]
    assert all(part in single[-1]["content"] for part in ("skill 1", "cause 1"))
    assert all(part in stitched[-1]["content"] for part in ("skill 2", "cause 2", "cause 3"))


def test_a_prompt_shows_a_draw_of_the_examples_of_its_kind():
    examples = [QuestionExample(question=text) for text in "abc"] + [
        QuestionExample(question="t", skill="s", cause="c")
    ]
    prompts, rng = ChallengerPrompts(examples=examples, examples_per_prompt=2), random.Random(0)

    def shown(*target):
        replies = [m["content"] for m in prompts.build("", rng, *target).messages if m["role"] == "assistant"]
        return "".join(sorted(reply.removeprefix("<question>").removesuffix("</question>") for reply in replies))

    assert {shown() for _ in range(40)} == {"ab", "ac", "bc"}
    assert shown("skill", "cause") == "t"


def test_a_models_text_is_never_read_as_a_template():
    question = r"Simplify \frac{{subject}}{2} \1 {0}"
    assert SolverPrompts().build("algebra", question).messages[-1]["content"] == question
