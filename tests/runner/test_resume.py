"""What counts as complete, on a run directory with real records and stand-in files."""

import shutil

import pytest

from diagevo import InputError
from diagevo.recipe.reading import load_recipe
from diagevo.runner.resume import completed_steps, verified_inputs
from diagevo.runner.runner import Runner
from diagevo.stages import settings_of
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule
from diagevo.store.unfinished import Unfinished

OUTPUTS = {
    "train_challenger": ["challenger/model.safetensors"],
    "generate": ["proposals.parquet"],
    "vote": ["candidates.parquet", "curriculum.parquet"],
    "train_solver": ["solver/model.safetensors", "attempts.parquet"],
    "diagnose": ["memory.json"],
}
SMOKE = load_recipe("smoke")
steps = Schedule().steps


def run_with(root, complete, content="data"):
    run = RunDirectory(root)
    for number, stage in steps(2)[:complete]:
        inputs, partial = verified_inputs(run, number, stage), run.begin(number, stage)
        for name in OUTPUTS[stage]:
            (partial / name).parent.mkdir(exist_ok=True)
            (partial / name).write_text(content)
        run.commit(number, stage, settings=settings_of(SMOKE, stage), inputs=inputs, versions={}, stats={})
    return run


@pytest.mark.parametrize("complete", range(10))
def test_a_stage_that_was_only_begun_is_not_complete(tmp_path, complete):
    run = run_with(tmp_path, complete)
    number, stage = steps(2)[complete]
    (run.begin(number, stage) / "half").write_text("written")
    assert completed_steps(run, SMOKE) == steps(2)[:complete]
    assert not list(run.begin(number, stage).iterdir())


def test_a_stage_killed_before_its_record_is_committed_again(tmp_path):
    run_with(tmp_path, 1, "old")
    (tmp_path / "round-001/stages/train_challenger.json").unlink()
    assert completed_steps(RunDirectory(tmp_path), SMOKE) == []
    run_with(tmp_path, 1, "new")
    assert (tmp_path / "round-001/challenger/model.safetensors").read_text() == "new"


def test_a_moved_run_is_still_complete(tmp_path):
    run_with(tmp_path / "here", 10)
    assert len(completed_steps(RunDirectory((tmp_path / "here").rename(tmp_path / "there")), SMOKE)) == 10


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("filter.tau=2", "filter.tau: was 1.6, is now 2.0"),
        ("solver.max_updates=2", "solver.max_updates: was 1, is now 2"),
        ("solver.prompts_per_update=2", "solver.prompts_per_update: was 4, is now 2"),
        ("lora.rank=2", "lora: was None"),
        ("model.chat_template_kwargs.x=1", "model.chat_template_kwargs: was {}"),
    ],
)
def test_a_setting_that_a_complete_stage_used_cannot_change(tmp_path, override, difference):
    with pytest.raises(InputError, match=difference):
        completed_steps(run_with(tmp_path, 3), load_recipe("smoke", [override]))


def test_a_setting_that_no_stage_has_used_yet_can_change(tmp_path):
    changed = load_recipe("smoke", ["filter.tau=2", "solver.learning_rate=1e-4", "rounds=9"])
    assert len(completed_steps(run_with(tmp_path, 2), changed)) == 2


def test_a_served_model_may_move(tmp_path):
    moved = load_recipe("smoke", ["diagnostician.endpoint.url=http://a/v1", "embedder.endpoint.url=http://b/v1"])
    assert len(completed_steps(run_with(tmp_path, 10), moved)) == 10


def test_a_stage_whose_result_was_deleted_runs_again(tmp_path, capsys):
    run = run_with(tmp_path, 10)
    (tmp_path / "round-002/memory.json").unlink()
    assert len(completed_steps(run, SMOKE)) == 9
    assert "memory.json is missing" in capsys.readouterr().err


def test_an_old_checkpoint_may_be_deleted_until_a_stage_needs_it(tmp_path):
    run = run_with(tmp_path, 7)
    shutil.rmtree(tmp_path / "round-001/challenger")
    assert len(completed_steps(run, SMOKE)) == 7
    assert "round-001/solver/model.safetensors" in verified_inputs(run, 2, "vote")
    shutil.rmtree(tmp_path / "round-001/solver")
    with pytest.raises(InputError, match=r"solver/model\.safetensors is missing"):
        verified_inputs(run, 2, "vote")


@pytest.mark.parametrize("content", ["da", "DATA"])
def test_a_changed_file_is_named_and_left_alone(tmp_path, content):
    run = run_with(tmp_path, 3)
    (tmp_path / "round-001/curriculum.parquet").write_text(content)
    with pytest.raises(InputError, match=r"curriculum\.parquet has changed"):
        completed_steps(run, SMOKE)
        verified_inputs(run, 1, "train_solver")
    assert (tmp_path / "round-001/curriculum.parquet").read_text() == content


def test_later_rounds_are_not_trusted_without_the_rounds_that_they_were_built_on(tmp_path):
    run = run_with(tmp_path / "ours", 10)
    run_with(tmp_path / "theirs", 5, "other")
    shutil.rmtree(tmp_path / "ours/round-001")
    with pytest.raises(InputError, match="round 1 train_challenger is missing"):
        completed_steps(run, SMOKE)
    (tmp_path / "theirs/round-001").rename(tmp_path / "ours/round-001")
    with pytest.raises(InputError, match="comes from another run"):
        completed_steps(run, SMOKE)


def test_unfinished_work_binds_its_settings_until_they_are_found_wanting(tmp_path):
    run, changed = run_with(tmp_path, 3), load_recipe("smoke", ["solver.learning_rate=1e-4"])
    unfinished = Unfinished(run.unfinished(1, "train_solver"), settings_of(SMOKE, "train_solver"))
    unfinished.bind()
    Runner(changed, run)  # there is nothing to lose yet
    (unfinished.folder / "checkpoint.json").touch()
    with pytest.raises(
        InputError, match=r"train_solver was begun with other settings:\s+solver\.learning_rate: was 5e-06"
    ):
        Runner(changed, run)
    unfinished.release()
    Runner(changed, run)
