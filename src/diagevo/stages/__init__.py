"""A module for each stage. Each has a `STAGE`, which says what it reads and writes, and a `run(context)` that does it.

The modules import no model library until they run, so that a finished run can be checked without one.
"""

import hashlib
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from importlib import import_module
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from diagevo.base.errors import InputError
from diagevo.method.memory import Memory
from diagevo.method.nearness import Vectors, word_vectors
from diagevo.method.protocols import Prompt, Sampler
from diagevo.method.records import Usage
from diagevo.models.processes import distributed
from diagevo.models.vllm.use import VllmUse, vllm_use
from diagevo.recipe.changes import without_endpoints
from diagevo.recipe.models import LanguageModel
from diagevo.recipe.rules import Rules
from diagevo.recipe.schema import Recipe
from diagevo.store.journal import JournaledSampler
from diagevo.store.material import TEST_QUESTIONS, Material
from diagevo.store.records import read_memory
from diagevo.store.run_directory import CURRICULUM, MEMORY, RunDirectory, round_name
from diagevo.store.schedule import Schedule
from diagevo.store.tables import read_table
from diagevo.store.unfinished import Unfinished
from diagevo.tasks.task import Task

if TYPE_CHECKING:
    from diagevo.evaluation.contamination import QuestionIndex
    from diagevo.models.embedding import VectorEmbedder
    from diagevo.models.endpoint import Endpoint
    from diagevo.models.prompt_format import PromptFormat
    from diagevo.models.sampler import ModelSampler
    from diagevo.training.lessons import Lesson

T = TypeVar("T")

# The settings that decide how the challenger is asked for a question, and how the solver's votes on it come out.
ASKING = (
    "model",
    "seed",
    "subject",
    "task",
    "task_options",
    "challenger",
    "targeting",
    "questions",
    "documents",
    "memory.rule",
    "memory.nearness",
)
SOLVING = (
    "voting",
    "labels",
    "answers",
    *(f"solver.{key}" for key in ("prompts", "max_completion_tokens", "temperature", "top_p", "stop")),
    "solver.tools",
    "solver.tool_use",
)
WAVES_PER_CHUNK = 4  # an engine is partly idle while a chunk's longest completions end


@dataclass(frozen=True)
class Stage:
    """What a stage depends on and what it leaves. The runner checks all of it, and resuming goes by it."""

    settings: tuple[str, ...]  # recipe keys that decide its result; they cannot change once it is complete
    reads: tuple[str, ...] = ()  # files of its own round
    reads_previous: tuple[str, ...] = ()  # files of the round that it builds on, if there is one
    writes: tuple[str, ...] = ()
    may_write: tuple[str, ...] = ()  # only under some settings
    may_use: Callable[[Recipe], tuple[str, ...]] = lambda recipe: ()  # keys that decide it only under some settings


def declaration(stage: str) -> Stage:
    return import_module(f"diagevo.stages.{stage}").STAGE


def settings_of(recipe: Recipe, stage: str) -> dict[str, Any]:
    """Return the values, by dotted key, of the settings that decide the stage's result."""
    everything = without_endpoints(recipe.model_dump(mode="json"))
    # The text counts, and not where it is or goes.
    for section in filter(everything.get, ("questions", "documents", "start")):
        everything[section] = {k: v for k, v in everything[section].items() if k not in ("data", "publish_text")}
    keys = (*declaration(stage).settings, *declaration(stage).may_use(recipe))
    return {key: reduce(getitem, key.split("."), everything) for key in keys}


