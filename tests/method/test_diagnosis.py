"""The four steps, with a scripted diagnostician and embedder so that every branch can be reached."""

import json
import random
import re

import pytest
from helpers import PAPER, memory_of
from hypothesis import given
from hypothesis import strategies as st

from diagevo.method.diagnosis.diagnoser import Diagnoser, DiagnosisSettings
from diagevo.method.diagnosis.diagnostician import Diagnostician
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.diagnosis.prompts import DiagnosticianPrompts
from diagevo.method.diagnosis.waves import WaveDiagnoser
from diagevo.method.memory import Memory
from diagevo.method.protocols import Completion, Sampling
from diagevo.method.records import Failure
from diagevo.recipe.reading import load_recipe


def phrase(topic):
    return f"Handle {topic} with care in every step of a long solution"


def extracted(cause):
    return {"divergence": "They part here.", "cause": cause}


def duplicate(cause_id):
    return {"comparison": "They are alike.", "duplicate_of": cause_id}


def placed(node_id=None):
    return {"skill": phrase("algebra"), "node": node_id}


class Script:
    def __init__(self, replies, cosines):
        self.replies, self.table, self.requests, self.batch_sizes = list(replies), cosines, [], []

    def sample(self, prompts, sampling, n=1):
        self.batch_sizes.append(len(prompts))
        self.requests += [prompt.messages[-1]["content"] for prompt in prompts]
        replies = [self.replies.pop(0) for _ in prompts]
        return [[Completion(reply if isinstance(reply, str) else json.dumps(reply))] for reply in replies]

    def cosines(self, queries, texts):
        return [[self.table.get((query, text), 0.0) for text in texts] for query in queries]


def diagnose(memory, replies, cosines=None, targeted=((),)):
    script, draft = Script(replies, cosines or {}), MemoryDraft(memory, PAPER)
    diagnostician = Diagnostician(script, DiagnosticianPrompts(), Sampling(9, 0, 1), "maths")
    failures = [Failure("q", "QUESTION", "1", ids, "FAILED", "AGREEING", "optimization") for ids in targeted]
    diagnoses = WaveDiagnoser(draft, diagnostician, script, DiagnosisSettings()).diagnose(failures)
    assert not script.replies
    return draft.commit({}, {}), [diagnosis.outcome for diagnosis in diagnoses], script, diagnostician


def frequencies(memory):
    return [cause.frequency for cause in memory.causes]


def test_extraction_sees_both_responses_and_only_the_causes_targeted():
    memory, outcomes, script, _ = diagnose(memory_of([1, 1]), [extracted("C2")], targeted=[("C2",)])
    assert all(part in script.requests[0] for part in ("QUESTION", "solution:\nAGREEING\n\nFailed", "C2: cause 2"))
    assert "cause 1" not in script.requests[0]
    assert (outcomes, frequencies(memory)) == (["known"], [1, 2])
    [evidence] = memory.causes[1].evidence
    assert (evidence.round, evidence.failed_response, evidence.divergence) == (2, "FAILED", "They part here.")


def test_a_slip_changes_nothing():
    memory, outcomes, _, _ = diagnose(memory_of([1]), [extracted(None)])
    assert (outcomes, frequencies(memory)) == (["slip"], [1])


def test_a_later_failure_sees_the_cause_that_an_earlier_one_added():
    signs, minus = phrase("signs"), phrase("minus signs")
    replies = [
        extracted(signs),
        extracted(minus),
        extracted(signs),
        duplicate("P1"),
        placed(),
    ]
    memory, outcomes, script, _ = diagnose(Memory(), replies, {(minus, signs): 0.9}, targeted=[(), (), ()])
    assert (outcomes, frequencies(memory)) == (["new", "duplicate", "duplicate"], [3])
    assert (memory.causes[0].description, memory.nodes[0].label) == (signs, phrase("algebra"))
    assert script.batch_sizes == [3, 1, 1]


