"""Scores a run's untrained model (round 0) and its solvers. No other stage depends on this one."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from diagevo.base.console import say, warn
from diagevo.base.errors import DiagevoError, InputError
from diagevo.evaluation.checkpoints import find_checkpoint
from diagevo.evaluation.display import describe_scores
from diagevo.evaluation.scores import SCORES, Scores
from diagevo.evaluation.scoring import score_checkpoint
from diagevo.evaluation.tasks import EvaluationTask, resolve
from diagevo.models.processes.distributed import local_size
from diagevo.models.vllm.use import vllm_obstacle
from diagevo.recipe.evaluation import Evaluation
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker
from diagevo.runner.callbacks import Callback, RoundEnd
from diagevo.runner.runner import Runner
from diagevo.store.progress import recording
from diagevo.store.run_directory import CURRICULUM, SOLVER, RunDirectory, round_name
from diagevo.store.tables import read_table


def score_round(
    recipe: Recipe,
    run: RunDirectory,
    number: int,
    tasks: Sequence[EvaluationTask],
    into: Path,
    engines: int | None = None,
) -> Scores:
    if number and not run.path(number, SOLVER).is_dir():
        raise InputError(f"{run.path(number, SOLVER)} does not exist, so round {number} cannot be scored.")
    name, revision = (str(run.path(number, SOLVER)), None) if number else (recipe.model.name, recipe.model.revision)
    label = f"{round_name(number)} solver" if number else "untrained model"
    folder = into / run.scores_name(number)
    checkpoint, trained_on = find_checkpoint(name, revision), training_questions(run, number)
    scores = score_checkpoint(checkpoint, label, tasks, _as_it_samples(recipe), folder, engines, trained_on)
    say(describe_scores(scores, [task.name for task in tasks]))
    return scores


def training_questions(run: RunDirectory, number: int) -> list[str]:
    """Return the questions of this run's curricula that went into a round's solver."""
    paths = [path for each in run.solver_rounds(number) if (path := run.path(each, CURRICULUM)).is_file()]
    return [question for path in paths for question in read_table(path, ["question"])[0].to_pylist()]


def _as_it_samples(recipe: Recipe) -> Recipe:
    """A recipe for vLLM also runs where there is none, and is then scored without it too."""
    if recipe.evaluation.backend == "vllm":
        from diagevo.models.loading import device

        if obstacle := vllm_obstacle(device(recipe.runtime)):
            warn(f"The evaluation samples with transformers, which is far slower on a GPU, because {obstacle}.")
            return recipe.with_evaluation(backend="transformers")
    return recipe


class Evaluator(Callback):
    """Evaluation during a run, where a failure is reported and training goes on."""

    def __init__(self, runner: Runner, settings: Evaluation | None = None) -> None:
        super().__init__(runner)
        self._recipe = self._recipe.model_copy(update={"evaluation": settings or self._recipe.evaluation})
        self.is_on = self._recipe.evaluation.is_wanted
        self.faults: list[str] = []
        self._scored: set[int] = set()
        self._lacks_a_task = False

    def on_start(self) -> None:
        self._runner.check()  # a misspelt model must not wait for an evaluation
        self.score(0)

    def on_round_end(self, end: RoundEnd) -> None:
        self.score(end.number)
        end.needed_models.update(number for number in range(end.number + 1) if not self.has_scored(number))

    def on_end(self) -> None:
        if self.faults:
            warn(f"Not scored: {', '.join(self.faults)}. Once the cause is mended, the same command catches up.")

    def _wanted_tasks(self) -> list[EvaluationTask]:
        return resolve(self._recipe.evaluation, has_checker(self._recipe))

    @cached_property
    def _tasks(self) -> list[EvaluationTask]:
        loaded = []
        for task in self._wanted_tasks():
            try:
                say(task.describe())
                loaded.append(task)
            except InputError as error:  # one gated benchmark must not cost the other eight
                self._report(f"the task {task.name}", error)
                self._lacks_a_task = True
        return loaded

    def has_scored(self, number: int) -> bool:
        return number in self._scored and not self._lacks_a_task

    def score(self, number: int) -> None:
        subject = f"round {number}" if number else "the untrained model"
        if (
            number
            and not self._run.path(number, SOLVER).is_dir()
            and (self._run.scores_folder(number) / SCORES).is_file()
        ):
            self._scored.add(number)
            return  # scored, and then deleted to save disk
        try:
            if self._tasks:
                with recording(self._run, number, "evaluate"):
                    run, engines = self._run, local_size()  # the machine's other GPUs may be someone else's
                    scores = score_round(self._recipe, run, number, self._tasks, run.evaluations, engines)
                if any(task.unjudged_responses for task in scores.tasks.values()):
                    self.faults.append(f"{subject} by the judge")
                else:
                    self._scored.add(number)
        except Exception as error:  # whatever it is, it must not cost a round
            self._report(subject, error)

    def _report(self, subject: str, error: Exception) -> None:
        self.faults.append(subject)
        cause = str(error) if isinstance(error, DiagevoError) else repr(error)
        warn(f"Training goes on, but {subject} was not scored: {cause}")
