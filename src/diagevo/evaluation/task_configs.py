"""Our tasks and their metric, as lighteval takes them."""

import hashlib
import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets.config import HF_DATASETS_CACHE
from lighteval.metrics.metrics_sample import SampleLevelComputation, SamplingMetric
from lighteval.metrics.utils.metric_utils import SampleLevelMetricGrouping
from lighteval.tasks.lighteval_task import LightevalTaskConfig
from lighteval.tasks.requests import Doc, SamplingMethod

from diagevo.base.files import replacing
from diagevo.evaluation.benchmarks import BENCHMARKS, PROTOCOL_VERSION, Benchmark, Protocol
from diagevo.evaluation.marking import mark
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.evaluation import GENERAL, MATH, Evaluation
from diagevo.store.user_files.columns import Columns
from diagevo.store.user_files.questions import Question, read_question
from diagevo.store.user_files.rows import Row
from diagevo.tasks.grading.turns import NEXT_TURN
from diagevo.tasks.task import Task

# Every task has all four, because lighteval's average of a group takes a missing one for 0.
_METRICS = {"accuracy": True, "no_answer": False, "pass@k": True, "maj@k": True}


class Marker(SamplingMetric, SampleLevelComputation):
    def __init__(self, responses: int, task: Task) -> None:
        self.responses, self.task = responses, task
        # lighteval keys its stored responses by the model's path and by this object's attributes. Without this, it
        # would hand an earlier checkpoint's responses to a new one at the same path.
        self.never_cached = uuid.uuid4().hex

    def num_samples(self) -> int:
        return self.responses

    def compute(self, doc: Any, model_response: Any, **_: Any) -> dict[str, float]:
        marks = mark(question_of(doc), model_response.text, self.task)
        doc.specific.update(asdict(marks))  # for the details
        unanswered = fmean(answer is None for answer in marks.answers)
        scores = (fmean(marks.correct), unanswered, any(marks.correct), marks.majority_correct)
        return dict(zip(_METRICS, map(float, scores), strict=True))


def is_ours(doc: Any) -> bool:
    return bool(doc.task_name.startswith("diagevo_"))


def question_of(doc: Any) -> Question:
    return _from_json(doc.specific["question"])


def _from_json(text: str) -> Question:
    return Question.from_stored(json.loads(text))


def lighteval_name(name: str) -> str:
    """lighteval takes what precedes the colon as a group, and averages over it."""
    return f"diagevo_{'math' if name in MATH else 'general' if name in GENERAL else 'data'}:{name}"


def store_questions(questions: Sequence[Question], cache: Path) -> Path:
    """lighteval loads a data set by name or folder. The folder is named by its content, so it is never stale."""
    rows = [json.dumps(question.stored()) for question in questions]
    file = cache / hashlib.sha256("\n".join(rows).encode()).hexdigest()[:16] / "test.parquet"
    if not file.exists():
        with replacing(file) as unfinished:
            pq.write_table(pa.table({"question": rows}), unfinished)
    return file.parent


def local_config(name: str, folder: Path, protocol: Protocol, task: Task | None = None) -> Any:
    return _config(name, Benchmark(str(folder)), protocol, _stored_question, task)


def all_configs(settings: Evaluation) -> list[Any]:
    """Return a config for every benchmark and for the user's own files. A local copy replaces the one on the Hub."""
    configs = {
        name: _config(name, benchmark, benchmark.protocol.with_changes(settings), partial(_hub_question, benchmark))
        for name, benchmark in BENCHMARKS.items()
    }
    for own in resolve(settings):
        folder = store_questions(own.questions, HF_DATASETS_CACHE / "diagevo")
        configs[own.name] = local_config(own.name, folder, own.protocol)
    return list(configs.values())


def _stored_question(line: dict[str, Any]) -> Question:
    return _from_json(line["question"])


def _hub_question(benchmark: Benchmark, line: dict[str, Any]) -> Question:
    cells = {name: value for name, value in line.items() if not name.startswith("__")}  # lighteval's own
    row = Row.of(f"{benchmark.repo}, row {line.get('__index', 0) + 1}", cells)
    return read_question(row, Columns().found_in([row], row.place), benchmark.kind)


def _doc(read: Callable[[dict[str, Any]], Question], protocol: Protocol, line: dict[str, Any], task_name: str) -> Any:
    question = read(line)
    specific = {"question": json.dumps(question.stored()), "temperature": protocol.temperature, "top_p": protocol.top_p}
    return Doc(question.protocol_prompt, [question.answer], gold_index=0, task_name=task_name, specific=specific)


def _config(
    name: str,
    source: Benchmark,
    protocol: Protocol,
    read: Callable[[dict[str, Any]], Question],
    task: Task | None = None,
) -> Any:
    metric = SampleLevelMetricGrouping(
        metric_name=list(_METRICS),
        higher_is_better=_METRICS,
        category=SamplingMethod.GENERATIVE,
        sample_level_fn=Marker(protocol.responses, task or Task()),
        corpus_level_fn=dict.fromkeys(_METRICS, fmean),
    )
    return LightevalTaskConfig(
        name=lighteval_name(name),
        prompt_function=partial(_doc, read, protocol),
        hf_repo=source.repo,
        hf_subset=source.subset,
        hf_avail_splits=[source.split],
        evaluation_splits=[source.split],
        few_shots_split=source.split,  # unused at zero shots; without one, lighteval warns
        metrics=[metric],
        generation_size=protocol.max_tokens,
        stop_sequence=[NEXT_TURN],
        version=PROTOCOL_VERSION,
    )
