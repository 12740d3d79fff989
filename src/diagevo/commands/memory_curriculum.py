"""A curriculum over a user's data set that follows the memory, for TRL's own `GRPOTrainer`."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

import torch
from accelerate.utils import broadcast_object_list, gather_object
from datasets import Dataset
from transformers import TrainerCallback

from diagevo.base.console import say, warn
from diagevo.base.errors import DiagevoError, InputError
from diagevo.commands.diagnose import next_memory
from diagevo.commands.grading import grade
from diagevo.commands.samples import Sample
from diagevo.method.memory import Memory
from diagevo.method.nearness import MOST_QUESTIONS, Vectors, profile_of, questions_of, word_vectors
from diagevo.method.protocols import seed_from
from diagevo.models.embedding import load_embedder
from diagevo.models.loading import device
from diagevo.recipe.reading import RecipeSource, recipe_without_training
from diagevo.recipe.rules import Rules
from diagevo.runner.preflight import check_diagnosis
from diagevo.store.sources import Source, as_memory
from diagevo.store.user_files.questions import Question
from diagevo.store.user_files.rows import Row, question_in, text_in

_COLUMN = _STATE = "diagevo_curriculum"
_MAX_FAILURES = 64  # unless the recipe has a limit. Training waits for the diagnosis.
_Pick = tuple[int, str]  # a row's number, and the cause that it is chosen for, or ""


class MemoryCurriculum(TrainerCallback):
    """Every `every` steps, diagnoses the failures in training, and then serves more of the rows near their causes.

    Args:
        dataset: Your `Dataset`, with a column `prompt`. The memory reads its `question` instead, if it has one.
        recipe: Gives the diagnostician, the embedder and the targeting. The default has the paper's models.
        memory: The memory to start from.
        every: The number of optimizer steps between two diagnoses.
        pass_reward: A completion with a lower reward is a failure.

    Example:
        curriculum = diagevo.MemoryCurriculum(dataset, recipe="cpu-demo", every=20)
        trainer = GRPOTrainer(model, curriculum.watch(reward), config, curriculum.dataset, callbacks=[curriculum])
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: RecipeSource | None = None,
        memory: Memory | Source | None = None,
        every: int = 50,
        pass_reward: float = 1.0,
    ) -> None:
        if not isinstance(dataset, Dataset) or "prompt" not in dataset.column_names or not len(dataset):
            raise InputError("dataset must be a Dataset with rows and a column 'prompt'. It cannot be streamed.")
        if not isinstance(every, int) or every < 1:
            raise InputError(f"every must be a number of steps, not {every!r}.")
        settings = recipe_without_training(recipe)
        limit = {"max_failures": settings.diagnosis.max_failures or _MAX_FAILURES}
        self._recipe = settings.model_copy(update={"diagnosis": settings.diagnosis.model_copy(update=limit)})
        self._rules, self._rows, self._every, self._pass_reward = Rules(self._recipe), dataset, every, pass_reward
        self.memory = as_memory(memory)
        self.dataset = Dataset.from_dict({"place": range(len(dataset))}).with_transform(self._serve)
        self._near: dict[str, list[int]] = {}
        self._own: list[tuple[int, str, str, bool]] = []  # this process's completions in this step
        self._log: list[Sequence[Any]] = []  # all processes' since the last diagnosis
        self._served: dict[int, _Pick] = {}
        self._resumed: dict[int, _Pick] = {}
        self._is_attached = self._is_watching = False

    def watch(self, reward: Callable[..., Any]) -> Callable[..., Any]:
        """Return the reward function, which now also tells the memory what failed."""

        def noted(rewards: Any, completions: Sequence[Any], picks: Sequence[_Pick] | None) -> Any:
            if picks and not self._is_attached:
                raise InputError("The curriculum is not among the trainer's callbacks. Add callbacks=[curriculum].")
            self._is_watching |= bool(picks)
            for (row, cause), completion, value in zip(picks or (), completions, rewards, strict=False):
                if value is not None and value == value:  # TRL skips a completion without a reward
                    text = text_in(completion, Row(f"A completion of row {row}", {}), "completion")  # with its calls
                    self._own.append((row, cause, text, bool(value >= self._pass_reward)))
            return rewards

        @wraps(reward)
        def watched(**columns: Any) -> Any:
            picks = columns.pop(_COLUMN, None)  # an evaluation has none
            return noted(reward(**columns), columns["completions"], picks)

        @wraps(reward)
        async def awaited(**columns: Any) -> Any:
            picks = columns.pop(_COLUMN, None)
            return noted(await reward(**columns), columns["completions"], picks)

        return awaited if iscoroutinefunction(reward) else watched

    def _serve(self, batch: dict[str, list[int]]) -> dict[str, Any]:
        """A place stands for the same row on every process, because a prompt's completions may be spread over them."""
        places, resumed, self._resumed = batch["place"], self._resumed, {}
        self._served = {place: resumed.get(place) or self._pick(place) for place in places}
        picks = [self._served[place] for place in places]
        return {**self._rows[[row for row, _ in picks]], _COLUMN: picks}

    def _pick(self, place: int) -> _Pick:
        rng = random.Random(seed_from(self._recipe.seed, self.memory.round, place))
        cause_ids = self._rules.target(self.memory, rng).cause_ids
        near = self._near.get(cause_ids[0]) if cause_ids else None
        return (rng.choice(near), cause_ids[0]) if near else (place, "")

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if args.dataloader_num_workers:
            raise InputError("Set dataloader_num_workers=0. A worker would keep serving the rows of an old memory.")
        self._is_attached = True
        if stored := state.stateful_callbacks.get(_STATE):
            self.memory, self._near, self._log = Memory(**stored["memory"]), stored["near"], stored["log"]
            self._resumed = {place: tuple(pick) for place, pick in stored["served"]}
        else:
            self._update(state, lambda: check_diagnosis(self._recipe))

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if not self._is_watching:
            raise InputError("Give the trainer curriculum.dataset, and a reward function from curriculum.watch.")
        self._log += gather_object(self._own)
        self._own = []
        if state.global_step % self._every == 0 and self._log:
            self._update(state, self._diagnose)
            self._log = []
        # The trainer saves this with its own state. It has already been served the batch that it resumes with.
        served = gather_object(list(self._served.items()))
        stored = {"memory": self.memory.model_dump(mode="json"), "near": self._near, "log": self._log, "served": served}
        state.stateful_callbacks[_STATE] = stored

    def _update(self, state: Any, work: Callable[[], object]) -> None:
        if state.is_world_process_zero:
            with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
                work()
                self._near = self._rows_near_causes()
        self.memory, self._near = broadcast_object_list([self.memory, self._near])

    def _diagnose(self) -> None:
        by_pick = defaultdict(list)
        for row, cause, text, is_right in self._log:
            by_pick[row, cause].append((text, is_right))
        samples = []
        for (row, cause), question in zip(by_pick, self._questions([row for row, _ in by_pick]), strict=True):
            sample = Sample(str(row), Question(question, ""), self._rules.task, cause_ids=(cause,) if cause else ())
            sample.responses, sample.verdicts = map(list, zip(*by_pick[row, cause], strict=True))
            samples.append(sample)
        try:
            self.memory = next_memory(grade(samples), self._recipe, self.memory)
        except DiagevoError as error:  # a diagnostician that is down must not cost the training
            return warn(f"The memory stays as it was, because the diagnosis failed: {error}")
        active = sum(cause.state == "active" for cause in self.memory.causes)
        say(f"diagevo: {active:,} of {len(self.memory.causes):,} causes are Active after round {self.memory.round}.")

    def _rows_near_causes(self) -> dict[str, list[int]]:
        recipe, count = self._recipe, len(self._rows)
        rows = random.Random(self.memory.round).sample(range(count), min(count, MOST_QUESTIONS))
        vectors: Vectors = word_vectors
        if recipe.embeds_questions:
            vectors = load_embedder(recipe.embedder, device(recipe.runtime)).unit_vectors
        profiles = {cause.id: profile_of(cause) for cause in self.memory.causes}
        found = questions_of(profiles, self._questions(rows), vectors)
        return {name: [rows[each] for each in places] for name, places in found.items()}

    def _questions(self, rows: list[int]) -> list[str]:
        """A prompt may begin with long instructions and examples, which would make all rows look alike."""
        column = "question" if "question" in self._rows.column_names else "prompt"
        cells = zip(rows, self._rows[rows][column], strict=True)
        return [question_in(cell, Row(f"dataset, row {row}", {}), column) for row, cell in cells]
