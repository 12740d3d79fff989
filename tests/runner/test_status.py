import json
import shutil
import time

import pytest
from helpers import editing

from diagevo import DiagevoError
from diagevo.base.console import progress
from diagevo.cli import main
from diagevo.store import progress as progress_file
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule


@pytest.fixture
def status(stored_run, capsys):
    def read(*flags):
        assert main(["status", str(stored_run), *flags]) == 0
        return json.loads(capsys.readouterr().out) if flags else capsys.readouterr().out

    return read


def cut_back(root, complete):
    """Leaves that many stages, each of which took 100 s."""
    for index, (number, stage) in enumerate(Schedule().steps(2)):
        path = root / f"round-00{number}/stages/{stage}.json"
        with editing(path) as record:
            record["stats"]["seconds"] = 100
        if index >= complete:
            path.unlink()
    return RunDirectory(root)


def test_a_finished_run(status):
    expected = {"state": "finished", "rounds_complete": 2, "stages_complete": 10, "stage": None, "eta_seconds": 0}
    assert status("--json").items() >= expected.items()
    assert "2 of 2 rounds, 10 of 10 stages" in status()


@pytest.mark.parametrize(
    ("complete", "eta", "basis"),
    [(0, None, None), (1, 100 * (2 * 99.9 - 27.1) / 27.1, "paper_shares"), (7, 300, "measured")],
)
def test_the_eta_says_what_it_rests_on(stored_run, status, complete, eta, basis):
    cut_back(stored_run, complete)
    found = status("--json")
    assert (found["state"], found["eta_seconds"], found["eta_basis"]) == ("stopped", pytest.approx(eta, abs=0.1), basis)
    assert ("rough" in status()) == (basis == "paper_shares")


def test_a_running_stage_shows_its_progress_and_a_failed_one_its_cause(stored_run, status, monkeypatch):
    run, now = cut_back(stored_run, 7), [1000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])
    with pytest.raises(DiagevoError), run.claim(), progress_file.recording(run, 2, "vote"):
        with progress("vote", 40, "candidate") as outer, progress("solver", 8, "completion") as inner:
            outer.update(20)
            now[0] += 150
            inner.update(2)
        found = status("--json")
        # Halfway, its own pace (300 s) and the earlier round's (100 s) weigh the same.
        expected = {"state": "running", "stage": "vote", "progress": 0.5, "stage_eta_seconds": 50, "eta_seconds": 250}
        assert found.items() >= expected.items()
        assert "solver: 2 of 8 completions" in status()
        raise DiagevoError("nothing was kept")
    assert status("--json").items() >= {"state": "stopped", "round": 2, "error": "nothing was kept"}.items()


def test_a_run_with_damaged_results_is_not_finished(stored_run, status):
    shutil.rmtree(stored_run / "round-001/challenger")  # users delete old models
    assert status("--json")["state"] == "finished"
    weights = stored_run / "round-002/solver/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    assert status("--json")["state"] == "damaged"
    assert "model.safetensors has changed since it was written: it is truncated" in status()
    weights.unlink()
    assert "model.safetensors is missing" in status()
