from fractions import Fraction

from helpers import boxed, responses_with
from hypothesis import given
from hypothesis import strategies as st

from diagevo.method.batching import solver_updates
from diagevo.method.candidates import Candidate, Pool, Proposal, drop_counts, p1_by_cause, top_up_size
from diagevo.method.failures import Attempt, collect_failures
from diagevo.method.filtering import Filter
from diagevo.method.protocols import Completion
from diagevo.method.records import Target

VOTES = {"good": (2, 1, 1), "easy": (4,), "split": (2, 2)}


def pool_of(*batches):
    """Each batch is a list of (question, cause ids). Returns the pool and the questions that were voted on."""
    asked = []

    def solve(questions):
        asked.extend(questions)
        return [
            [Completion(text) for text in responses_with(*VOTES[question])]
            if question in VOTES
            else [Completion("", "prompt_too_long")] * 4
            for question in questions
        ]

    pool = Pool(solve, Filter(), example_questions=["The example"])
    for batch in batches:
        numbered = enumerate(batch, len(pool.candidates))
        pool.add([Proposal(f"q{number}", Target(ids), "output", question) for number, (question, ids) in numbered])
    return pool, asked


def test_every_proposal_gets_a_reason_and_only_new_questions_are_voted_on():
    first = [(question, ()) for question in ("good", " GOOD\n", None, "the  example", "easy", "split", "endless")]
    pool, asked = pool_of(first, [("good", ())])
    assert [(candidate.reason, candidate.duplicate_of) for candidate in pool.candidates] == [
        ("kept", None),
        ("duplicate", "q0"),
        ("malformed", None),
        ("copied_example", None),
        ("too_easy", None),
        ("ambiguous", None),
        ("too_long", None),
        ("duplicate", "q0"),
    ]
    assert asked == ["good", "easy", "split", "endless"]
    assert sum(drop_counts(pool.candidates).values()) == 7


def test_accuracy_counts_dropped_candidates_and_both_causes_of_a_stitch():
    pool, _ = pool_of([("good", ("C1",)), ("easy", ("C1", "C2")), ("easy", ("C3",)), (None, ("C4",))])
    assert p1_by_cause(pool.candidates) == {"C1": [Fraction(1, 2), 1], "C2": [1], "C3": [1]}


def candidates_with(kept, dropped):
    proposal = Proposal("q", Target(), "", "?")
    return [Candidate(proposal, "kept")] * kept + [Candidate(proposal, "too_easy")] * dropped


def test_a_top_up_is_sized_by_the_keep_rate():
    assert top_up_size(candidates_with(2, 8), min_questions=5, budget=100) == 15
    assert top_up_size(candidates_with(0, 10), min_questions=5, budget=100) == 10


@given(st.integers(0, 20), st.integers(1, 20), st.integers(1, 30), st.integers(0, 30))
def test_a_pool_is_topped_up_only_while_it_is_short_and_within_budget(kept, dropped, wanted, room):
    more = top_up_size(candidates_with(kept, dropped), wanted, budget=kept + dropped + room)
    assert 0 <= more <= room
    assert (more > 0) == (kept < wanted and room > 0)


@given(st.integers(1, 9000), st.integers(1, 300), st.integers(1, 12))
def test_the_solver_makes_one_pass_or_stops_at_its_limit(questions, per_update, limit):
    updates, size = solver_updates(questions, per_update, limit)
    assert 1 <= updates <= limit
    assert size <= min(per_update, questions)
    if questions >= per_update * limit:
        assert (updates, size) == (limit, per_update)
    else:
        assert 0 <= updates * size - questions < updates


def test_a_failure_is_paired_with_an_agreeing_optimization_response():
    pool, _ = pool_of([("good", ("C1",))])
    attempts = [Attempt("q0", 1, text, reward) for text, reward in [("wrong", -1), ("right", 1), ("cut off", -1)]]
    failures = collect_failures(attempts, pool.candidates)
    assert [(f.failed_response, f.agreeing_response, f.agreeing_source, f.cause_ids) for f in failures] == [
        ("wrong", "right", "optimization", ("C1",)),
        ("cut off", "right", "optimization", ("C1",)),
    ]


def test_without_one_it_is_paired_with_an_agreeing_construction_response():
    pool = Pool(lambda _: [[Completion(text) for text in boxed("9", None, "4", "4")]], Filter(), [])
    pool.add([Proposal("q0", Target(), "", "?")])
    [failure] = collect_failures([Attempt("q0", 1, "wrong", -1)], pool.candidates)
    assert ([failure.agreeing_response], failure.agreeing_source) == (boxed("4"), "construction")
