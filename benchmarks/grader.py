"""The grader's accuracy beside plain math-verify's, and its time on hostile answers.

Usage: python benchmarks/grader.py DATA, where DATA holds samples/ and hard_answer_pairs.jsonl.
"""

import json
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import math_verify

from diagevo import answers_equal, extract_answer
from diagevo.base.console import table

Case = tuple[str, str, bool]  # gold answer, response, the source's label

HOSTILE = {
    "power tower": "'9^{9^{9^9}}'",
    "100000000!": "'100000000!'",
    "10,000 nested braces": "'{' * 10_000 + '2' + '}' * 10_000",
    "1 MB": "'x + ' * 250_000",
    "a size that must be worked out": "'(10^{9})!'",
}
TIMED = """
import threading, time, diagevo
def grade():
    started = time.monotonic()
    diagevo.answers_equal(diagevo.extract_answer('\\\\boxed{' + %s + '}'), '7')
    print(time.monotonic() - started)
threading.Thread(target=grade).start()
"""


def ours(gold: str, response: str) -> bool:
    answer = extract_answer(response)
    return answer is not None and answers_equal(answer, gold)


def plain(gold: str, response: str) -> bool:
    return bool(math_verify.verify(math_verify.parse(f"\\boxed{{{gold}}}"), math_verify.parse(response)))


def read_cases(folder: Path) -> dict[str, list[Case]]:
    def rows(name: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (folder / name).read_text(encoding="utf-8").splitlines()]

    return {
        "MATH responses": [
            (row["answer"], response, label)
            for row in rows("samples/math_8_responses.jsonl")
            for response, label in zip(row["responses"], row["source_marked_correct"], strict=True)
        ],
        "GSM8K responses": [
            (row["answer"], row["response"], row["source_marked_correct"])
            for row in rows("samples/gsm8k_one_response_per_row.jsonl")
        ],
        "hard pairs": [(row["a"], f"\\boxed{{{row['b']}}}", row["equal"]) for row in rows("hard_answer_pairs.jsonl")],
    }


def measure(grade: Callable[[str, str], bool], cases: Sequence[Case]) -> list[object]:
    started = time.monotonic()
    verdicts = [(grade(gold, response), label) for gold, response, label in cases]
    agreement = sum(verdict == label for verdict, label in verdicts) / len(cases)
    seconds = f"{time.monotonic() - started:.1f}"
    return [f"{agreement:.1%}", verdicts.count((True, False)), verdicts.count((False, True)), seconds]


def first_call_seconds(answer: str) -> str:
    """In a new process and off its main thread, so the start of the sandbox counts."""
    result = subprocess.run([sys.executable, "-c", TIMED % answer], capture_output=True, text=True, check=True)
    return f"{float(result.stdout):.2f}"


def main(folder: Path) -> None:
    logging.disable()
    rows: list[Sequence[object]] = [["data", "cases", "grader", "agreement", "false equal", "false unequal", "seconds"]]
    for name, cases in read_cases(folder).items():
        for grader, grade in (("diagevo", ours), ("math-verify", plain)):
            rows.append([name, len(cases), grader, *measure(grade, cases)])
    times = [[name, first_call_seconds(answer)] for name, answer in HOSTILE.items()]
    print(*table(rows), "", *table([["hostile answer", "seconds"], *times]), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
