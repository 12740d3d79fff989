from fractions import Fraction

import pytest
from helpers import EVIDENCE, PAPER, memory_of
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.memory import Memory
from diagevo.method.targeting import Targeting, epsilon


def add_cause(draft, description, node_id):
    draft.assign(cause_id := draft.add_cause(description, node_id), EVIDENCE)
    return cause_id


def committed(memory, p1s=(), failures=0):
    draft = MemoryDraft(memory, PAPER)
    for _ in range(failures):
        draft.assign("C1", EVIDENCE)
    return draft.commit({"C1": [Fraction(p1) for p1 in p1s]}, {})


@pytest.mark.parametrize(
    ("frequency", "p1s", "failures", "expected"),
    [
        (4, ["1", "1/2"], 0, ("mastered", 0)),
        (4, ["7/10"] * 3, 0, ("mastered", 0)),  # exactly theta_up; the floating-point mean is below it
        (4, ["2/3"], 0, ("active", 4)),
        (4, [], 0, ("active", 4)),  # nothing targeted it
        (4, ["1/2"], 3, ("active", 7)),
        (4, ["1"], 3, ("active", 3)),  # promoted, then failed: a new spell
        (0, [], 2, ("active", 2)),
        (0, ["0"], 0, ("mastered", 0)),  # low accuracy alone wakes nothing
    ],
)
def test_state_changes(frequency, p1s, failures, expected):
    [cause] = committed(memory_of([frequency]), p1s, failures).causes
    assert (cause.state, cause.frequency) == expected


def test_a_new_cause_starts_at_one_and_counts_further_failures():
    draft = MemoryDraft(Memory(), PAPER)
    node = draft.add_node("skill")
    add_cause(draft, "once", node)
    thrice = add_cause(draft, "thrice", node)
    draft.assign(thrice, EVIDENCE)
    draft.assign(thrice, EVIDENCE)
    memory = draft.commit({}, {})
    assert [(c.state, c.frequency, len(c.evidence)) for c in memory.causes] == [("active", 1, 1), ("active", 3, 2)]
    assert (memory.round, memory.reference_frequency) == (1, 4)


def test_the_reference_is_the_first_total_that_is_not_zero():
    draft = MemoryDraft(MemoryDraft(Memory(), PAPER).commit({}, {}), PAPER)
    add_cause(draft, "late", draft.add_node("skill"))
    second = draft.commit({}, {})
    assert (second.reference_frequency, epsilon(second, Targeting())) == (1, 1 / 3)
    assert committed(second, failures=5).reference_frequency == 1


def test_history_has_a_record_of_every_round():
    [cause] = committed(committed(memory_of([4]), ["1", "1/2"]), failures=1).causes
    assert [
        (r.round, r.state, r.frequency, r.failures, r.candidates, r.accuracy, r.promoted) for r in cause.history
    ] == [
        (2, "mastered", 0, 0, 2, 0.75, True),
        (3, "active", 1, 1, 0, None, False),
    ]


def test_a_merge_keeps_states_and_frequencies_and_frees_no_id():
    draft = MemoryDraft(memory_of([3], [0, 2]), PAPER)
    assert draft.merge("N2", "N1", "both") == "N1"
    memory = draft.commit({}, {})
    assert [(node.id, node.label) for node in memory.nodes] == [("N1", "both")]
    assert [(c.node_id, c.state, c.frequency) for c in memory.causes] == [
        ("N1", "active", 3),
        ("N1", "mastered", 0),
        ("N1", "active", 2),
    ]
    assert MemoryDraft(memory, PAPER).add_node("next") == "N3"


def test_a_snapshot_is_immutable():
    with pytest.raises(ValidationError):
        memory_of([1]).causes[0].frequency = 2


ACTIONS = st.lists(st.sampled_from(["new node", "new cause", "fail", "merge", "ace"]), max_size=12)


@given(st.lists(ACTIONS, max_size=4), st.randoms())
def test_no_failure_and_no_cause_is_ever_lost(rounds, rng):
    memory = Memory()
    for actions in rounds:
        draft, aced, failures = MemoryDraft(memory, PAPER), {}, 0
        for action in actions:
            if action == "new node" or not draft.nodes:
                add_cause(draft, "d", draft.add_node("l"))
            elif action == "new cause":
                add_cause(draft, "d", rng.choice(list(draft.nodes)))
            elif action == "fail":
                draft.assign(rng.choice(list(draft.descriptions)), EVIDENCE)
            else:
                if action == "merge" and len(draft.nodes) > 1:
                    draft.merge(*rng.sample(list(draft.nodes), 2), "m")
                elif action == "ace" and memory.causes:
                    aced[rng.choice(memory.causes).id] = [Fraction(1)]
                continue
            failures += 1
        after = draft.commit(aced, {})
        carried = sum(cause.frequency for cause in memory.causes if cause.id not in aced)
        assert sum(cause.frequency for cause in after.causes) == carried + failures
        assert [cause.id for cause in after.causes][: len(memory.causes)] == [cause.id for cause in memory.causes]
        assert {cause.node_id for cause in after.causes} == {node.id for node in after.nodes}
        assert Memory.model_validate_json(after.model_dump_json()) == after
        memory = after