def test_only_causes_above_theta_dup_are_offered_and_a_duplicate_wakes_a_mastered_one():
    new = phrase("signs")
    cosines = {(new, "cause 1"): 0.5, (new, "cause 2"): 0.51}
    memory, _, script, _ = diagnose(memory_of([1, 0]), [extracted(new), duplicate("C2")], cosines)
    assert "cause 2" in script.requests[1]
    assert "cause 1" not in script.requests[1]
    assert [(cause.state, cause.frequency) for cause in memory.causes] == [("active", 1), ("active", 1)]


def test_placing_shows_the_top_five_nodes_by_their_most_similar_member():
    new = phrase("signs")
    cosines = {(new, f"cause {number}"): number / 100 for number in range(1, 9)} | {(new, "cause 2"): 0.6}
    replies = [extracted(new), duplicate(None), placed("N7")]
    memory, outcomes, script, _ = diagnose(memory_of([1, 1], *[[1]] * 6), replies, cosines)
    shown = [line for line in script.requests[2].splitlines() if "for example" in line]
    assert [line[:2] for line in shown] == ["N1", "N7", "N6", "N5", "N4"]
    assert shown[0] == "N1: skill 1 (for example: cause 2)"
    assert (outcomes, memory.causes[-1].node_id, len(memory.nodes)) == (["new"], "N7", 7)


def test_similar_nodes_merge_when_the_diagnostician_agrees_and_the_new_label_is_compared_again():
    label, merged, widest = phrase("algebra"), phrase("symbols"), phrase("notation")
    cosines = {(label, "skill 1"): 0.9, (label, "skill 2"): 0.8, (merged, "skill 3"): 0.7, (widest, "skill 1"): 0.5}
    replies = [extracted(phrase("signs")), placed(), *({"merged_label": m} for m in (None, merged, widest))]
    memory, _, _, diagnostician = diagnose(memory_of([1], [4], [0]), replies, cosines)
    assert [(node.id, node.label) for node in memory.nodes] == [("N1", "skill 1"), ("N2", widest)]
    assert [(cause.node_id, cause.frequency) for cause in memory.causes] == [("N1", 1), ("N2", 4), ("N2", 0), ("N2", 1)]
    assert diagnostician.calls["merge"] == 3


@pytest.mark.parametrize(
    ("replies", "step"),
    [
        (['{"divergence": "cut o'], "extract"),
        ([""], "extract"),
        (["[]"], "extract"),
        ([extracted("C1")], "extract"),  # not targeted
        ([extracted("None")], "extract"),
        ([extracted(phrase("the 7 apples"))], "extract"),
        ([extracted(phrase("very " * 11 + "long phrases"))], "extract"),
        ([extracted(phrase("signs")), duplicate("C9")], "deduplicate"),
        ([extracted(phrase("signs")), duplicate(None), placed("N9")], "place"),
    ],
)
def test_an_unusable_reply_is_counted_and_adds_nothing(replies, step):
    memory, outcomes, _, diagnostician = diagnose(memory_of([1]), replies, {(phrase("signs"), "cause 1"): 0.9})
    assert (outcomes, frequencies(memory), len(memory.nodes)) == (["unusable"], [1], 1)
    assert diagnostician.unusable_replies == {step: 1}


def test_a_short_cause_is_taken_as_it_is():
    memory, outcomes, _, _ = diagnose(memory_of(), [extracted("Carry the tens"), placed()], {})
    assert (outcomes, memory.causes[0].description) == (["new"], "Carry the tens")


@pytest.mark.parametrize(
    ("recipe", "cause", "is_copy"),
    [
        ("qwen3-4b", "Check each root of a squared equation against the original equation before accepting it.", True),
        ("qwen3-4b", "check every root of a squared equation against the original equation before accepting it", True),
        ("qwen3-4b", "Check each sign when expanding a squared difference in an equation", False),
        ("smoke", "Choose subtraction rather than addition when one amount is fewer than another amount is", True),
        ("smoke", "Convert between units of measurement so that quantities can be combined", True),
        ("smoke", "Choose division when an amount is shared equally", False),
    ],
)
def test_a_copy_of_the_prompts_example_is_recognised(recipe, cause, is_copy):
    assert load_recipe(recipe).diagnostician.prompts.shows(cause) == is_copy


