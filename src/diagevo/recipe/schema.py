"""The validated configuration of a run. Defaults are the paper's settings; `docs/recipes.md` explains each key."""

import math
import re
from operator import attrgetter
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from diagevo.base.errors import InputError
from diagevo.method.diagnosis.diagnoser import DiagnosisSettings
from diagevo.method.filtering import Filter
from diagevo.method.prompts import QUESTION_CLOSE, ChallengerPrompts, SolverPrompts
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.settings import Count, NonNegative, Positive, Settings, Share, Text, TopP
from diagevo.method.targeting import Targeting
from diagevo.method.verification import Verification
from diagevo.recipe.answers import Answers
from diagevo.recipe.evaluation import Evaluation
from diagevo.recipe.models import DiagnosticianSettings, EmbeddingModel, LanguageModel, Pretrained, Url
from diagevo.recipe.options import PeftOptions, TrlOptions
from diagevo.recipe.plugins import BUILT_IN, load, names_a_plugin
from diagevo.recipe.releases import Publish, Start

_STEPS = ("extract", "deduplicate", "place", "merge")


class Lora(Settings):
    rank: Count = 16
    alpha: Count = 32
    target_modules: Literal["all-linear"] | Annotated[list[Text], Field(min_length=1)] = "all-linear"
    peft: PeftOptions = {}


class Role(Settings):
    """What the challenger and the solver have in common: how they sample and how GRPO trains them."""

    max_updates: Count
    prompts_per_update: Count = 256
    completions_per_prompt: Annotated[int, Field(ge=2)] = 8
    optimizer_steps_per_update: Count = 1
    max_completion_tokens: Count
    temperature: Positive = 1.0
    top_p: TopP = 0.99
    stop: list[Text] = []
    learning_rate: Positive = 1e-6
    weight_decay: NonNegative = 1e-2
    kl_beta: NonNegative = 1e-2
    clip_low: Positive = 0.2
    clip_high: Positive = 0.2
    importance_cap: Annotated[float, Field(ge=1)] | None = 2.0
    max_grad_norm: Positive = 1.0
    loss_type: Literal["grpo", "dapo", "dr_grpo"] = "grpo"
    trl: TrlOptions = {}

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_completion_tokens, self.temperature, self.top_p, tuple(self.stop))

    @model_validator(mode="after")
    def _has_equal_mini_batches(self) -> Self:
        if self.prompts_per_update * self.completions_per_prompt % self.optimizer_steps_per_update:
            raise ValueError(
                f"optimizer_steps_per_update ({self.optimizer_steps_per_update}) must divide an update's completions "
                f"(prompts_per_update x completions_per_prompt = {self.prompts_per_update} x "
                f"{self.completions_per_prompt})"
            )
        return self

    def prompt_multiple(self, ranks: int) -> int:
        """Return the fewest prompts whose completions give each rank an equal share of each optimizer step."""
        parts = ranks * self.optimizer_steps_per_update
        return parts // math.gcd(self.completions_per_prompt, parts)


