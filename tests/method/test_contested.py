from helpers import proposal_of, responses_with

from diagevo import tally
from diagevo.method.candidates import Candidate
from diagevo.method.contested import contested_causes, without_contested
from diagevo.method.records import Target


def candidate(causes, *counts, reason="kept"):
    return Candidate(proposal_of("q", Target(causes), "", "?"), reason, tally(responses_with(*counts)))


def test_only_a_cause_whose_dissent_agrees_with_itself_is_contested():
    pool = [
        *[candidate(("rival",), 8, 4), candidate(("rival",), 6, 6, reason="ambiguous")],
        *[candidate(("scattered", "rival"), 6, 2, 1, 1, 1, 1), candidate(("scattered",), 7, 2, 1, 1, 1)],
        *[candidate(("few",), 9, 3), candidate((), 8, 4)],
    ]
    assert contested_causes(pool, 0.5) == {"rival"}
    assert contested_causes(pool, 1.0) == contested_causes(pool, None) == set()
    assert [each.reason for each in without_contested(pool, 0.5)] == [
        "contested",
        "ambiguous",
        "contested",
        *["kept"] * 3,
    ]
