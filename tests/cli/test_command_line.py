import subprocess
import sys
import zipfile

import pytest
from helpers import REPOSITORY, diagevo_command

import diagevo
from diagevo.cli import main
from diagevo.recipe.reading import bundled_names

LIST_HEAVY_IMPORTS = """
import sys
from diagevo.cli import main
try:
    main(sys.argv[1:])
finally:
    print("heavy:", [name for name in ("torch", "transformers", "sympy", "datasets", "sklearn") if name in sys.modules])
"""


@pytest.mark.parametrize(
    "arguments", ["--help", "eval m --tasks gsm9k", "run smoke --set nonsense=1", "run qwen3-8b --dry-run"]
)
def test_help_recipe_errors_and_dry_runs_load_no_heavy_library(arguments, tmp_path):
    command = [sys.executable, "-c", LIST_HEAVY_IMPORTS, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert result.stdout.endswith("heavy: []\n")
    assert not list(tmp_path.iterdir())


def test_a_bad_recipe_exits_2_with_one_line():
    result = diagevo_command("run", "smoke", "--set", "seed=1", "filter.tua=2")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "diagevo: error: --set: filter.tua = 2: unknown key. The nearest valid key is filter.tau.\n"


@pytest.mark.parametrize("name", bundled_names())
def test_every_bundled_recipe_has_a_dry_run(name, capsys):
    assert main(["run", name, "--dry-run"]) == 0
    assert "Disk assumes" in capsys.readouterr().out


def test_the_dry_run_counts_prompts_completions_updates_tokens_and_disk(capsys):
    main(["run", "qwen3-4b", "--dry-run", "--set", "model.name=nobody/model-2B", "--set", "solver.max_updates=10"])
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line}
    assert rows["train_challenger"] == ["1,536", "12,288", "6", f"{12_288 * 1024:,}", "8.0", "GB"]
    assert rows["vote"][:4] == ["8,000", "96,000", "0", f"{96_000 * 4096:,}"]
    assert rows["train_solver"][:3] == ["2,560", "20,480", "10"]


def test_the_dry_run_says_when_it_cannot_know_the_models_size(capsys):
    main(["run", "smoke", "--dry-run", "--set", "model.name=nobody/model"])
    assert "Disk leaves out the checkpoints" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stage vote smoke --round 1", "cannot run before round 1 train_challenger"),
        ("stage vote smoke --round 3", "1 to 2"),
        ("run smoke --set model.name=/no/such/model", "model.name = '/no/such/model' cannot be loaded"),
    ],
)
def test_bad_input_is_refused_before_training(arguments, message, tmp_path, capsys):
    assert main([*arguments.split(), "--output-dir", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("round-*"))


@pytest.mark.models
@pytest.mark.parametrize("key", ["diagnostician.name", "embedder.name"])
def test_a_model_that_is_needed_late_is_checked_first(key, tmp_path, capsys):
    assert main(["run", "smoke", "--set", f"{key}=/no/such/model", "--output-dir", str(tmp_path)]) == 2
    assert key in capsys.readouterr().err
    assert not list(tmp_path.glob("round-*"))


def test_many_processes_need_a_launcher(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(diagevo.InputError, match="accelerate launch"):
        diagevo.run("smoke", output_dir=tmp_path)


def test_every_public_name_has_a_docstring():
    assert [name for name in diagevo.__all__ if not getattr(diagevo, name).__doc__] == []


def test_the_wheel_carries_the_recipes_the_cards_and_the_metric(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, REPOSITORY]
    subprocess.run(build, capture_output=True, check=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = "import diagevo.recipe.reading as r; print(r.locate('smoke'), *r.bundled_names(), sep='\\n')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path / "site")
    assert result.stdout.splitlines() == [str(tmp_path / "site/diagevo/recipes/smoke.yaml"), *bundled_names()]
    assets = ("report/assets/report.js", "report/assets/katex/LICENSE", "recipes/questions/story_problems.jsonl")
    for name in (*assets, "hub_cards/_card.md", "hub_cards/solver.md", "evaluation/answer_accuracy/answer_accuracy.py"):
        assert (tmp_path / "site/diagevo" / name).is_file()


@pytest.mark.models
def test_a_model_without_safetensors_is_refused(tmp_path, capsys):
    from transformers import LlamaConfig

    LlamaConfig().save_pretrained(tmp_path / "model")
    assert main(["run", "smoke", "--set", f"model.name={tmp_path / 'model'}", "--output-dir", str(tmp_path)]) == 2
    assert "no weights in safetensors format" in capsys.readouterr().err


def test_a_run_goes_on_when_nobody_reads_its_output(stored_run):
    settings = ["rounds=1", "challenger.max_updates=0", "solver.max_updates=1", "memory.enabled=false"]
    settings += ["evaluation.data=sums.jsonl", "evaluation.max_completion_tokens=4"]
    command = [sys.executable, "-m", "diagevo", "run", "tiny.yaml", "--set", *settings, "evaluation.max_questions=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0
    assert (stored_run.parent / "runs/tiny/eval/round-001/scores.json").is_file()
