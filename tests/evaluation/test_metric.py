import evaluate
import pytest

import diagevo


@pytest.fixture
def metric(tmp_path):
    return evaluate.load(diagevo.METRIC_PATH, cache_dir=str(tmp_path))


def test_responses_are_graded(metric):
    responses = [r"So \boxed{0.5}.", r"\boxed{x \ge 2}", r"\boxed{3}", "No idea."]
    result = metric.compute(predictions=responses, references=[r"\frac12", r"[2, \infty)", "4", "5"])
    assert result == {"accuracy": 0.5, "no_answer": 0.25, "correct": [True, True, False, False]}


def test_bare_answers_and_numeric_references(metric):
    result = metric.compute(predictions=["1/2", "", "27"], references=[0.5, 1, 27], extract=False)
    assert result["correct"] == [True, False, True]