class Challenger(Role):
    max_updates: Annotated[int, Field(ge=0)] = 6  # 0 leaves it frozen
    max_completion_tokens: Count = 1024
    stop: list[Text] = [QUESTION_CLOSE]
    reward: Annotated[str, names_a_plugin("challenger.reward")] = "diagevo"
    repetition_weight: NonNegative = 1.0
    question_pattern: Text | None = None
    prompts: ChallengerPrompts = ChallengerPrompts()

    @field_validator("question_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern


class Solver(Role):
    max_updates: Count = 12
    max_passes: Count = 1
    max_completion_tokens: Count = 4096
    reward: Annotated[str, names_a_plugin("solver.reward")] = "label"
    shuffle_labels: bool = False
    prompts: SolverPrompts = SolverPrompts()


class Voting(Settings):
    responses_per_question: Annotated[int, Field(ge=2)] = 12
    stop_early: bool = True
    candidates_per_cause: Count | None = None


class Labels(Settings):
    rule: Annotated[str, names_a_plugin("labels.rule")] = "majority"


class FilterSettings(Filter):
    rule: Annotated[str, names_a_plugin("filter.rule")] = "confidence"


class TargetingSettings(Targeting):
    rule: Annotated[str, names_a_plugin("targeting.rule")] = "frequency"


class Diagnosis(DiagnosisSettings):
    steps: Annotated[str, names_a_plugin("diagnosis.steps")] | None = None

    @property
    def own_steps(self) -> list[str]:
        """The steps that the user's class has. This loads it."""
        if self.steps is None:
            return []
        kind = load("diagnosis.steps", self.steps)
        if not (own := [step for step in _STEPS if callable(getattr(kind, step, None))]):
            raise InputError(f"diagnosis.steps = {self.steps!r} must be a class with any of {', '.join(_STEPS)}.")
        return own

    @property
    def needs_models(self) -> bool:
        return len(self.own_steps) < len(_STEPS)


class Curriculum(Settings):
    candidates: Count = 8000
    min_questions: Count = 256
    max_candidates: Count | None = None
    enough_questions: Count | None = None

    @property
    def budget(self) -> int:
        return self.max_candidates or 2 * self.candidates

    @model_validator(mode="after")
    def _fits_budget(self) -> Self:
        for name in ("candidates", "min_questions"):
            if getattr(self, name) > self.budget:
                raise ValueError(f"{name} ({getattr(self, name)}) is above max_candidates ({self.budget})")
        return self


class MemorySettings(Settings):
    enabled: bool = True
    state_changes: bool = True
    theta_up: Share = 0.7
    examples_per_round: Count = 2


class Stopping(Settings):
    validation: Text | None = None
    patience: Count | None = 2


class Vllm(Settings):
    url: Url | None = None
    memory_share: TopP = 0.85
    training_memory_share: TopP = 0.4
    max_context_tokens: Count | None = None
    concurrency: Count = 512
    timeout_seconds: Positive = 1200.0
    arguments: list[Text] = []


class Runtime(Settings):
    """How the work is fitted to the machine. None of it changes the method."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    completions_per_sampling_batch: Count = 64
    completions_per_backward_pass: Count = 4
    activation_checkpointing: bool = True
    backend: Literal["transformers", "vllm"] = "transformers"
    vllm: Vllm = Vllm()
    updates_per_checkpoint: Count | None = 1
    keep_checkpoints: Count | None = None
    check_disk: bool = True
    check_memory: bool = True
    stall_seconds: Positive | None = 1800.0

    @model_validator(mode="after")
    def _uses_its_server(self) -> Self:
        if self.vllm.url and self.backend != "vllm":
            raise ValueError("runtime.vllm.url is set, so runtime.backend must be vllm")
        return self


class Recipe(Settings):
    model: LanguageModel
    rounds: Count = 5
    seed: Annotated[int, Field(ge=0)] = 0
    subject: Text = "competition mathematics"
    answers: Answers = Answers()
    lora: Lora | None = None
    start: Start = Start()
    challenger: Challenger = Challenger()
    solver: Solver = Solver()
    voting: Voting = Voting()
    labels: Labels = Labels()
    filter: FilterSettings = FilterSettings()
    verification: Verification | None = None
    curriculum: Curriculum = Curriculum()
    targeting: TargetingSettings = TargetingSettings()
    diagnostician: DiagnosticianSettings = DiagnosticianSettings()
    embedder: EmbeddingModel = EmbeddingModel()
    diagnosis: Diagnosis = Diagnosis()
    memory: MemorySettings = MemorySettings()
    evaluation: Evaluation = Evaluation()
    stopping: Stopping | None = None
    publish: Publish = Publish()
    runtime: Runtime = Runtime()
    report_to: list[Literal["tensorboard", "wandb"]] = []

    @property
    def plugins(self) -> dict[str, str]:
        """The user's plug-ins, by their keys."""
        named = {key: attrgetter(key)(self) for key in BUILT_IN}
        return {key: name for key, name in named.items() if name and name not in BUILT_IN[key]}

    @property
    def stops_votes_early(self) -> bool:
        """Only the built-in label and filter can be known to drop a question before its last vote."""
        return self.voting.stop_early and not {"filter.rule", "labels.rule"} & set(self.plugins)

    @property
    def diagnoses_with_models(self) -> bool:
        return self.memory.enabled and not self.start.curriculum and self.diagnosis.needs_models

    @property
    def full_curriculum(self) -> int:
        """Voting stops at this many kept questions: by default, as many as the solver's updates take."""
        enough = self.curriculum.enough_questions or self.solver.max_updates * self.solver.prompts_per_update
        return max(enough, self.curriculum.min_questions)

    @property
    def evaluated_answers(self) -> Answers:
        """The protocol's prompts ask for a box, and are graded as mathematics."""
        return self.answers if self.evaluation.prompts == "solver" else Answers()

    @property
    def loaded_models(self) -> dict[str, Pretrained]:
        """The models that the run loads itself, by their keys."""
        helpers = ("diagnostician", "embedder") if self.diagnoses_with_models else ()
        return {"model": self.model} | {key: getattr(self, key) for key in helpers if not getattr(self, key).endpoint}

    def solver_prompt(self, question: str) -> Prompt:
        return self.solver.prompts.build(self.subject, question)

    def uneven_batches(self, ranks: int) -> list[str]:
        """Return a message for each trained role whose completions so many processes cannot share equally."""
        roles = [("challenger", self.challenger), ("solver", self.solver)][bool(self.start.curriculum) :]
        return [
            f"{ranks} processes cannot share {role.prompts_per_update} x {role.completions_per_prompt} completions "
            f"equally in {role.optimizer_steps_per_update} optimizer step(s). Make {name}.prompts_per_update a "
            f"multiple of {role.prompt_multiple(ranks)}, or change the number of processes."
            for name, role in roles
            if role.max_updates and role.prompts_per_update % role.prompt_multiple(ranks)
        ]

    @field_validator("report_to", mode="before")
    @classmethod
    def _as_transformers_spells_it(cls, trackers: object) -> object:
        return [] if trackers in (None, "none") else [trackers] if isinstance(trackers, str) else trackers

    @model_validator(mode="after")
    def _can_keep_something(self) -> Self:
        if self.start.memory and not self.memory.enabled:
            raise ValueError("start.memory is set, so memory.enabled must be true")
        votes = self.voting.responses_per_question
        if "filter.rule" not in self.plugins and not self.filter.is_reachable(votes):
            raise ValueError(
                f"no outcome of {votes} votes (voting.responses_per_question) passes the filter "
                f"(filter.p_low = {self.filter.p_low}, filter.p_high = {self.filter.p_high})"
            )
        return self
