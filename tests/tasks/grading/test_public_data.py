"""The grader's targets, on real answers. `benchmarks/grader.py` prints the figures."""

import pytest
from helpers import shared_file, shared_rows

from diagevo import answers_equal, extract_answer
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.evaluation import Evaluation

FILES = ["gsm8k", "math500", "amc23", "minerva_math", "olympiadbench", "mawps", "asdiv", "svamp", "mmlu_pro_sample"]


def grade(response, gold):
    answer = extract_answer(response)
    return answer is not None and answers_equal(answer, gold)


@pytest.mark.parametrize("name", FILES)
def test_every_gold_answer_equals_itself_once_boxed(name):
    [task] = resolve(Evaluation(data=[str(shared_file(f"benchmarks/{name}.jsonl"))]))
    assert len(task.questions) == len(shared_rows(f"benchmarks/{name}.jsonl"))
    assert [q.answer for q in task.questions if not grade(f"So it is \\boxed{{{q.answer}}}.", q.answer)] == []


def test_real_math_responses_are_graded_as_their_source_marked_them_unless_it_is_wrong():
    disputed = {
        (extract_answer(response), row["answer"], marked)
        for row in shared_rows("samples/math_8_responses.jsonl")
        for response, marked in zip(row["responses"], row["source_marked_correct"], strict=True)
        if grade(response, row["answer"]) != marked
    }
    assert disputed == {(r"4:30 \text{ p.m.}", r"\text{4:30 p.m.}", False), ("10000", "10{,}000", False)}


def test_real_gsm8k_responses_are_graded_as_their_source_marked_them():
    rows = shared_rows("samples/gsm8k_one_response_per_row.jsonl")
    assert [row for row in rows if grade(row["response"], row["answer"]) != row["source_marked_correct"]] == []


def test_hard_pairs():
    verdicts = [(answers_equal(row["a"], row["b"]), row["equal"]) for row in shared_rows("hard_answer_pairs.jsonl")]
    assert sum(ours == theirs for ours, theirs in verdicts) / len(verdicts) >= 0.9
    assert verdicts.count((True, False)) <= 1
