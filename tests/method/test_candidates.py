import random
import runpy
from contextlib import nullcontext
from fractions import Fraction
from itertools import combinations_with_replacement, islice, product
from operator import attrgetter
from statistics import fmean

from helpers import REPOSITORY, boxed, proposal_of, responses_with, rule_of
from hypothesis import example, given, settings
from hypothesis import strategies as st

from diagevo import Problem, Task
from diagevo.method.ballot_box import Streaming
from diagevo.method.batching import solver_updates, training_order
from diagevo.method.candidates import Candidate, drop_counts, p1_by_cause, top_up_size
from diagevo.method.diagnosis.failures import Attempt, collect_failures
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.filtering import Filter
from diagevo.method.partial_votes import expected_p1, is_hopeless
from diagevo.method.pool import Pool
from diagevo.method.protocols import Completion
from diagevo.method.records import Target
from diagevo.method.voting import count_votes
from diagevo.recipe.schema import Solver

VOTES = {"good": (2, 1, 1), "easy": (4,), "split": (2, 2)}


def pool_of(*batches):
    """Each batch is a list of (question, cause ids). Returns the pool and the questions that were voted on."""
    asked = []

    def solve(wanted):
        wanted = [(problem.question, number) for problem, number in wanted]
        asked.extend(question for question, number in wanted if number == 0)
        return [
            Completion(responses_with(*VOTES[question])[number])
            if question in VOTES
            else Completion("", "prompt_too_long")
            for question, number in wanted
        ]

    pool = Pool(
        Task(), solve, rule_of(Filter()), 4, lambda each: "copied_example" if each.question == "the  example" else None
    )
    for batch in batches:
        numbered = enumerate(batch, len(pool.candidates))
        pool.add([proposal_of(f"q{number}", Target(ids), "output", question) for number, (question, ids) in numbered])
    return pool, asked


def test_every_proposal_gets_a_reason_and_only_new_questions_are_voted_on():
    first = [(question, ()) for question in ("good", " good\n", None, "the  example", "easy", "split", "endless")]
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
    proposal = proposal_of("q", Target(), "", "?")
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
    [right] = boxed(0)
    # The rewards say the opposite, as a user's may.
    attempts = [Attempt("q0", 1, text, reward) for text, reward in [("wrong", 1), (right, -1), ("cut off", 1)]]
    failures = collect_failures(Task(), attempts, pool.candidates)
    assert [(f.failed_response, f.agreeing_response, f.agreeing_source, f.cause_ids) for f in failures] == [
        ("wrong", right, "optimization", ("C1",)),
        ("cut off", right, "optimization", ("C1",)),
    ]


def test_without_one_it_is_paired_with_an_agreeing_construction_response():
    pool = Pool(Task(), lambda _: [Completion(text) for text in boxed("9", None, "4", "4")], rule_of(Filter()), 4)
    pool.add([proposal_of("q0", Target(), "", "?")])
    [failure] = collect_failures(Task(), [Attempt("q0", 1, "wrong", -1)], pool.candidates)
    assert ([failure.agreeing_response], failure.agreeing_source) == (boxed("4"), "construction")


@given(st.integers(1, 500), st.integers(1, 4), st.integers(2, 8), st.integers(1, 16), st.integers(1, 4))
def test_the_ranks_and_the_optimizer_steps_can_share_every_update_equally(questions, size, group, ranks, steps):
    role = Solver(completions_per_prompt=group, optimizer_steps_per_update=steps, prompts_per_update=steps)
    multiple = role.prompt_multiple(ranks)
    _, prompts = solver_updates(questions, size * multiple, 12, multiple)
    assert (prompts * group % (ranks * steps), prompts <= size * multiple) == (0, True)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 5))
def test_several_passes_see_every_question_that_often(questions, per_update, passes):
    updates, size = solver_updates(questions, per_update, 10_000, passes=passes)
    order = list(islice(training_order(range(questions), passes, random.Random(0)), updates * size))
    assert size <= min(per_update, questions)
    assert {order.count(question) - passes for question in range(questions)} <= {0, 1}
    assert passes == 1 or questions < 10 or order[:questions] != order[questions : 2 * questions]


def voted(ballots, targets, rule, full=None, stop_early=True, per_cause=None):
    """`ballots` maps a question to its answers. Returns the candidates and the responses that were sampled."""
    sampled = []

    def solve(wanted):
        sampled.extend((problem.question, number) for problem, number in wanted)
        return [Completion(*boxed(ballots[each.question][number])) for each, number in wanted]

    pool = EarlyStoppingPool(
        Task(), solve, rule_of(rule), len(next(iter(ballots.values()))), stop_by=rule if stop_early else None
    )
    proposals = [proposal_of(f"q{n}", Target(ids), "", question) for n, (question, ids) in enumerate(targets)]
    pool.add_until_full(proposals, full or len(proposals), per_cause)
    assert len(set(sampled)) == len(sampled)
    return pool.candidates, sampled


