import json
from collections import Counter
from pathlib import Path

import pytest

from diagevo.cli import main
from diagevo.method.candidates import DROP_REASONS
from diagevo.method.glossary import FATES
from diagevo.recipe.reading import bundled_names, load_recipe


def test_init_writes_each_bundled_recipe_with_its_own_values(tmp_path):
    for name in bundled_names():
        assert main(["init", name, "--dir", str(tmp_path)]) == 0
        path = tmp_path / f"my-{Path(name).name}.yaml"
        assert load_recipe(path) == load_recipe(name)
        assert len(path.read_text().splitlines()) < 40


def test_init_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"my-smoke.yaml", "fsdp.yaml", "slurm.sh"} <= {path.name for path in files}
    for path in files:
        path.write_text("mine")
    (config := Path("recipes/accelerate_configs/ddp.yaml")).unlink()
    assert main(["init"]) == 0
    assert [path.name for path in files if path.read_text() != "mine"] == [config.name]
    assert "my-smoke.yaml exists, and is left as it is" in capsys.readouterr().err
    assert main(["init", "--dir", "my-smoke.yaml"]) == main(["init", "smok"]) == 2


def tried(capsys, *overrides, count=24):
    assert main(["try", "tiny.yaml", "--json", "--count", str(count), "--set", "seed=0", *overrides]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_trial_counts_its_own_candidates_and_leaves_nothing(stored_run, capsys):
    before = set(Path().rglob("*"))
    trial = tried(capsys, "solver.max_updates=1000", "curriculum.candidates=1200")
    assert set(Path().rglob("*")) == before
    fates = Counter(row["reason"] for row in trial["candidates"])
    assert (fates.total(), trial["fates"]) == (24, fates)
    size = trial["curriculum"]
    assert size["low"] < size["expected"] == 50 * fates["kept"] < size["high"]
    assert {len(row["responses"]) for row in trial["candidates"] if row["reason"] in ("kept", "too_hard")} == {6}
    assert trial["candidates"][0]["question"] in trial["prompts"]["solver"]
    assert any(row["failed_response"] in trial["prompts"]["diagnostician"] for row in trial["diagnoses"])
    assert any(row["cause"] for row in trial["diagnoses"])
    assert any("raise curriculum.candidates" in problem for problem in trial["problems"])


@pytest.mark.parametrize("role", ["challenger", "solver", "diagnostician"])
def test_a_limit_that_cuts_completions_off_is_named(stored_run, capsys, role):
    trial = tried(capsys, f"{role}.max_completion_tokens=3", count=8)
    assert trial["shares"]["cut_off"][role] == 1
    assert [name for name, part in trial["shares"]["cut_off"].items() if part > 0.5] == [role]
    assert f"raise {role}.max_completion_tokens, which is 3" in trial["problems"][0]
    assert trial["shares"]["malformed"] == (role == "challenger")
    assert (trial["curriculum"]["expected"] == 0) == (role != "diagnostician")


def test_a_trial_takes_what_the_recipe_starts_from_and_the_users_questions(stored_run, capsys):
    trial = tried(capsys, "start.run=v1", "rounds=3", "questions.data=sums.jsonl", "questions.share=0.1")
    assert {row["mode"] for row in trial["candidates"]} >= {"free", "single", "given"}
    assert main(["try", "tiny.yaml", "--count", "0"]) == main(["try", "tiny.yaml", "--set", "start.curriculum=v1"]) == 2


def test_a_trial_drops_the_questions_of_a_contested_cause(stored_run, capsys):
    assert tried(capsys, "start.run=v1", "rounds=3", "memory.contested_above=0")["fates"]["contested"]


def test_every_fate_is_explained():
    assert set(DROP_REASONS) <= set(FATES)