@dataclass
class Context:
    """What a stage is given: the recipe, its round, its seeds, its models and a folder to write in."""

    recipe: Recipe
    run: RunDirectory
    round: int
    stage: str
    output: Path
    unfinished: Unfinished
    vllm_reloads: bool = False  # whether vLLM was proven to take new weights while it runs
    usage: Usage = field(default_factory=Usage)
    warnings: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"round {self.round} {self.stage}"

    @property
    def log_dir(self) -> Path:
        return self.run.logs / round_name(self.round) / self.stage

    def current(self, name: str) -> Path:
        return self.run.path(self.round, name)

    def previous(self, name: str) -> Path | None:
        number = self.run.round_before(self.round, name)
        exists = number > 0 or (name == MEMORY and self.recipe.start.memory is not None)
        return self.run.path(number, name) if exists else None

    @cached_property
    def memory(self) -> Memory:
        """The memory that this round starts with."""
        path = self.previous(MEMORY)
        return read_memory(path) if path else Memory()

    @cached_property
    def embedder(self) -> "VectorEmbedder":
        from diagevo.models.embedding import load_embedder
        from diagevo.models.loading import device

        return load_embedder(self.recipe.embedder, device(self.recipe.runtime))

    @property
    def vectors(self) -> Vectors:
        """What the questions that are near a cause are found by."""
        return self.embedder.unit_vectors if self.recipe.embeds_questions else word_vectors

    @cached_property
    def material(self) -> Material:
        return Material(self.run.sources)

    @cached_property
    def test_questions(self) -> "QuestionIndex":
        """The evaluation and validation questions that must not be trained on."""
        from diagevo.evaluation.contamination import QuestionIndex

        return QuestionIndex([item.text for item in self.material.items(TEST_QUESTIONS, may_lack=True)])

    @cached_property
    def held_out(self) -> "QuestionIndex":
        from diagevo.evaluation.contamination import QuestionIndex

        path = self.run.held_out
        return QuestionIndex(read_table(path, ["question"])[0].to_pylist() if path else [])

    def repeated_test(self, question: str) -> str | None:
        """Return the reason to drop a question that repeats one on which the solver is scored, or None."""
        if self.test_questions.repeats(question):
            return "test_question"
        return "held_out" if self.held_out.repeats(question) else None

    def earlier_questions(self) -> list[str]:
        """Return the questions of this run's earlier curricula, oldest first."""
        rounds = Schedule.of(self.run).trained_rounds(self.round - 1)
        tables = (read_table(self.run.path(number, CURRICULUM), ["question"]) for number in rounds)
        return [question for table in tables for question in table["question"].to_pylist()]

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.recipe)

    @property
    def task(self) -> Task:
        return self.rules.task

    def seed(self, purpose: str) -> int:
        """Return a seed that depends on nothing that ran before, so that a resumed run draws as an unbroken one."""
        digest = hashlib.sha256(f"{self.recipe.seed} {self.label} {purpose}".encode()).digest()
        return int.from_bytes(digest[:4]) >> 1  # NumPy's global seed must stay under 2**32 when a step is added

    def rng(self, purpose: str) -> random.Random:
        return random.Random(self.seed(purpose))

    @property
    def is_training(self) -> bool:
        """Training stages run on every rank. The others run on the leader."""
        return self.stage.startswith("train_")

    def vllm(self, is_trained_model: bool = True) -> VllmUse | None:
        from diagevo.models.loading import device

        runtime, rank = self.recipe.runtime, self.recipe.lora.rank if self.recipe.lora and is_trained_model else None
        use = VllmUse(lora_rank=rank, beside_trainer=self.is_training, reloads=self.vllm_reloads, log_dir=self.run.logs)
        return vllm_use(runtime, device(runtime), use, is_trained_model)

    @property
    def backend(self) -> str:
        if self.stage == "diagnose" and not self.recipe.diagnosis.needs_models:
            return "plug-in"
        if self.stage == "diagnose" and self.recipe.diagnostician.endpoint:
            return "endpoint"
        return "vllm" if self.vllm(is_trained_model=self.stage != "diagnose") else "transformers"

    @cached_property
    def prompt_format(self) -> "PromptFormat":
        from diagevo.models.loading import load_format

        return load_format(self.recipe.model)

    def _loader(self, role: str, settings: LanguageModel, checkpoint: Path | None) -> "Callable[[], ModelSampler]":
        from diagevo.models.hosting import load_sampler

        options: dict[str, Any] = {"seed": self.seed(role), "usage": self.usage, "label": f"{self.label}: {role}"}
        vllm = self.vllm(is_trained_model=settings is self.recipe.model)
        return partial(load_sampler, settings, checkpoint, self.recipe.runtime, vllm=vllm, **options)

    def own_sampler(self, role: str, settings: LanguageModel, checkpoint: Path | None = None) -> "ModelSampler":
        """Load a model that samples on this rank alone."""
        return self._loader(role, settings, checkpoint)()

    def sampler(self, role: str, settings: LanguageModel, checkpoint: Path | None = None) -> JournaledSampler:
        """Return the leader's sampler outside training. All ranks share its work, and its replies survive a kill."""
        from diagevo.models.sharded_sampler import ShardedSampler

        runtime, is_trained_model = self.recipe.runtime, settings is self.recipe.model
        sampler: Sampler
        is_local = not self.vllm(is_trained_model)
        slots = runtime.completions_per_sampling_batch if is_local else runtime.vllm.concurrency
        if runtime.vllm.url and is_trained_model:
            sampler = self.own_sampler(role, settings, checkpoint)  # the server spreads the work
        else:
            loader = self._loader(role, settings, checkpoint)
            sampler = ShardedSampler(role, loader, seed=self.seed(role), usage=self.usage)
            slots *= distributed.world_size()
        chunk_size = slots * WAVES_PER_CHUNK if is_local else slots
        return replace(self._journaled(role, settings, sampler, chunk_size), slots=slots, is_repeatable=is_local)

    def free_device(self) -> None:
        """Make room for another model on every rank. Each sampler loads its own again when it is next asked."""
        distributed.everywhere(_free_device)

    def served_sampler(self, role: str, settings: LanguageModel, endpoint: "Endpoint") -> JournaledSampler:
        """Return a sampler that calls an endpoint. Its replies survive a kill too."""
        from diagevo.models.endpoint import EndpointSampler

        # A chunk has enough calls to tell a failing endpoint from bad luck.
        chunk_size = max(64, WAVES_PER_CHUNK * endpoint.concurrency)
        return self._journaled(
            role, settings, EndpointSampler(endpoint, self.usage, f"{self.label}: {role}"), chunk_size
        )

    def _journaled(self, role: str, settings: LanguageModel, sampler: Sampler, chunk_size: int) -> JournaledSampler:
        model = role, settings.model_dump(include=set(LanguageModel.model_fields))
        label = f"{self.label}: {role}"
        return JournaledSampler(sampler, self.usage, self.unfinished, model, self.seed(role), chunk_size, label)

    def fitting(self, items: Sequence[T], prompt_of: Callable[[T], Prompt]) -> list[T]:
        """Return the items whose prompts leave room in the model's context. A trainer cannot skip or cut one."""
        from diagevo.models.loading import usable_context

        model, prompt_format = self.recipe.model, self.prompt_format
        limit = usable_context(model, self.recipe.runtime.vllm.max_context_tokens if self.vllm() else None) or math.inf
        fit = [item for item in items if len(prompt_format.encode(prompt_of(item))) < limit]
        if not fit:
            raise InputError(
                f"{self.label}: every prompt fills the {limit:,} tokens of the context of {model.name}. "
                "Shorten the prompts, or show fewer examples."
            )
        if left_out := len(items) - len(fit):
            self.warnings.append(
                f"{left_out} of {len(items)} prompts fill the model's context, and were not trained on."
            )
        return fit

    def train(self, name: str, lesson: "Lesson | None") -> dict[str, Any]:
        """Continue the challenger or the solver from the previous round, and return the stage's statistics."""
        from diagevo.training.lessons import Session, train

        session = Session(
            name=name,
            label=self.label,
            start=self.previous(name),
            destination=self.output / name,
            seed=self.seed,
            usage=self.usage,
            log_dir=self.log_dir,
            unfinished=self.unfinished,
            vllm=self.vllm(),
            warnings=self.warnings,
        )
        return train(self.recipe, session, lesson)


def _free_device() -> None:
    from diagevo.models import sharded_sampler
    from diagevo.models.hosting import release_memory

    sharded_sampler.unload()
    release_memory(keep=lambda use: use.sleeps or use.on_users_server)
