"""A run builds on its best round and hands it over. Training is real, and most scores are scripted."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import largest_change
from transformers import AutoModelForCausalLM, AutoTokenizer

import diagevo
from diagevo.base.files import sha256
from diagevo.cli import main
from diagevo.models.loading import load_format
from diagevo.recipe.reading import load_recipe
from diagevo.store.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("stored_material")
SHORT = ["challenger.max_updates=0", "solver.max_updates=1", "diagnosis.max_failures=2", "curriculum.candidates=24"]
VALIDATED = ["stopping.validation=held-out.jsonl", "stopping.patience=null"]
WEIGHTS = "model.safetensors"


def run(name, *settings, recipe="tiny.yaml", command="run"):
    return main([*command.split(), recipe, "--output-dir", name, "--set", *SHORT, *settings])


def last_line(capsys):
    return capsys.readouterr().out.splitlines()[-1]


def test_a_clearly_worse_round_is_neither_built_on_nor_handed_over(marks, capsys):
    marks.update({0: 0.2, 1: 0.6, 2: 0.1, 3: 0.5875})
    root = Path("run")
    assert run("run", *VALIDATED, "rounds=3", "runtime.keep_checkpoints=1") == 0
    line = last_line(capsys)
    assert all(text in line for text in ("round 1, with 60.0%", "+40.0 points", "run/model"))
    assert sha256(root / "model" / WEIGHTS) == sha256(root / "round-001/solver" / WEIGHTS)
    assert AutoTokenizer.from_pretrained(root / "model").vocab_size
    for stage in ("train_challenger", "vote", "train_solver"):
        assert f"round-001/solver/{WEIGHTS}" in RunDirectory(root).record(3, stage).inputs
    assert largest_change(root / "round-001/solver" / WEIGHTS, root / "round-003/solver" / WEIGHTS) < 1.1e-4  # one step
    assert [record.round for record in diagevo.load_memory(root).causes[0].history] == [1, 2, 3]
    assert not (root / "round-003/set_aside.json").exists()  # it is worse, but not clearly
    assert (
        "it started from the solver of round 1, because round 2 was clearly worse" in (root / "report.html").read_text()
    )
    assert main(["show", "run", "--round", "3"]) == 0
    assert "Votes of the solver of round 1," in capsys.readouterr().out

    assert main(["compare", "run/eval/untrained", "run"]) == 0
    assert "B: run/eval/round-001" in capsys.readouterr().out

    assert run("run", *VALIDATED, "rounds=3") == 0  # round 2 is judged by its stored scores
    assert last_line(capsys) == line
    assert main(["publish", "run", "--to-dir", "out", "--license", "mit"]) == 0
    assert "| 20.0 | +40.0 (" in Path("out/round-001/solver/README.md").read_text()
    for source in ("run", "out"):
        assert run(f"from-{source}", f"start.run={source}", "rounds=2") == 0
        assert sha256(Path(f"from-{source}/round-001/solver", WEIGHTS)) == sha256(root / "model" / WEIGHTS)


@pytest.mark.slow
def test_a_run_that_only_does_harm_has_no_model_and_cannot_be_continued_by_default(capsys):
    """Nothing is scripted here. The learning rate wrecks the solver."""
    harmful = ["stopping.validation=held-out.jsonl", "evaluation.max_completion_tokens=16", "solver.learning_rate=1"]
    assert run("run", *harmful, "stopping.patience=2", "rounds=5") == 0
    assert "No round of this run helped: the best is the untrained model" in last_line(capsys)
    assert (RunDirectory(Path("run")).rounds(), Path("run/model").exists()) == ([1, 2], False)
    assert not any("solver" in name for name in RunDirectory(Path("run")).record(2, "train_solver").inputs)
    assert main(["status", "run"]) == main(["publish", "run", "--to-dir", "out", "--license", "mit"]) == 0
    assert "run: finished" in capsys.readouterr().out
    for source in ("run", "out"):
        assert run("more", f"start.run={source}", "rounds=3") == 2
        assert "set start.round to one of [1, 2]" in capsys.readouterr().err
    assert run("more", "start.run=run", "start.round=2", "rounds=3", command="run --dry-run") == 0


def test_a_model_is_withdrawn_when_validation_shows_that_it_is_worse(marks, capsys):
    assert main(["run", "v1/recipe.yaml"]) == 0
    assert "last round, 2. Its gain is not measured" in last_line(capsys)
    assert sha256(Path("v1/model", WEIGHTS)) == sha256(Path("v1/round-002/solver", WEIGHTS))
    marks.update({0: 0.9})
    assert main(["run", "v1/recipe.yaml", "--set", *VALIDATED]) == 0
    assert (Path("v1/model").exists(), RunDirectory(Path("v1")).round_before(3, "solver")) == (False, 0)
    assert main(["run", "v1/recipe.yaml", "--set", "stopping=null"]) == 0
    assert (Path("v1/model").exists(), RunDirectory(Path("v1")).round_before(3, "solver")) == (True, 2)


def test_each_tasks_score_is_printed_once_for_a_model(marks, capsys):
    Path("new.jsonl").write_text('{"question": "What is 6 * 7?", "answer": "42"}')
    assert main(["run", "v1/recipe.yaml", "--set", *VALIDATED, "evaluation.data=new.jsonl"]) == 0
    rows = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert (rows.count("new"), rows.count("validation")) == (3, 3)


def test_a_folder_of_the_users_is_not_taken_for_the_result(marks, capsys):
    shutil.copytree("tiny-model", "v1/model")
    assert main(["run", "v1/recipe.yaml"]) == 0
    assert "Its solver is in v1/round-002/solver" in last_line(capsys)
    assert sha256(Path("v1/model", WEIGHTS)) == sha256(Path("tiny-model", WEIGHTS))


def test_a_continued_run_keeps_the_round_that_it_started_from_if_that_is_best(marks, capsys):
    marks.update({0: 0.2, 2: 0.6, 3: 0.1})
    assert run("more", *VALIDATED, "start.run=v1", "rounds=3", "runtime.keep_checkpoints=1") == 0
    assert "round 2, with 60.0%" in last_line(capsys)
    assert sha256(Path("more/model", WEIGHTS)) == sha256(Path("v1/round-002/solver", WEIGHTS))


def test_single_stages_do_not_build_on_a_clearly_worse_round_either(marks):
    marks.update({1: 0.9, 2: 0.1})
    command = ["stage", "train_challenger", "v1/recipe.yaml", "--round", "3", "--set", "rounds=3", *VALIDATED]
    assert main(command) == 0
    assert f"round-001/solver/{WEIGHTS}" in RunDirectory(Path("v1")).record(3, "train_challenger").inputs


def test_a_lora_run_hands_over_a_whole_model():
    from peft import PeftModel

    assert main(["run", "questions/recipe.yaml"]) == 0
    adapted = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained("tiny-model"), "questions/round-002/solver"
    )
    merged, tokens = AutoModelForCausalLM.from_pretrained("questions/model"), torch.tensor([[5, 6, 7]])
    assert not Path("questions/model/adapter_config.json").exists()
    recipe = load_recipe("questions/recipe.yaml")
    prompt = Path("questions/model/prompt.txt").read_text().replace("{{question}}", "How many?")
    assert prompt == load_format(recipe.model).text(recipe.solver_prompt("How many?"))
    assert Path("questions/model", WEIGHTS).stat().st_mode == Path("questions/model/config.json").stat().st_mode
    assert torch.allclose(merged(tokens).logits, adapted(tokens).logits, atol=1e-5)
    assert not torch.equal(merged(tokens).logits, AutoModelForCausalLM.from_pretrained("tiny-model")(tokens).logits)


def test_the_best_round_of_a_stored_run_is_followed_and_a_guess_from_warnings_is_not(capsys):
    best = json.loads(Path("validation/best.json").read_text())
    Path("validation/best.json").write_text(json.dumps(best | {"round": 1}))
    assert run("more", "start.run=validation", "rounds=9", recipe="lora.yaml", command="run --dry-run") == 0
    assert "continues from round 1 of validation, its best" in capsys.readouterr().out
    assert run("more", "start.run=signals", recipe="lora.yaml", command="run --dry-run") == 0
    assert "its last, whose gain is not measured" in capsys.readouterr().out


def test_patience_needs_something_to_measure_on(capsys):
    assert run("run", "stopping.patience=1") == 2
    assert "stopping.patience needs something to measure on" in capsys.readouterr().err
    assert run("run", "stopping.validation=absent.csv") == 2
    assert not list(Path("run").glob("round-*"))


@pytest.mark.parametrize("command", ["run", "run --dry-run"])
def test_validation_and_test_questions_must_differ_in_content(command, capsys):
    Path("test.csv").write_text("problem,gold\nWhat is 3 + 4?,7\nCY HAS 5 PENS  and gets 2. How many?,7\n")
    assert run("run", *VALIDATED, "evaluation.data=test.csv", command=command) == 2
    assert "have the same questions (1 in all)" in capsys.readouterr().err
    assert not list(Path("run").glob("round-*"))


def test_a_run_is_not_scored_on_the_questions_that_chose_its_round(capsys):
    assert main(["eval", "validation", "--data", shutil.copy("held-out.jsonl", "test.jsonl")]) == 2
    assert "have the same questions" in capsys.readouterr().err


def test_adapters_stay_on_the_weights_that_they_were_trained_on(capsys):
    def another(folder):
        model = AutoModelForCausalLM.from_pretrained("tiny-model")
        model.lm_head.weight.data[3, 3] += 0.01
        model.save_pretrained(shutil.copytree("tiny-model", folder, dirs_exist_ok=True) if folder != "base" else folder)

    shutil.copytree("tiny-model", "base")
    assert run("run", "model.name=base", "rounds=1", recipe="lora.yaml") == 0
    assert main(["publish", "run", "--to-dir", "out", "--license", "mit", "--weights", "adapter"]) == 0
    another("other")
    resharded = shutil.copytree("tiny-model", "resharded", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained("tiny-model").save_pretrained(resharded, max_shard_size="100KB")
    for source in ("run", "out", "signals"):  # the last is of version 1, and has only its base model's name
        assert run("more", f"start.run={source}", "model.name=other", recipe="lora.yaml") == 2
        assert "trained on another base model" in capsys.readouterr().err
        assert (
            run("more", f"start.run={source}", "model.name=resharded", recipe="lora.yaml", command="run --dry-run") == 0
        )

    another("base")
    for command in ("run run/recipe.yaml --set rounds=2", "eval run --data sums.jsonl", "publish run --to-dir new"):
        assert main(command.split()) == 2
        assert "trained on another base model" in capsys.readouterr().err
