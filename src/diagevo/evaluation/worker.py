"""The child process of `scoring`. It samples and marks each task's responses, and writes the task's details.

It does not use lighteval's `Pipeline`, which imports every built-in task and needs the network for that.
"""

import logging
import tempfile
from pathlib import Path
from typing import Any

import datasets
import torch
from lighteval.metrics import apply_metric
from lighteval.tasks.lighteval_task import LightevalTask

from diagevo.base.errors import DiagevoError
from diagevo.evaluation.details import Detail, write_details
from diagevo.evaluation.sampler_model import SamplerModel
from diagevo.evaluation.scoring import JOB_FORMAT, Assignment, Job, is_marked_as_in_training
from diagevo.evaluation.task_configs import local_config, question_of, store_questions
from diagevo.models.hosting import release_memory
from diagevo.recipe.plugins import use_copies
from diagevo.tasks.grading.sandbox import reporting_abandoned
from diagevo.tasks.task import Task


def _score(job: Job, task: Assignment, model: SamplerModel, scratch: Path) -> None:
    marker = model.task if is_marked_as_in_training(task.questions, job.recipe) else Task()
    folder = store_questions(task.questions, scratch)
    config = local_config(task.name, folder, task.protocol, marker)
    docs = LightevalTask(config).get_docs(job.recipe.evaluation.max_questions)
    responses = model.greedy_until(docs)
    apply_metric(responses, docs, config.metrics)
    write_details(task.details, sorted(map(_detail, docs, responses), key=lambda detail: detail.id))


def _detail(doc: Any, response: Any) -> Detail:
    question, marks = question_of(doc), doc.specific
    return Detail(
        id=int(doc.id),
        question=question.asked,
        answer=question.answer,
        kind=marks["kind"],
        responses=response.text,
        finishes=marks["finishes"],
        extracted=marks["answers"],
        correct=marks["correct"],
        majority_correct=marks["majority_correct"],
    )


@reporting_abandoned()
def main(job_json: bytes) -> None:
    job = JOB_FORMAT.validate_json(job_json)
    use_copies(job.plugins)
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