def test_an_unusable_merge_reply_keeps_the_failure_and_both_nodes():
    replies = [extracted(phrase("signs")), placed(), "{"]
    memory, outcomes, _, diagnostician = diagnose(memory_of([1]), replies, {(phrase("algebra"), "skill 1"): 0.9})
    assert (outcomes, len(memory.nodes), diagnostician.unusable_replies) == (["new"], 2, {"merge": 1})


class Oracle:
    """Knows that descriptions with the same first letter are one cause. Every description is near every other."""

    def __init__(self, rng, unusable_share):
        self.rng, self.unusable_share = rng, unusable_share

    def cosines(self, queries, texts):
        return [[0.9] * len(texts) for _ in queries]

    def sample(self, prompts, sampling, n=1):
        return [
            [Completion(json.dumps(self.reply(p.messages[-1]["content"], p.schema["properties"])))] for p in prompts
        ]

    def reply(self, request, fields):
        topics = re.findall(r"(?:(\w+): )?Handle (\w+) with care", request)
        if "cause" in fields:
            return extracted(phrase(topics[0][1]))
        if self.rng.random() < self.unusable_share:
            return {}
        if "duplicate_of" in fields:
            return duplicate(next((name for name, topic in topics[1:] if topic[0] == topics[0][1][0]), None))
        return {"skill": phrase(topics[0][1]), "node": None} if "skill" in fields else {"merged_label": None}


@given(st.lists(st.text("abcdefghij", min_size=2, max_size=2), max_size=70), st.sampled_from([0, 0.2]))
def test_waves_make_no_duplicate_cause_and_count_each_failure_once(topics, unusable_share):
    oracle, draft, filed = Oracle(random.Random(0), unusable_share), MemoryDraft(Memory(), PAPER), []
    diagnostician = Diagnostician(oracle, DiagnosticianPrompts(), Sampling(9, 0, 1), "maths")
    failures = [Failure("q", phrase(topic), "1", (), "F", "A", "optimization") for topic in topics]
    diagnoses = WaveDiagnoser(draft, diagnostician, oracle, DiagnosisSettings()).diagnose(failures, filed.append)
    causes = {cause.id: cause for cause in draft.commit({}, {}).causes}
    letters = {cause.id: cause.description.split()[1][0] for cause in causes.values()}
    assert len(set(letters.values())) == len(causes) == sum(each.outcome == "new" for each in diagnoses)
    assert all(
        letters[each.cause_id] == topic[0] for each, topic in zip(diagnoses, topics, strict=True) if each.cause_id
    )
    assert all(cause.frequency == sum(each.cause_id == cause.id for each in diagnoses) for cause in causes.values())
    assert sum(filed) == len(topics)
    assert unusable_share or (all(each.cause_id for each in diagnoses) and diagnostician.batches <= 16)


@given(st.lists(st.text("abcdefghij", min_size=2, max_size=2), max_size=70))
def test_waves_agree_with_one_failure_at_a_time(topics):
    def filed_by(kind):
        oracle, draft = Oracle(random.Random(0), 0), MemoryDraft(Memory(), PAPER)
        diagnostician = Diagnostician(oracle, DiagnosticianPrompts(), Sampling(9, 0, 1), "maths")
        failures = [Failure("q", phrase(topic), "1", (), "F", "A", "optimization") for topic in topics]
        diagnoses = kind(draft, diagnostician, oracle, DiagnosisSettings()).diagnose(failures)
        memory = draft.commit({}, {})
        return diagnoses, memory.nodes, [(c.description, c.node_id, c.frequency) for c in memory.causes]

    assert filed_by(WaveDiagnoser) == filed_by(Diagnoser)


def test_one_bad_reply_costs_one_of_the_failures_that_share_a_wording():
    memory, outcomes, _, _ = diagnose(memory_of(), [*[extracted(phrase("signs"))] * 5, "{", placed()], {}, [()] * 5)
    assert (outcomes, frequencies(memory)) == (["unusable", "new", *["duplicate"] * 3], [4])
