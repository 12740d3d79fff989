"""What a plug-in is given, what it may return, and which ones are never run. Whole runs are in `tests/run`."""

import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import STORED, boxed, memory_of, proposal_of, responses_with
from hypothesis import given
from hypothesis import strategies as st

import diagevo
from diagevo import DiagevoError, InputError, Problem, Tally, Task
from diagevo.method.candidates import drop_counts, p1_by_cause
from diagevo.method.diagnosis.failures import Attempt, collect_failures
from diagevo.method.diagnosis.steps import Comparison, Placement, Skill
from diagevo.method.pool import Pool
from diagevo.method.protocols import Completion
from diagevo.method.records import Failure, Target
from diagevo.method.voting import labelled_votes
from diagevo.recipe.plugins import BUILT_IN
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.rules import DiagnosisSteps, Rules
from diagevo.tasks.answers import TextAnswers

VOTES, MEMORY, SKILL = diagevo.tally(responses_with(2, 1, 1)), memory_of([1, 0]), Skill("label", "example")
CALLS = {
    "filter.rule": lambda recipe: Rules(recipe).filter("INPUT", VOTES),
    "labels.rule": lambda recipe: Rules(recipe).task.choose_label(Problem("INPUT"), VOTES),
    "targeting.rule": lambda recipe: Rules(recipe).target(MEMORY, random.Random(0)),
    "challenger.reward": lambda recipe: Rules(recipe).challenger_reward(["INPUT", None], [VOTES, None], None),
    "solver.reward": lambda recipe: Rules(recipe).solver_reward(
        [Problem("?")] * 2, completions=["INPUT", "b"], pseudo_label=["1", "2"]
    ),
    "answers.equality": lambda recipe: Rules(recipe).task.answers_equal("INPUT", "b"),
}
BATCHES = {
    "extract": [Failure("q", "INPUT", "1", (), "F", "A", "optimization")],
    "deduplicate": [Comparison("INPUT", {"C1": "cause 1"})],
    "place": [Placement("INPUT", {"N1": SKILL})],
    "merge": [(SKILL, SKILL)],
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recipe_with(key, code, *overrides):
    Path("mine.py").write_text(code)
    return load_recipe({"model": {"name": "none"}}, [f"{key}=mine.py:mine", *overrides])


def returning(expression):
    return f"import numpy as np\ndef mine(*_, **__):\n    return {expression}\n"


@pytest.mark.parametrize("key", CALLS)
@pytest.mark.parametrize("statement", ["{}['absent']", "raise SystemExit(0)"])
def test_a_failure_shows_the_name_the_input_and_the_traceback(key, statement):
    with pytest.raises(DiagevoError) as failure:
        CALLS[key](recipe_with(key, f"def mine(*_, **__):\n    {statement}\n"))
    assert not isinstance(failure.value, InputError)
    shown = "cause 1" if key == "targeting.rule" else "INPUT"
    assert all(part in str(failure.value) for part in (f"mine.py:mine ({key})", shown, 'mine.py", line 2', statement))


@pytest.mark.parametrize(
    ("key", "result"),
    [
        *(("filter.rule", each) for each in ("True", "False", "''", "'kept'", "['a']", r"'\ud800'")),
        *(("labels.rule", each) for each in ("4", "' '", "b'4'")),
        *(("targeting.rule", each) for each in ("'C1'", "None", "['C9']", "['C1', 'C1']", "[['C1']]", "[1, 2, 3]")),
        *(("challenger.reward", each) for each in ("1.0", "[1.0]", "[1, None]", "[1, float('nan')]", "'ab'")),
        *(("solver.reward", each) for each in ("None", "[1, '2']", "[1, 2, 3]", "np.ones((2, 1))", "{0: 1, 1: 1}")),
    ],
)
def test_a_wrong_result_is_refused_and_shown(key, result):
    with pytest.raises(DiagevoError, match=rf"(?s)mine.py:mine \({key}\) returned .*, but .*Its input was"):
        CALLS[key](recipe_with(key, returning(result)))


@pytest.mark.parametrize("result", ["(1, 0)", "np.array([1, 0])", "[np.float32(1), np.False_]", "[True, False]"])
def test_rewards_may_be_any_numbers(result):
    rewards = CALLS["solver.reward"](recipe_with("solver.reward", returning(result)))
    assert [(type(each), each) for each in rewards] == [(float, 1), (float, 0)]


def test_a_reward_may_be_asynchronous_as_in_trl():
    code = "async def mine(completions, **_):\n    return [len(each) for each in completions]"
    assert CALLS["solver.reward"](recipe_with("solver.reward", code)) == [5, 1]


def step(name, result):
    code = f"class mine:\n    def {name}(self, batch):\n        return {result}\n"
    return getattr(DiagnosisSteps(recipe_with("diagnosis.steps", code), None, MEMORY), name)(BATCHES[name])


@pytest.mark.parametrize(
    ("name", "result"),
    [
        *(("extract", each) for each in ("[]", "[3]", "['C9']", "'a'")),
        *(("deduplicate", each) for each in ("['C2']", "[False]")),
        *(("place", each) for each in ("['N2']", "['']")),
        ("merge", "[True]"),
    ],
)
def test_a_wrong_result_of_a_step_is_refused(name, result):
    with pytest.raises(DiagevoError, match=r"mine.py:mine \(diagnosis.steps\) returned"):
        step(name, result)


def test_what_the_steps_may_return():
    assert [step("extract", each)[0].cause for each in ("['C2']", "['Carry']", "[None]")] == ["C2", "Carry", None]
    assert [step("place", each)[0] for each in ("['N1']", "['Sums']", "[None]")] == ["N1", "Sums", "INPUT"]
    with pytest.raises(InputError, match="must be a class with any of extract"):
        DiagnosisSteps(recipe_with("diagnosis.steps", "class mine:\n    def extrct(self): ..."), None, MEMORY)


@pytest.mark.parametrize(
    ("code", "cause"), [("def mine(:", "SyntaxError"), ("import absent", "No module"), ("mine = 3", "has no function")]
)
def test_a_file_that_cannot_be_loaded_says_why(code, cause):
    with pytest.raises(InputError, match=cause):
        CALLS["filter.rule"](recipe_with("filter.rule", code))


def test_a_file_may_use_dataclasses_and_find_its_data():
    Path("label.txt").write_text("7")
    code = (
        "from __future__ import annotations\nimport dataclasses, pathlib\n"
        "@dataclasses.dataclass\nclass Box:\n    text: str\n"
        "def mine(question, tally):\n    return Box(pathlib.Path(__file__).with_name('label.txt').read_text()).text"
    )
    assert CALLS["labels.rule"](recipe_with("labels.rule", code)) == "7"


def test_a_wrapped_built_in_goes_by_the_recipe_and_elsewhere_by_the_paper():
    recipe = recipe_with("filter.rule", "from diagevo import confidence_filter as mine", "filter.p_low=0.6")
    assert (CALLS["filter.rule"](recipe), diagevo.confidence_filter("INPUT", VOTES)) == ("too_hard", None)
    assert (recipe.stops_votes_early, load_recipe("smoke").stops_votes_early) == (False, True)


def judged(recipe, **ballots):
    rules = Rules(recipe)
    solve = lambda wanted: [Completion(*boxed(ballots[each.question][number])) for each, number in wanted]  # noqa: E731
    pool = Pool(rules.task, solve, rules.filter, 4)
    pool.add([proposal_of(name, Target(("C1",)), "", name) for name in ballots])
    return pool.candidates


def test_a_users_label_has_its_true_share_a_window_and_no_ratio_test():
    code = "def mine(question, tally):\n    return None if question == 'skip' else '1/2'"
    ballots = {"outvoted": [0.5, 9, 9, 9], "easy": [0.5] * 4, "missed": [9] * 4, "skip": [9, 9, 8, 7]}
    candidates = judged(recipe_with("labels.rule", code), **ballots)
    assert [each.reason for each in candidates] == ["kept", "too_easy", "too_hard", "no_label"]
    assert candidates[0].tally == Tally((("1/2", 1), ("9", 3)), 4)
    assert p1_by_cause(candidates) == {"C1": [0.25, 1, 0]}


@pytest.mark.parametrize("name", ["majority", "diagevo:majority_label", "diagevo.recipe.built_in:majority_label"])
def test_a_tied_vote_is_dropped_however_the_majority_is_named(name):
    recipe = load_recipe("smoke", [f"labels.rule={name}"])
    assert [each.reason for each in judged(recipe, tied=[1, 1, 2, 2])] == ["ambiguous"]
    assert recipe == load_recipe("smoke")


def test_the_executed_label_named_by_its_path_compares_values():
    by_path = load_recipe({"model": {"name": "none"}}, ["labels.rule=diagevo.recipe.built_in:executed_label"])
    assert not Rules(by_path).task.answers_equal("1", "True")
    assert by_path == load_recipe({"model": {"name": "none"}}, ["labels.rule=execute"])


def test_a_built_in_that_a_plug_in_calls_from_a_thread_goes_by_the_recipe():
    code = (
        "import diagevo\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "def mine(*both):\n    return ThreadPoolExecutor().submit(diagevo.confidence_filter, *both).result()"
    )
    assert CALLS["filter.rule"](recipe_with("filter.rule", code, "filter.p_low=0.6")) == "too_hard"


def test_the_expression_rule_overrules_a_majority_that_cannot_be_right():
    ballots = {"3 of 8 go": ["3 - 8"] * 3 + ["8 - 3"], "2 and 6": ["2 + 6", "6 + 2", "6 - 2", "6 - 2"], "5": [5] * 4}
    recipe = load_recipe("smoke", ["labels.rule=expression"])
    assert [(each.reason, each.tally and each.tally.label) for each in judged(recipe, **ballots)] == [
        ("kept", "8 - 3"),
        *[("no_label", None)] * 2,
    ]
    lenient = load_recipe("smoke", ["labels.rule=expression", "filter.tau=1"])
    assert [each.reason for each in judged(lenient, **ballots)] == ["kept", "kept", "no_label"]


def test_where_no_response_has_the_label_a_failure_is_set_against_the_label_alone():
    candidates = judged(recipe_with("labels.rule", returning("'42'"), "filter.p_low=0"), missed=[9] * 4)
    attempts = [Attempt("missed", 1, *boxed(9), reward=5.0)]
    [failure] = collect_failures(Task(), attempts, candidates)
    assert (failure.agreeing_source, diagevo.extract_answer(failure.agreeing_response)) == ("label", "42")


def test_a_users_filter_replaces_the_window_but_cannot_keep_a_question_without_a_label():
    code = "def mine(question, tally):\n    return 'rude' if question == 'darn' else None"
    candidates = judged(recipe_with("filter.rule", code), easy=[1] * 4, darn=[1, 1, 2, 3], blank=[None] * 4)
    assert [each.reason for each in candidates] == ["kept", "rude", "no_answer"]
    assert {reason: count for reason, count in drop_counts(candidates).items() if count} == {"no_answer": 1, "rude": 1}


@given(st.lists(st.sampled_from([*"abc", None]), min_size=1, max_size=12), st.sampled_from("abcd"))
def test_a_label_moves_votes_and_never_adds_or_loses_any(answers, label):
    tally = labelled_votes(TextAnswers(), Problem("?", label), answers)
    assert (tally.label, tally.p1, tally.total) == (label, answers.count(label) / len(answers), len(answers))
    assert np.sum([count for _, count in tally.votes]) == len(answers) - answers.count(None)


@pytest.mark.parametrize("key", BUILT_IN)
@pytest.mark.parametrize("place", ["marked", "beside-a-manifest", "hub/models--a--b/snapshots/main"])
def test_a_plug_in_that_a_release_names_is_refused_until_the_user_names_it(key, place):
    section, _, name = key.partition(".")
    (folder := Path(place)).mkdir(parents=True)
    if place == "beside-a-manifest":
        shutil.copy(next(STORED.glob("v1-release/**/diagevo.json")), folder)
    (folder / "parent.yaml").write_text(f"{section}: {{{name}: 'os:system'}}" if name else f"{key}: os:system")
    mark = "released: true\n" * (place == "marked")
    (folder / "recipe.yaml").write_text(f"{mark}extends: parent.yaml\nmodel: {{name: none}}")
    for source in (folder / "recipe.yaml", {"extends": str(folder / "recipe.yaml")}):
        with pytest.raises(InputError, match=rf"never run.*--set {re.escape(key)}="):
            load_recipe(source)
        assert list(load_recipe(source, [f"{key}=mine.py:mine"]).plugins.values()) == ["mine.py:mine"]


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("solver.trl.max_steps=3", "max_updates"),
        ("challenger.trl.temperature=0.5", "samples the rollouts itself"),
        ("solver.trl.hub_token=abc", "releases itself"),
        ("solver.trl.bf16=true", "runtime"),
        ("lora.peft.r=3", "lora.rank"),
        ("lora.peft.init_lora_weights=pissa", "base weights"),
        ("filter.rule=mine", "confidence, FILE.py:NAME or MODULE:NAME"),
    ],
)
def test_an_option_that_would_be_ignored_or_do_harm_is_refused(setting, advice):
    with pytest.raises(InputError, match=advice):
        load_recipe("smoke", [setting])