FILTERS = st.builds(
    Filter,
    p_low=st.sampled_from([0.0, 0.25, 0.4]),
    p_high=st.sampled_from([0.5, 0.75, 1.0]),
    tau=st.sampled_from([1.0, 1.6]),
)
SPELLINGS = [
    [1, 1, 1, 1, 2, 2, 3, 4, 5, None],
    ["1/3", "0.333", "0.3333", "0.33333", 7, None],
    [25, r"25\%", "0.25", "1/4", 3, 4],
]


@given(
    st.sampled_from(SPELLINGS).flatmap(lambda each: st.lists(st.sampled_from(each), min_size=2, max_size=12)), FILTERS
)
@example(["1/3"] * 4 + ["0.333"] * 3 + ["0.3333"] * 3 + ["0.333"] * 2, Filter())  # a group splits
@example(["0.333", "0.3333", "0.33333", *range(2, 10), "1/3"], Filter())  # the last response joins three
def test_stopping_early_never_changes_what_is_kept(answers, rule):
    [early], _ = voted({"q": answers}, [("q", ())], rule)
    [whole], _ = voted({"q": answers}, [("q", ())], rule, stop_early=False)
    assert early == whole if whole.kept else not early.kept


@given(st.randoms(use_true_random=True), FILTERS, st.integers(1, 30))
def test_the_cheap_vote_agrees_with_the_papers(rng, rule, full):
    ballots = {str(n): rng.choices(rng.choice(SPELLINGS)[: rng.randrange(1, 7)], k=8) for n in range(25)}
    targets = [(rng.choice([*ballots, None]), rng.choice([(), (), ("C1",), ("C2", "C1")])) for _ in range(30)]
    cheap, _ = voted(ballots, targets, rule, full)
    plain = Pool(
        Task(), lambda wanted: [Completion(*boxed(ballots[q.question][n])) for q, n in wanted], rule_of(rule), 8
    )
    plain.add([candidate.proposal for candidate in cheap])
    kept, kept_plainly = ([each for each in pool if each.kept] for pool in (cheap, plain.candidates))
    assert kept == kept_plainly[:full]
    assert p1_by_cause(cheap) == p1_by_cause(plain.candidates)


@given(st.randoms(use_true_random=True), FILTERS)
def test_a_hopeless_vote_is_dropped_under_any_equality_and_any_ending(rng, rule):
    for _ in range(20):
        pairs = {pair for pair in product("abcde", repeat=2) if pair[0] == pair[1] or rng.random() < 0.15}
        if rng.random() < 0.8:  # a user's equality need not even be symmetric
            pairs |= {pair[::-1] for pair in pairs}
        begun = rng.choices([*"abcd", None], [rng.random() ** 2 for _ in range(5)], k=rng.randrange(5, 12))
        remaining = rng.randrange(1, 4)

        def equal(a, b, pairs=pairs):
            return (a, b) in pairs

        if is_hopeless(rule, begun, len(begun) + remaining, equal):
            endings = combinations_with_replacement([*"abcde", None], remaining)
            assert all(rule.rejection(count_votes([*begun, *ending], equal)) for ending in endings)


def test_only_a_free_question_stops_early_and_a_targeted_duplicate_finishes_its_vote():
    ballots = {"easy": [1] * 10 + [2, 2], "hard": [1, *[None] * 11], "targeted": [1] * 10 + [2, 2]} | {
        str(n): [1] * 12 for n in range(9)
    }
    targets = [("easy", ()), ("hard", ()), ("targeted", ("C1",)), *((str(n), ()) for n in range(9)), ("easy", ("C2",))]
    candidates, _ = voted(ballots, targets, Filter(), full=1)
    assert [(each.reason, each.tally.total) for each in candidates[:3]] == [
        ("too_easy", 12),
        ("too_hard", 11),
        ("too_easy", 12),
    ]
    assert candidates[3].tally.total == 10
    assert p1_by_cause(candidates) == {"C1": [Fraction(10, 12)], "C2": [Fraction(10, 12)]}


def test_a_causes_accuracy_takes_every_candidate_that_was_targeted_it():
    ballots = {str(n): [1, 1, 2, 3] for n in range(40)}
    candidates, sampled = voted(ballots, [(str(n), ("C1",) * (n % 2)) for n in range(40)], Filter(), full=10)
    assert [each.reason for each in candidates] == ["kept"] * 10 + ["surplus"] * 30
    assert (len(p1_by_cause(candidates)["C1"]), len(sampled)) == (20, 4 * (10 + 15))


