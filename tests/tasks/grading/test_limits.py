"""Hostile answers."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from helpers import boxed, write_rows

from diagevo import answers_equal, extract_answer, tally
from diagevo.cli import main
from diagevo.tasks.grading import sandbox

TOO_LARGE = ["9^{9^{9^9}}", "9**9**9**9", "100000000!", "1e999999999", "{" * 400 + "2" + "}" * 400]
# Nothing in their text gives these away, so the sandbox works out their size.
HIDDEN = [r"(10^{9})!", r"(4+5)^{(4+5)^{(4+5)^{9}}}", r"\binom{10^{12}}{10^{11}}"]
TOO_LONG = ["{" * 10_000 + "2" + "}" * 10_000, "7" * 1_000_000, "x + " * 250_000 + "x", r"\boxed{" * 100_000]


def test_hostile_answers_are_abandoned_and_counted_from_any_thread():
    hostile, before = TOO_LARGE + HIDDEN, sandbox.abandoned_comparisons()
    with ThreadPoolExecutor(4) as threads:
        *verdicts, ordinary = threads.map(answers_equal, [*hostile, r"\sqrt{49}"], ["7"] * (len(hostile) + 1))
    assert (any(verdicts), ordinary) == (False, True)
    assert sandbox.abandoned_comparisons() == before + len(hostile)
    assert answers_equal(r"\sqrt{81}", "9")


@pytest.mark.parametrize("answer", TOO_LARGE + TOO_LONG[:3], ids=lambda answer: answer[:12])
def test_a_hostile_answer_still_equals_itself(answer):
    result = tally([rf"\boxed{{{answer}}}", rf"\boxed{{ {answer} }}", r"\boxed{3}"])
    assert result.votes == ((answer, 2), ("3", 1))


def test_boxes_that_never_close_are_no_answer():
    assert extract_answer(TOO_LONG[3]) is None


def test_large_numbers_within_reach_are_still_compared():
    assert answers_equal("2^{2^{10}}", "4^{512}")
    assert answers_equal(r"\frac{1000!}{999!}", "1000")


@pytest.mark.parametrize(
    "template", ["{}", r"\text{{{}}}", "1 + {}", "x = {}", r"\begin{{pmatrix}} {} \end{{pmatrix}}"]
)
def test_an_answer_is_never_executed(tmp_path, template):
    witness = tmp_path / "ran"
    assert not answers_equal(template.format(f"__import__('pathlib').Path({str(witness)!r}).touch()"), "1")
    assert not witness.exists()


def roots_are_graded_right(offset):
    return all(answers_equal(rf"\sqrt{{{n * n}}}", str(n + n % 2)) == (n % 2 == 0) for n in range(offset, offset + 20))


def test_forked_processes_do_not_take_each_others_verdicts():
    assert roots_are_graded_right(100)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(roots_are_graded_right, [200, 300]) == [True, True]
    assert roots_are_graded_right(400)


@pytest.mark.parametrize("can_fork", [True, False])
def test_the_sandbox_starts_again_after_it_is_stopped(monkeypatch, can_fork):
    sandbox._pool.stop()
    monkeypatch.setattr(sandbox, "_CAN_FORK", can_fork)
    assert roots_are_graded_right(500 + 100 * can_fork)
    sandbox._pool.stop()


SLOW = r"\sin^2({0}x)+\cos^2({0}x)+\frac{{x^2-1}}{{x-1}}"


def test_labels_hold_on_many_threads_while_the_workers_are_suspended(monkeypatch):
    monkeypatch.setattr(sandbox, "_CPU_SECONDS", 2.0)
    ballots = [boxed(*[SLOW.format(k)] * 3, *["x+2"] * 3, *[7] * 4) for k in range(2, 18)]
    assert answers_equal(r"\sqrt{64}", "8")
    before = sandbox.abandoned_comparisons()
    with ThreadPoolExecutor(16) as threads:
        labels = threads.map(lambda ballot: tally(ballot).label, ballots)
        time.sleep(0.2)
        workers = psutil.Process(sandbox._pool._server[0].pid).children()
        for worker in workers:
            worker.suspend()
        time.sleep(2.5)
        for worker in workers:
            worker.resume()
        assert list(labels) == ["x+2"] * 16
    assert sandbox.abandoned_comparisons() == before


def test_what_the_clock_cut_off_is_reported_and_never_cached(monkeypatch, tmp_path, capsys):
    rows = [{"question": "?", "responses": boxed(SLOW.format(99), "x+2")}]
    command = ["filter", str(write_rows(tmp_path / "a.jsonl", rows)), "--output", str(tmp_path / "out.csv")]
    with monkeypatch.context() as patch:
        patch.setattr(sandbox, "_CPU_SECONDS", 0.0001)
        assert main(command) == 0
        assert "1 comparisons of answers were abandoned" in capsys.readouterr().err
    assert answers_equal(SLOW.format(99), "x+2")
