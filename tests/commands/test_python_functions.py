"""The functions for people with their own trainer."""

import re
from pathlib import Path

import pytest
from datasets import Dataset
from helpers import REPOSITORY, boxed, memory_of, other_steps, write_rows

import diagevo
from diagevo import InputError
from diagevo.cli import main

ROWS = [
    {"question": "What is 6 * 7?", "responses": boxed(42, 42, 42, 48)},
    {"question": "What is 9 - 4?", "responses": boxed(5, 5, 5, 5)},
]
STEPS = """
class Steps:
    def extract(self, failures):
        return [next(iter(each.causes), "Multiply with care") for each in failures]
""" + other_steps("Arithmetic")


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "steps.py").write_text(STEPS)
    return {"diagnosis": {"steps": f"{tmp_path}/steps.py:Steps"}}


def test_a_list_a_dataset_and_a_file_are_filtered_as_the_command_does(tmp_path):
    path = write_rows(tmp_path / "samples.jsonl", ROWS)
    assert main(["filter", str(path), "--output", str(tmp_path / "kept.parquet")]) == 0
    expected = diagevo.load_curriculum(tmp_path / "kept.parquet").to_list()
    assert [(row["pseudo_label"], row["p1"]) for row in expected] == [("42", 0.75)]
    for samples in (ROWS, Dataset.from_list(ROWS), path, str(path)):
        assert diagevo.filter_samples(samples).to_list() == expected
    assert list(diagevo.filter_samples(ROWS, all=True)["reason"]) == ["kept", "too_easy"]
    nothing = diagevo.filter_samples(ROWS, p_high=0.5, response_column="responses")
    assert (len(nothing), nothing.column_names) == (0, list(expected[0]))


@pytest.mark.parametrize(
    ("samples", "settings", "message"),
    [
        (ROWS, {"plow": 0.1}, "plow is not a setting"),
        (ROWS, {"tau": 0}, "tau"),
        ([], {}, "one row"),
        (["a"], {}, "dicts"),
    ],
)
def test_bad_input_is_named(samples, settings, message):
    with pytest.raises(InputError, match=message):
        diagevo.filter_samples(samples, **settings)


def test_each_call_adds_a_round_in_which_a_cause_grows_or_is_mastered(recipe, tmp_path):
    first = diagevo.diagnose(ROWS, recipe)
    assert (first.round, [(cause.description, cause.frequency) for cause in first.causes]) == (
        1,
        [("Multiply with care", 1)],
    )
    first.save(tmp_path / "first.json")
    assert diagevo.load_memory(tmp_path / "first.json") == first
    again = diagevo.diagnose(ROWS, recipe, memory=tmp_path / "first.json")
    assert (again.round, [cause.frequency for cause in again.causes]) == (2, [2])

    solved = ROWS[1] | {"cause_ids": ["C1"]}
    several = [solved | {"question": f"What is {n} - {n - 5}?"} for n in range(9, 13)]
    states = [diagevo.diagnose(rows, recipe, again).causes[0].state for rows in ([solved] * 4, several)]
    assert states == ["active", "mastered"]
    ties = [{"question": f"Tie {n}", "responses": boxed(1, 2, 3, 4), "cause_ids": ["C1"]} for n in range(4)]
    assert diagevo.diagnose([*several, *ties], recipe, again).causes[0].state == "active"
    # Agreeing on a wrong answer is no mastery where the right one is known.
    [cause] = diagevo.diagnose([solved | {"answer": "6"}], recipe, again).causes
    assert (cause.frequency, cause.history[-1].accuracy) == (6, 0)
    with pytest.raises(InputError, match="C9"):
        diagevo.diagnose([solved | {"cause_ids": ["C9"]}], recipe, again)


def test_the_command_needs_no_model_with_all_four_steps_and_notices_a_changed_one(recipe, tmp_path, capsys):
    command = ["diagnose", str(write_rows(tmp_path / "samples.jsonl", ROWS)), "--output", str(tmp_path / "why")]
    command += ["--diagnostician", "./absent", "--set", f"diagnosis.steps={recipe['diagnosis']['steps']}"]
    assert main(command) == main(command) == 0
    (tmp_path / "steps.py").write_text(STEPS.replace("care", "speed"))
    assert main(command) == 2
    assert "plugins.diagnosis.steps" in capsys.readouterr().err


def test_prompts_target_the_causes_that_they_name():
    memory = memory_of([5, 0], [5])
    requests = diagevo.challenger_prompts(memory, 200, seed=1)
    assert requests.column_names == ["prompt", "mode", "cause_ids"]
    assert set(requests["mode"]) == {"free", "single", "stitched"}
    for row in requests:
        assert re.findall(r"cause (\d)", row["prompt"][-1]["content"]) == [name[1:] for name in row["cause_ids"]]
    assert requests.to_list() == diagevo.challenger_prompts(memory, 200, seed=1).to_list()
    assert requests.to_list() != diagevo.challenger_prompts(memory, 200, seed=2).to_list()
    assert set(diagevo.challenger_prompts(memory, 20, {"targeting": {"epsilon": 1.0}})["mode"]) == {"free"}


@pytest.mark.models
@pytest.mark.slow
def test_the_guide_works_as_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/samples.md").read_text(), re.DOTALL):
        exec(re.sub(r"(?m)^   ", "", block), names)
    assert (names["memory"].round, names["curriculum"][0]["pseudo_label"], len(names["requests"])) == (2, "2", 8)
    assert diagevo.load_memory(Path("memory.json")).round == 1


def test_a_row_with_one_response_joins_rows_with_lists():
    rows = [{"question": "Q", "responses": [r"\boxed{1}", r"\boxed{2}"]}, {"question": "Q", "response": r"\boxed{2}"}]
    [row] = diagevo.filter_samples(rows)
    assert (row["pseudo_label"], len(row["responses"])) == ("2", 3)


def test_a_programs_output_is_its_gold_answer():
    sample = {"code": "def f(x):\n    return [x]", "input": "1", "output": "[1]", "responses": [r"\boxed{[1]}"] * 2}
    assert diagevo.filter_samples([sample], all=True)[0]["label_correct"]
