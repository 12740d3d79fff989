import json
import os
from pathlib import Path
from statistics import fmean

import pytest
from helpers import launch


@pytest.mark.slow
def test_a_stock_trainer_follows_the_memory_on_two_processes_and_resumes(stored_run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    result = launch("cpu", module="stock_trainer")
    assert result.returncode == 0, result.stderr[-3000:]
    ranks = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1)]
    for unbroken, resumed in ranks:
        assert resumed["asked"] == unbroken["asked"][4:]
        assert resumed["causes"] == unbroken["causes"] == ["Subtract when someone loses things"]
    steps = [a + b for (_, a), (_, b) in zip(*(unbroken["asked"] for unbroken, _ in ranks), strict=True)]
    assert all(len(set(step[start : start + 4])) == 1 for step in steps for start in (0, 4, 8))  # one spans both ranks
    before, later = (fmean("loses" in prompt for step in part for prompt in step) for part in (steps[:4], steps[5:]))
    assert later > 0.6 > before
