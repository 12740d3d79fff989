"""The grader's accuracy beside plain Math-Verify's. docs/results.md has the table.

make bench CASES=grader DATA=FOLDER
"""

import logging
from collections.abc import Callable, Sequence

import math_verify
from common import data_rows, print_table

from diagevo import answers_equal, extract_answer

Case = tuple[str, str, bool]  # gold answer, response, the source's label


def ours(gold: str, response: str) -> bool:
    answer = extract_answer(response)
    return answer is not None and answers_equal(answer, gold)


def plain(gold: str, response: str) -> bool:
    return bool(math_verify.verify(math_verify.parse(f"\\boxed{{{gold}}}"), math_verify.parse(response)))


def read_cases() -> dict[str, list[Case]]:
    return {
        "GSM8K responses": [
            (row["answer"], row["response"], row["source_marked_correct"])
            for row in data_rows("samples/gsm8k_one_response_per_row.jsonl")
        ],
        "MATH responses": [
            (row["answer"], response, label)
            for row in data_rows("samples/math_8_responses.jsonl")
            for response, label in zip(row["responses"], row["source_marked_correct"], strict=True)
        ],
        "Hard pairs": [
            (row["a"], f"\\boxed{{{row['b']}}}", row["equal"]) for row in data_rows("hard_answer_pairs.jsonl")
        ],
    }


def measure(grade: Callable[[str, str], bool], cases: Sequence[Case]) -> list[object]:
    verdicts = [(grade(gold, response), label) for gold, response, label in cases]
    agreement = sum(verdict == label for verdict, label in verdicts) / len(cases)
    return [f"{100 * agreement:.1f}", verdicts.count((True, False))]


def main() -> None:
    logging.disable()
    rows = [[name, len(cases), *measure(ours, cases), *measure(plain, cases)] for name, cases in read_cases().items()]
    print_table(["Data", "Cases", "diagevo, %", "False equal", "Math-Verify, %", "False equal"], rows)


if __name__ == "__main__":
    main()
