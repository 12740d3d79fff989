"""diagevo's grader as a metric for `evaluate.load`, which copies this file: its imports must be absolute."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import datasets
import evaluate

import diagevo

_INPUTS = """
Args:
    predictions: whole responses, or bare answers with `extract=False`.
    references: bare gold answers.
Returns:
    accuracy, no_answer (the share of predictions without an answer) and correct (a mark for each prediction).
"""


class AnswerAccuracy(evaluate.Metric):
    def _info(self) -> Any:
        return evaluate.MetricInfo(
            description="The share of responses whose final answer is mathematically equal to the reference.",
            citation="",
            inputs_description=_INPUTS,
            features=[
                datasets.Features({"predictions": datasets.Value("string"), "references": datasets.Value(kind)})
                for kind in ("string", "float64")
            ],
        )

    def _compute(
        self, predictions: Sequence[str], references: Sequence[object], extract: bool = True
    ) -> dict[str, Any]:
        answers = [diagevo.extract_answer(text or "") if extract else (text or "").strip() for text in predictions]
        correct = [
            bool(answer and diagevo.answers_equal(answer, str(reference)))
            for answer, reference in zip(answers, references, strict=True)
        ]
        return {"accuracy": fmean(correct), "no_answer": fmean(not answer for answer in answers), "correct": correct}
