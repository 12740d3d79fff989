"""The child process of `job`: runs lighteval's pipeline on each task, and writes the task's details."""

import logging
import tempfile
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import datasets
import torch
from lighteval.logging.evaluation_tracker import EvaluationTracker
from lighteval.pipeline import ParallelismManager, Pipeline, PipelineParameters
from lighteval.tasks.lighteval_task import LightevalTask
from lighteval.tasks.requests import SamplingMethod

from diagevo.base.console import warn
from diagevo.base.errors import DiagevoError
from diagevo.evaluation.details import Detail, write_details
from diagevo.evaluation.job import JOB_FORMAT, Assignment, Job
from diagevo.evaluation.sampler_model import SamplerModel
from diagevo.evaluation.task_configs import local_config, question_of, store_questions
from diagevo.method.grading.sandbox import abandoned_comparisons
from diagevo.models.hosting import release_memory


class _OneTaskPipeline(Pipeline):
    """Leaves out lighteval's registry, which imports every built-in task and needs the network for it."""

    def __init__(self, config: Any, **arguments: Any) -> None:
        self._task = LightevalTask(config)
        super().__init__(tasks=config.name, **arguments)

    def _init_tasks_and_requests(self, tasks: str) -> None:
        self.registry = SimpleNamespace()
        self.tasks_dict = {self._task.full_name: self._task}
        docs = self._task.get_docs(self.pipeline_parameters.max_samples)
        self.sampling_docs = defaultdict(list, {SamplingMethod.GENERATIVE: docs})


def _score(job: Job, task: Assignment, model: SamplerModel, scratch: Path) -> None:
    pipeline = _OneTaskPipeline(
        local_config(task.name, store_questions(task.questions, scratch), task.protocol, job.recipe.evaluated_answers),
        pipeline_parameters=PipelineParameters(
            ParallelismManager.NONE, max_samples=job.recipe.evaluation.max_questions
        ),
        evaluation_tracker=EvaluationTracker(str(scratch)),
        model=model,
    )
    pipeline.evaluate()
    [logged] = pipeline.get_details().values()
    write_details(task.details, sorted((_detail(each.doc, each.model_response) for each in logged), key=lambda d: d.id))


def _detail(doc: Any, response: Any) -> Detail:
    question, marks = question_of(doc), doc.specific
    return Detail(
        id=int(doc.id),
        question=question.asked,
        answer=question.answer,
        kind=question.kind,
        responses=response.text,
        finishes=marks["finishes"],
        extracted=marks["answers"],
        correct=marks["correct"],
        majority_correct=marks["majority_correct"],
    )


def main(job_json: bytes) -> None:
    job = JOB_FORMAT.validate_json(job_json)
    logging.getLogger("lighteval").setLevel(logging.ERROR)
    datasets.disable_progress_bars()
    try:
        model = SamplerModel(job.checkpoint, job.recipe, job.label, job.engines, job.log_dir)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            datasets.config.HF_DATASETS_CACHE = Path(scratch, "datasets")
            for task in job.assignments:
                _score(job, task, model, Path(scratch))
    except torch.OutOfMemoryError:
        raise DiagevoError(
            f"{job.label} ran out of GPU memory. Lower --batch-size (runtime.completions_per_sampling_batch)."
        ) from None
    finally:
        release_memory()  # before the run goes on, and needs the GPUs
    if abandoned := abandoned_comparisons():
        warn(f"{job.label}: {abandoned} comparisons of answers were abandoned and counted as unequal.")
