import time

from diagevo.base.console import progress


def test_a_log_gets_plain_lines_at_intervals(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with progress("round 1 train_solver", 4, "update") as outer, progress("rollouts", 100, "completion") as inner:
        outer.update(reward="0.50")
        for now[0] in range(1, 51):
            inner.update()
    first, second = capsys.readouterr().err.split("\n")[:-1]
    assert first == (
        "round 1 train_solver: 1 of 4 updates after 20 s, about 1 min 00 s left, reward 0.50; "
        "now rollouts: 20 of 100 completions"
    )
    assert "40 of 100" in second