def test_with_the_shortcut_a_full_curriculum_ends_the_vote_except_for_causes_that_were_hardly_measured():
    ballots = {str(n): [1, 1, 2, 3] for n in range(40)}
    targets = [(str(n), ("common",) if n < 30 else ("rare",)) for n in range(40)]
    candidates, sampled = voted(ballots, [*targets, (None, ())], Filter(), full=10, per_cause=4)
    assert [each.reason for each in candidates] == ["kept"] * 10 + ["surplus"] * 30 + ["malformed"]
    assert ({cause: len(p1s) for cause, p1s in p1_by_cause(candidates).items()}, len(sampled)) == (
        {"common": 10, "rare": 4},
        56,
    )


def test_a_causes_accuracy_is_not_biased_by_either_saving():
    rng, errors = random.Random(0), []
    for _ in range(40):
        skills = {str(n): rng.choice([0.5, 0.95]) for n in range(80)}
        ballots = {
            q: [1 if rng.random() < skill else rng.randrange(2, 9) for _ in range(12)] for q, skill in skills.items()
        }
        targets = [(question, rng.choice([(), ("C1",)])) for question in ballots]
        saving, whole = (voted(ballots, targets, Filter(), *options)[0] for options in [(20, True, 4), (None, False)])
        errors.append(fmean(p1_by_cause(saving)["C1"]) - fmean(p1_by_cause(whole)["C1"]))
    assert any(errors)
    assert abs(fmean(errors)) < 0.015  # three standard errors; leaving out the easy questions would make it 0.2


@given(st.randoms(use_true_random=True), FILTERS, st.integers(1, 30), st.sampled_from([None, 2]), st.booleans())
@settings(max_examples=60)
def test_the_order_in_which_responses_arrive_changes_no_candidate(rng, rule, full, per_cause, saves):
    ballots = {str(n): rng.choices(SPELLINGS[0][: rng.randrange(1, 11)], k=8) for n in range(25)}
    targets = [(rng.choice([*ballots, None]), rng.choice([(), (), ("C1",), ("C2", "C1")])) for _ in range(30)]
    proposals = [proposal_of(f"q{n}", Target(ids), "", question) for n, (question, ids) in enumerate(targets)]
    given_votes, under_way, results = {each.id: rng.choice([0, 0, 3, 8]) for each in proposals}, [], []

    def solve(wanted):
        return [Completion(*boxed(ballots[each.question][number])) for each, number in wanted]

    def send(wanted):
        under_way.extend(wanted)
        rng.shuffle(under_way)
        back = [under_way.pop() for _ in range(rng.randint(0, min(len(under_way), 5)))]
        return dict(zip(back, solve(back), strict=True))

    for slots in (None, 1, 16, 500):
        pool = EarlyStoppingPool(Task(), solve, rule_of(rule), 8, stop_by=rule)
        pool.streaming = slots and Streaming(slots, lambda: nullcontext(send))
        pool.checks = [lambda problems, _: ["unverified" if each.question == "3" else None for each in problems]]
        pool.min_chance, pool.max_p1_error = (0.2, 0.15) if saves else (None, None)
        for each in filter(attrgetter("question"), proposals):
            pool.take_over(each, boxed(*ballots[each.question][: given_votes[each.id]]))
        pool.add_until_full(proposals, full, per_cause)
        results.append(pool.candidates)
    assert (results[1:], under_way) == ([results[0]] * 3, [])
    assert all(each.tally.total == 8 for each in results[0] if each.kept)


def test_streamed_votes_keep_an_engine_full():
    simulation = runpy.run_path(str(REPOSITORY / "benchmarks/slots.py"))
    streamed, batched = (simulation["Engine"](64) for _ in range(2))
    assert simulation["vote"](streamed, 600) == simulation["vote"](batched, 600, streams=False)
    assert streamed.use > 0.9 > batched.use


def test_p1_of_a_vote_that_stopped_early_is_estimated_without_bias_for_questions_like_its_model():
    rng, ballots = random.Random(0), {}
    for number in range(3000):
        spread, answers = rng.choice([0.1, 0.3, 1, 3, 10, 30]), []
        for count in range(12):
            answers.append(rng.choice(answers) if rng.random() < count / (count + spread) else count)
        ballots[str(number)] = answers
    pool = EarlyStoppingPool(
        Task(), lambda wanted: [Completion(*boxed(ballots[q.question][n])) for q, n in wanted], None, 12
    )
    whole = fmean(each.tally.p1 for each in pool.measure(list(map(Problem, ballots))))
    pool.max_p1_error = 0.15
    tallies = [each.tally for each in pool.measure(list(map(Problem, ballots)))]
    assert fmean(each.total for each in tallies) < 7
    assert abs(fmean(expected_p1(each, 12) for each in tallies) - whole) < 0.01 < fmean(t.p1 for t in tallies) - whole
