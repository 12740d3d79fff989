"""The memory that measures its causes, on observations whose truth is known."""

import random
from collections import Counter
from fractions import Fraction

import pytest
from helpers import EVIDENCE, boxed, memory_of, proposal_of

from diagevo import Problem, Task, tally
from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.diagnosis.failures import Attempt, collect_failures
from diagevo.method.diagnosis.memory_draft import MemoryDraft, MemorySettings
from diagevo.method.nearness import Profile, questions_of, word_vectors
from diagevo.method.observations import Observation, observations, success_by_cause
from diagevo.method.records import Target
from diagevo.method.targeting import Targeting, choose_given, draw_target, epsilon
from diagevo.method.weaknesses import assign, measure


def asked(count, wrong, *cause_ids, dissent=None):
    """So many questions, each with `wrong` of 8 responses wrong."""
    rate = Fraction(wrong, 8)
    return [Observation(f"{cause_ids} {n}", rate, 8, cause_ids, 2 <= wrong <= 6, dissent) for n in range(count)]


def after(memory, seen, failed=(), **settings):
    draft = MemoryDraft(memory, MemorySettings(**settings))
    for cause_id in failed:
        draft.assign(cause_id, EVIDENCE)
    places = {name: [n for n, each in enumerate(seen) if name in each.cause_ids] for name in draft.descriptions}
    return draft.commit(success_by_cause(seen), measure(draft.profiles(), seen, places))


FREE = asked(30, 1) + asked(10, 4)


def shares(memory):
    rng = random.Random(0)
    return Counter(draw_target(memory, Targeting(stitching="none"), rng, True).cause_ids for _ in range(1000))


def test_a_cause_that_does_not_stand_out_gets_fewer_questions_and_retires_until_it_does():
    usual = [*asked(6, 1, "C2"), *asked(2, 4, "C2")]
    first = after(memory_of([5, 5]), [*FREE, *asked(8, 4, "C1"), *usual], ["C1", "C2"], theta_up=0.9)
    assert [cause.state for cause in first.causes] == ["active", "active"]
    assert shares(first)[("C1",)] > 8 * shares(first)[("C2",)] > 0
    second = after(first, [*FREE, *asked(8, 4, "C1"), *usual], ["C1", "C2"], theta_up=0.9)
    assert (second.causes[1].state, shares(second)[("C2",)]) == ("retired", 0)
    assert after(second, FREE, ["C2"]).causes[1].state == "retired"
    assert after(second, [*FREE, *asked(8, 5, "C2")], ["C2"]).causes[1].state == "active"


def test_questions_that_cannot_be_learned_from_give_way_to_free_ones():
    hopeless, useful = (after(memory_of([5]), [*FREE, *asked(12, wrong, "C1")]) for wrong in (8, 4))
    assert epsilon(useful, Targeting(), True) < epsilon(memory_of([5]), Targeting(), True) == pytest.approx(1 / 3)
    assert epsilon(hopeless, Targeting(), True) > 0.7


@pytest.mark.parametrize(
    ("questions", "rule", "state"), [(3, "tested", "active"), (4, "tested", "mastered"), (1, "paper", "mastered")]
)
def test_promotion_needs_several_questions(questions, rule, state):
    assert after(memory_of([5]), asked(questions, 0, "C1"), rule=rule).causes[0].state == state


def test_a_contested_cause_is_never_promoted_even_when_its_dissent_has_died_out():
    for dissent, state in (((3,), "active"), ((1, 1, 1), "mastered")):
        first = after(memory_of([5]), [*FREE, *asked(6, 3, "C1", dissent=dissent)])
        assert after(first, asked(6, 0, "C1", dissent=())).causes[0].state == state


def test_a_repeat_and_a_vote_with_the_passage_in_view_count_for_nothing():
    votes, target = tally(boxed(1, 1, 1, 1)), Target(("C1",))
    repeats = [
        Candidate(
            proposal_of(f"q{n}", target, "", "Same?"), "duplicate" if n else "too_easy", votes, (), "q0" if n else None
        )
        for n in range(5)
    ]
    assert success_by_cause(observations(Task(), repeats, [], [], 4)) == {"C1": [1]}

    class Hidden(Task):
        def votes_with_help(self, problem):
            return True

    fates = {"kept": "kept", "known": "known", "easy": "too_easy"}
    read = [
        Candidate(Proposal(name, target, "", Problem(name, passage="1")), fate, votes) for name, fate in fates.items()
    ]
    attempts = [Attempt("kept", 0, *boxed(2), 0)]
    seen = observations(Hidden(), read, attempts, collect_failures(Hidden(), attempts, read), 4)
    assert success_by_cause(seen) == {"C1": [0, 1]}


def test_given_problems_are_each_taken_once_and_first_for_their_causes():
    targets = iter([Target(("C1",)), Target(), Target(("C1", "C2")), Target(("C1",))])
    order = choose_given(range(6), {"C1": [4, 0, 5]}, 4, lambda: next(targets))
    assert order == [(4, ("C1",)), (0, ()), (5, ("C1",)), (1, ()), (2, ()), (3, ())]


def test_a_cause_is_found_by_its_words_or_by_its_examples_but_an_example_not_by_itself():
    questions = [f"{verb} {n} and {n + 1}" for verb in ("Add", "Divide", "Compare") for n in range(10)] + [
        "Who wrote it?"
    ]
    profiles = {"words": Profile("Divide with care", [questions[-1]]), "examples": Profile("Unrelated", questions[:2])}
    assert questions_of(profiles, questions, word_vectors) == {"words": [*range(10, 20)], "examples": [*range(10)]}


def test_random_failures_confirm_no_cause_and_the_intervals_cover_their_rate():
    confirmed = covered = measured = 0
    for seed in range(40):
        rng = random.Random(seed)
        texts = [" ".join([f"topic{n % 6}", *(f"w{rng.randrange(60)}" for _ in range(4))]) for n in range(240)]
        seen = [Observation(text, Fraction(rng.random() < 0.3), 1) for text in texts]
        failed = [each.question for each in seen if each.failure_rate]
        profiles = {f"C{n}": Profile(rng.choice(failed), rng.sample(failed, 3)) for n in range(8)}
        profiles = {name: Profile(f"{each.description} too", [each.description]) for name, each in profiles.items()}
        profiles |= {f"T{n}": Profile(f"topic{n}", [q for q in failed if f"topic{n}" in q][:4]) for n in range(6)}
        found = measure(profiles, seen, assign(profiles, seen, word_vectors))
        confirmed += any(each.confirmed for each in found.values())
        covered += sum(each.low <= 0.3 <= each.high for each in found.values())
        measured += len(found)
    assert confirmed <= 1
    assert covered / measured > 0.9
