"""`scores.json`: what one checkpoint scored on each task, and the paper's averages."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, computed_field

from diagevo.base.files import read_record, write_json
from diagevo.evaluation.details import Detail
from diagevo.method.statistics import Estimate, average, pass_at, share
from diagevo.recipe.evaluation import GENERAL, MATH

SCORES = "scores.json"
AVERAGES = {"math": MATH, "general": GENERAL, "overall": MATH + GENERAL}


class TaskScores(BaseModel):
    questions: int
    questions_available: int
    protocol: dict[str, Any]
    accuracy: Estimate
    judged_accuracy: Estimate | None
    judge: str | None
    unjudged_responses: int  # the judge gave no verdict, so they count as wrong
    no_answer: float
    truncated: float
    prompts_too_long: int
    pass_at_k: dict[int, Estimate]
    maj_at_k: dict[int, Estimate]
    details: str  # relative to the folder of scores.json
    trained_on: int = 0  # how many of the questions were in the solver's curricula, as in test-time training

    @property
    def whole_judged_accuracy(self) -> Estimate | None:
        """Without every verdict, the judged score is only a lower bound."""
        return None if self.unjudged_responses else self.judged_accuracy

    @property
    def training_note(self) -> str:
        if not self.trained_on:
            return ""
        return (
            f"This is test-time training: the solver trained on {self.trained_on:,} of these {self.questions:,} "
            "questions, so this is no score on unseen ones."
        )


class Average(BaseModel):
    accuracy: Estimate
    judged_accuracy: Estimate | None


class Scores(BaseModel):
    model: str
    checkpoint: str
    tasks: dict[str, TaskScores]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def averages(self) -> dict[str, Average]:
        by_rule = group_averages({name: task.accuracy for name, task in self.tasks.items()})
        judged = group_averages({name: task.whole_judged_accuracy for name, task in self.tasks.items()})
        return {group: Average(accuracy=mean, judged_accuracy=judged.get(group)) for group, mean in by_rule.items()}


def question_scores(details: Sequence[Detail], judged: bool = False) -> list[float]:
    return [fmean(map(bool, (detail.judged_correct or []) if judged else detail.correct)) for detail in details]


def summarise(details: Sequence[Detail], file: str, questions_available: int, protocol: dict[str, Any]) -> TaskScores:
    responses, judge = len(details[0].responses), details[0].judge
    judged = [mark for detail in details for mark in detail.judged_correct or []]
    is_unanswered = 0 < judged.count(None) == sum(sum(detail.for_judge) for detail in details)
    finishes = [finish for detail in details for finish in detail.finishes]
    sizes = sorted({responses, *(2**power for power in range(responses.bit_length()))}) if responses > 1 else []
    return TaskScores(
        questions=len(details),
        questions_available=questions_available,
        protocol=protocol,
        accuracy=share(question_scores(details), responses),
        judged_accuracy=share(question_scores(details, True), responses) if judge and not is_unanswered else None,
        judge=judge,
        unjudged_responses=judged.count(None),
        no_answer=fmean(answer is None for detail in details for answer in detail.extracted),
        truncated=finishes.count("length") / len(finishes),
        prompts_too_long=finishes.count("prompt_too_long") // responses,
        pass_at_k={k: share([pass_at(k, detail.correct) for detail in details], responses // k) for k in sizes},
        maj_at_k={k: share([detail.majority_correct for detail in details]) for k in sizes[-1:]},
        details=file,
    )


def group_averages(estimates: Mapping[str, Estimate | None]) -> dict[str, Estimate]:
    """Average each group that is whole. The mean of only some of its benchmarks is not the paper's figure."""
    groups = {
        group: [estimate for name in names if (estimate := estimates.get(name))] for group, names in AVERAGES.items()
    }
    return {group: average(found) for group, found in groups.items() if len(found) == len(AVERAGES[group])}


def read_scores(folder: Path) -> Scores | None:
    fault = "does not hold diagevo's scores. Move it away, or choose another folder."
    return read_record(folder / SCORES, Scores, fault)


def add_scores(folder: Path, model: str, checkpoint: str, tasks: Mapping[str, TaskScores]) -> Scores:
    """Add the tasks to the folder's scores. Earlier tasks stay, unless they were another checkpoint's."""
    with FileLock(folder / ".lock"):
        earlier = read_scores(folder)
        tasks = {**(earlier.tasks if earlier and earlier.checkpoint == checkpoint else {}), **tasks}
        scores = Scores(model=model, checkpoint=checkpoint, tasks=tasks)
        write_json(folder / SCORES, scores.model_dump(mode="json"))
    return scores
