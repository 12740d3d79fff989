"""The validated configuration of a run. Defaults are the paper's but for `memory.rule`. `make docs` lists the keys."""

import math
import os
import re
from collections.abc import Mapping
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from diagevo.base.errors import InputError
from diagevo.method.diagnosis.diagnoser import DiagnosisSettings
from diagevo.method.diagnosis.memory_draft import MemorySettings
from diagevo.method.filtering import Filter
from diagevo.method.problem import Problem
from diagevo.method.prompts import QUESTION_CLOSE, ChallengerPrompts, SolverPrompts, slots
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.settings import AS_LIST, Count, NonNegative, Positive, Settings, Text, TopP
from diagevo.method.targeting import Targeting
from diagevo.method.verification import Verification
from diagevo.recipe.changes import value_at
from diagevo.recipe.evaluation import VALIDATION, Evaluation
from diagevo.recipe.models import DiagnosticianSettings, EmbeddingModel, LanguageModel, Pretrained, TeacherSettings, Url
from diagevo.recipe.options import PeftOptions, TrlOptions
from diagevo.recipe.plugins import BUILT_IN, TOOLS, load, names_a_plugin, short_name
from diagevo.recipe.releases import Publish, Start
from diagevo.recipe.sources import Documents, Questions, Source
from diagevo.tasks.grading.extraction import answer_pattern
from diagevo.tasks.settings import PassageSettings, TaskSettings, ToolUse
from diagevo.tasks.subjects import BY_LABEL_RULE
from diagevo.tasks.task import combined


class Answers(Settings):
    pattern: Text | None = None
    r"""A regular expression whose one group, at its last match, is the answer. Null takes the last `\boxed{}`."""
    equality: Annotated[str, names_a_plugin("answers.equality")] = "math"
    """When two answers are the same: `math`, `text`, `python` (as values) or a plug-in."""

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str | None) -> str | None:
        return pattern and answer_pattern(pattern).pattern


_STEPS = ("extract", "deduplicate", "place", "merge")


class Lora(Settings):
    rank: Count = 16
    """The rank of the adapter."""
    alpha: Count = 32
    """LoRA's scaling factor."""
    target_modules: Literal["all-linear"] | Annotated[list[Text], Field(min_length=1)] = "all-linear"
    """The modules that get an adapter: `all-linear`, or a list of names."""
    peft: PeftOptions = {}
    """More options for PEFT's `LoraConfig`."""


class Role(Settings):
    """What the challenger and the solver have in common: how they sample and how GRPO trains them."""

    max_updates: Count
    prompts_per_update: Count = 256
    """The number of prompts in one rollout."""
    completions_per_prompt: Annotated[int, Field(ge=2)] = 8
    """GRPO's group size G."""
    optimizer_steps_per_update: Count = 1
    """A rollout's completions are shuffled into this many equal mini-batches, and each gets one step."""
    max_completion_tokens: Count
    """The token limit of a completion."""
    temperature: Positive = 1.0
    """The sampling temperature, for training, generation and voting alike."""
    top_p: TopP = 0.99
    """The nucleus-sampling threshold, for training, generation and voting alike."""
    stop: list[Text] = []
    """A completion ends with the first of these strings."""
    learning_rate: Positive = 1e-6
    """AdamW's learning rate, which is constant."""
    weight_decay: NonNegative = 1e-2
    """AdamW's weight decay."""
    kl_beta: NonNegative = 1e-2
    """The weight of the KL penalty. With 0, no reference model is loaded."""
    clip_low: Positive = 0.2
    """The lower side of GRPO's clip range. It binds only with several optimizer steps on a rollout."""
    clip_high: Positive = 0.2
    """The upper side of GRPO's clip range."""
    importance_cap: Annotated[float, Field(ge=1)] | None = 2.0
    """The largest importance weight for vLLM's rollouts. Null turns the correction off."""
    max_grad_norm: Positive = 1.0
    """Gradients are clipped to this norm."""
    loss_type: Literal["grpo", "dapo", "dr_grpo"] = "grpo"
    """TRL's loss: `grpo`, `dapo` or `dr_grpo`."""
    trl: TrlOptions = {}
    """More options for TRL's `GRPOConfig`."""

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
    max_updates: Annotated[int, Field(ge=0)] = 6
    """The number of rollouts in a round. With 0, the challenger stays frozen."""
    max_completion_tokens: Count = 1024
    stop: list[Text] = [QUESTION_CLOSE]
    reward: Annotated[str, names_a_plugin("challenger.reward")] = "diagevo"
    """`diagevo`, `r_zero` (min(p1, 1 - p1) minus the repetition penalty, and -1 when malformed) or a plug-in."""
    repetition_weight: NonNegative = 1.0
    """The weight of the repetition penalty, which is the paper's lambda."""
    earlier_rounds_weight: NonNegative = 0.0
    """The penalty for a question that repeats one of an earlier curriculum. This departs from the paper."""
    validity_check: bool = False
    """Reward a question that fails `verification.question_check` as a malformed one. This departs from the paper."""
    question_pattern: Text | None = None
    """A regular expression that must be found in every question. `.` also matches a line break."""
    prompts: ChallengerPrompts = ChallengerPrompts()

    @field_validator("question_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern


class Supervised(Settings):
    epochs: Count = 3
    """The number of passes over the round's problems."""
    problems_per_step: Count = 16
    """The batch size of one optimizer step, over all processes."""
    learning_rate: Positive = 1e-5
    """AdamW's first learning rate, which falls linearly to 0. LoRA needs ten to a hundred times this."""
    replay: NonNegative = 1.0
    """For each of the round's problems, so many of earlier rounds are trained on again, as far as there are any."""
    answer_template: Annotated[str, slots("answer")] | None = None
    r"""The response to imitate where there is only the label, `{{answer}}`. Null tries `\boxed{}` and the prefill."""


class Solver(Role):
    max_updates: Annotated[int, Field(ge=0)] = 12
    """The most GRPO rollouts in a round. A small curriculum gives fewer. With 0, only the supervised step trains."""
    max_passes: Count = 1
    """The number of passes over the curriculum, within `max_updates`."""
    max_completion_tokens: Count = 4096
    reward: Annotated[str, names_a_plugin("solver.reward")] = "label"
    """`label` (+1 for the pseudo-label, and otherwise -1), `random` (a control), or a TRL reward function."""
    shuffle_labels: bool = False
    """A control experiment in which each question is rewarded for another question's pseudo-label."""
    prompts: SolverPrompts = SolverPrompts()
    tools: Annotated[list[Annotated[str, names_a_plugin(TOOLS)]], AS_LIST] = []
    """Functions that the solver may call, beside the task's own: `python`, or plug-ins."""
    tool_use: ToolUse = ToolUse()
    supervised: Supervised | None = None
    """Setting any key under it makes the solver imitate a right response to each problem, before GRPO."""

    @model_validator(mode="after")
    def _learns_as_it_says(self) -> Self:
        if not self.max_updates and not self.supervised:
            raise ValueError("max_updates must be at least 1, unless solver.supervised is set")
        if self.supervised and (self.shuffle_labels or self.reward == "random"):
            raise ValueError("supervised would teach the labels that this control withholds. Set it to null")
        return self


class Voting(Settings):
    responses_per_question: Annotated[int, Field(ge=2)] = 12
    """The number N of responses that vote on a question."""
    stop_early: bool = True
    """Stop voting on a free question as soon as it can no longer be kept."""
    candidates_per_cause: Count | None = None
    """Once the curriculum is full, vote until each cause has so many candidates. Null is 4, or the paper's all."""
    min_chance_to_keep: TopP | None = None
    """Also stop a vote when its question is less likely than this to be kept. This departs from the paper."""
    max_p1_error: TopP | None = None
    """Where only p1 is needed, stop a vote once its standard error is at most this. This departs from the paper."""


class Labels(Settings):
    rule: Annotated[str, names_a_plugin("labels.rule")] = "majority"
    """`majority`, `gold` (a row's own answer), `teacher`, `execute` (a program's value), `expression` or a plug-in."""


class FilterSettings(Filter):
    rule: Annotated[str, names_a_plugin("filter.rule")] = "confidence"
    """Which questions are kept: `confidence` (the paper's filter), or a plug-in."""


class TargetingSettings(Targeting):
    rule: Annotated[str, names_a_plugin("targeting.rule")] = "frequency"
    """How a question's causes are drawn: `frequency`, which goes by `memory.rule`, or a plug-in."""


class Diagnosis(DiagnosisSettings):
    steps: Annotated[str, names_a_plugin("diagnosis.steps")] | None = None
    """A plug-in class that replaces any of the steps `extract`, `deduplicate`, `place` and `merge`."""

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
    """The number of candidates in a round's first pool."""
    min_questions: Count = 256
    """While fewer questions than this are kept, more candidates are generated."""
    max_candidates: Count | None = None
    """The most candidates in a round, top-ups included. Null is twice the first pool."""
    enough_questions: Count | None = None
    """Voting stops when this many are kept. Null is what GRPO's updates take, or all for a supervised step."""
    reuse_scored_questions: bool = False
    """The questions that trained the challenger enter the pool with their votes. This departs from the paper."""
    allow_test_questions: bool = False
    """Test-time training: keep candidates that repeat an evaluation question, but none of validation."""

    @property
    def budget(self) -> int:
        return self.max_candidates or 2 * self.candidates

    @model_validator(mode="after")
    def _fits_budget(self) -> Self:
        for name in ("candidates", "min_questions"):
            if getattr(self, name) > self.budget:
                raise ValueError(f"{name} ({getattr(self, name)}) is above max_candidates ({self.budget})")
        return self


class Stopping(Settings):
    validation: Text | None = None
    """A file of questions with answers, whose accuracy decides the best round."""
    holdout: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] | None = "auto"
    """Without that file, this share of the problems with trusted labels decides. `auto` is at most a fifth or 300."""
    patience: Count | Literal["auto"] | None = "auto"
    """The run stops this many rounds after its best one. Null never does, and `auto` is 2 with `validation`."""

    @property
    def rounds_after_best(self) -> int | None:
        if self.patience == "auto":
            return 2 if self.validation else None
        return self.patience


class Vllm(Settings):
    url: Url | None = None
    """The address of your own vLLM server for the recipe's model. With null, the run starts its own servers."""
    memory_share: TopP = 0.85
    """The share of the GPU's free memory that vLLM takes outside training."""
    training_memory_share: TopP = 0.4
    """The share of all the GPU's memory that vLLM takes beside the trainer's weights and optimizer state."""
    max_context_tokens: Count | None = None
    """A limit on a prompt plus its completion, with a warning if it can cut responses. Null is the model's."""
    concurrency: Count = 512
    """The number of requests that are sent to each server at a time."""
    timeout_seconds: Positive = 1200.0
    """The longest that a server may take to start, to load weights, or to compute its next token."""
    arguments: list[Text] = []
    """More flags for `vllm serve`, such as `[--enforce-eager]`."""


@cache
def native_cpu_precision() -> Literal["fp32", "bf16"]:
    """Ask Linux, because asking PyTorch would take a long import. Without the instructions, bf16 is far slower."""
    flags = info.read_text() if (info := Path("/proc/cpuinfo")).exists() else ""
    is_allowed = re.search(r"^(ALL|DEFAULT|AVX10.*)?$|BF16|AMX|FP16", os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper())
    return "bf16" if is_allowed and re.search(r"\b(avx512|amx)_bf16\b", flags) else "fp32"


class Runtime(Settings):
    """How the work is fitted to the machine. None of it changes the method."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`cpu`, `cuda` or `auto`, which takes a GPU for each process if there are any."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`fp32`, `bf16` or `auto`, which is bf16 on a GPU that supports it, and `cpu_precision` on a CPU."""
    cpu_precision: Literal["fp32", "bf16"] = Field(default_factory=native_cpu_precision)
    """What `auto` means on a CPU. It is `bf16` where the CPU has the instructions. A run keeps what it began with."""
    low_memory_diagnostician: bool = False
    """In fp32 on a CPU, hold the diagnostician in bf16 and widen each weight as it is used. That is slower."""
    completions_per_sampling_batch: Count = 64
    """The most completions that transformers works on at a time. vLLM has `concurrency` instead."""
    completions_per_backward_pass: Count = 4
    """A backward pass takes the memory of this many of the longest completions. Gradients are accumulated."""
    activation_checkpointing: bool = True
    """Recompute activations in the backward pass, to save memory."""
    backend: Literal["transformers", "vllm"] = "transformers"
    """What samples: `transformers` or `vllm`. The GPU recipes set `vllm`."""
    vllm: Vllm = Vllm()
    updates_per_checkpoint: Count | Literal["by_time"] | None = 1
    """A training stage saves the state that it resumes from after this many updates, or `by_time`. Null never does."""
    minutes_per_checkpoint: Positive = 45.0
    """With `by_time`, the state is saved after the first update that ends this long after the last checkpoint."""
    teacher_replies: Text | None = None
    """The folder that stores the teacher's replies, which several runs may share. Null is `RUN/teacher`."""
    keep_checkpoints: Count | None = None
    """Keep the models of only this many of the latest rounds. Null keeps all."""
    check_disk: bool = True
    """Refuse to start on a disk that is too small for the run."""
    check_memory: bool = True
    """Refuse to start when the estimate of memory does not fit the machine."""
    stall_seconds: Positive | None = 1800.0
    """End a job of many processes when none has made progress for this long. Null waits without limit."""

    @model_validator(mode="after")
    def _uses_its_server(self) -> Self:
        if self.vllm.url and self.backend != "vllm":
            raise ValueError("runtime.vllm.url is set, so runtime.backend must be vllm")
        return self


def _with_defaults(settings: Any, defaults: Any) -> Any:
    if not (isinstance(settings, Mapping) and isinstance(defaults, Mapping)):
        return settings
    return {**defaults, **{key: _with_defaults(value, defaults.get(key)) for key, value in settings.items()}}


class Recipe(Settings):
    model: LanguageModel
    rounds: Count = 5
    """The number of rounds."""
    seed: Annotated[int, Field(ge=0)] = 0
    """On a CPU, the same seed, machine and library versions give the same run."""
    subject: Text = "competition mathematics"
    """The text that fills `{{subject}}` in every prompt."""
    task: Annotated[str, names_a_plugin("task")] | None = None
    """Your subclass of `diagevo.Task`, which checks responses or draws problems, or `reasoning_gym`."""
    task_options: dict[str, JsonValue] = {}
    """The keyword arguments that the task's class is made with."""
    answers: Answers = Answers()
    lora: Lora | None = None
    """Null is full fine-tuning. Setting any key under it trains a LoRA adapter."""
    start: Start = Start()
    questions: Questions | None = None
    """Setting any key under it adds your own questions to each pool."""
    documents: Documents | None = None
    """Setting any key under it makes the challenger write its questions from your own texts."""
    challenger: Challenger = Challenger()
    solver: Solver = Solver()
    voting: Voting = Voting()
    labels: Labels = Labels()
    teacher: TeacherSettings | None = None
    """The stronger model of `labels.rule: teacher`."""
    filter: FilterSettings = FilterSettings()
    verification: Verification | None = None
    """Setting any key under it makes the solver check each question and label that passes the filter."""
    curriculum: Curriculum = Curriculum()
    targeting: TargetingSettings = TargetingSettings()
    diagnostician: DiagnosticianSettings = DiagnosticianSettings()
    embedder: EmbeddingModel = EmbeddingModel()
    diagnosis: Diagnosis = Diagnosis()
    memory: MemorySettings = MemorySettings()
    evaluation: Evaluation = Evaluation()
    stopping: Stopping = Stopping()
    publish: Publish = Publish()
    runtime: Runtime = Runtime()
    report_to: list[Literal["tensorboard", "wandb"]] = []
    """`tensorboard`, `wandb` or a list of both. Each needs the extra of its name."""

    @property
    def plugins(self) -> dict[str, str]:
        """The user's plug-ins, by their keys."""
        tools = {f"{TOOLS}[{n}]": name for n, name in enumerate(self.solver.tools) if name not in BUILT_IN[TOOLS]}
        return {key: attrgetter(key)(self) for key in BUILT_IN if key != TOOLS and self.has_plugin(key)} | tools

    def has_plugin(self, key: str) -> bool:
        return attrgetter(key)(self) not in (None, *BUILT_IN[key])

    @property
    def stops_votes_early(self) -> bool:
        """Only the majority label and the built-in filter can be known to drop a question before its last vote."""
        return self.voting.stop_early and not self.has_plugin("filter.rule") and self.labels_only_by_majority

    @property
    def labels_only_by_majority(self) -> bool:
        return self.labels.rule == "majority" and not self.task

    @property
    def trusts_answers(self) -> bool:
        """Whether the answers in the user's file are labels."""
        return self.labels.rule == "gold"

    @property
    def asks_challenger(self) -> bool:
        return not (self.questions and self.questions.share == 1)

    @property
    def challenger_updates(self) -> int:
        return self.challenger.max_updates if self.asks_challenger else 0

    @property
    def sources(self) -> dict[str, Source]:
        """The user's material that the run reads, by its section."""
        named = {"questions": self.questions, "documents": self.documents}
        return {} if self.start.curriculum else {key: source for key, source in named.items() if source}

    @property
    def embeds_questions(self) -> bool:
        nearness = self.memory.nearness
        return nearness == "embedder" or (nearness == "auto" and self.diagnosis.needs_models)

    @property
    def uses_embedder(self) -> bool:
        is_needed = self.diagnosis.needs_models or self.embeds_questions or "documents" in self.sources
        return self.memory.enabled and not self.start.curriculum and is_needed

    @property
    def diagnoses_with_models(self) -> bool:
        return self.memory.enabled and not self.start.curriculum and self.diagnosis.needs_models

    @property
    def full_curriculum(self) -> int:
        """Voting stops at this many kept questions: by default, as many as the solver trains on."""
        taken = self.solver.max_updates * self.solver.prompts_per_update
        if self.solver.supervised:
            taken = self.curriculum.budget
        return max(self.curriculum.enough_questions or taken, self.curriculum.min_questions)

    @property
    def may_trust_labels(self) -> bool:
        """Whether some labels may know more than the solver does."""
        has_help = (self.documents and not self.documents.shown_in_training) or not self.solver.tool_use.in_training
        return bool(self.labels.rule in ("gold", "teacher", "execute") or self.task or has_help)

    @property
    def holds_out(self) -> bool:
        """Whether the first vote sets problems aside, if it finds enough."""
        if self.stopping.validation or self.start.curriculum or not self.may_trust_labels:
            return False
        if self.stopping.holdout == "auto":  # a continued model may have trained on them, and a test must not choose
            return not (self.start.run or self.curriculum.allow_test_questions)
        return bool(self.stopping.holdout)

    @property
    def validation(self) -> Evaluation | None:
        """How rounds are compared. Never on the benchmarks: a round that is chosen on them flatters its own scores."""
        if self.holds_out:  # they are asked as in training
            tokens = self.solver.max_completion_tokens
            return Evaluation(prompts="solver", backend=self.evaluation.backend, max_completion_tokens=tokens)
        if not self.stopping.validation:
            return None
        only = {"tasks": [], "data": [f"{VALIDATION}={self.stopping.validation}"], "judge": None}
        return self.evaluation.model_copy(update=only)

    def with_evaluation(self, **changes: Any) -> "Recipe":
        return self.model_copy(update={"evaluation": self.evaluation.model_copy(update=changes)})

    @property
    def loaded_models(self) -> dict[str, Pretrained]:
        """The models that the run loads itself, by their keys."""
        helpers = []
        if self.teacher and not self.start.curriculum:
            helpers.append("teacher")
        if self.diagnoses_with_models:
            helpers.append("diagnostician")
        if self.uses_embedder:
            helpers.append("embedder")
        return {"model": self.model} | {key: getattr(self, key) for key in helpers if not getattr(self, key).endpoint}

    @property
    def task_settings(self) -> TaskSettings:
        passages = self.documents or PassageSettings()  # a drawn problem or a given curriculum may have them too
        solver = self.solver
        return TaskSettings(self.subject, solver.prompts, self.answers.pattern, passages, self.filter, solver.tool_use)

    def solver_prompt(self, question: str, passage: str | None = None) -> Prompt:
        """Return the prompt without loading a plug-in, for estimates and cards."""
        task = combined([], self.task_settings)()
        return task.with_tools_of_training(task.solver_prompt(Problem(question, passage=passage)))

    def uneven_batches(self, ranks: int) -> list[str]:
        """Return a message for each trained role whose completions so many processes cannot share equally."""
        roles: dict[str, Role] = {}
        if self.challenger_updates and not self.start.curriculum:
            roles["challenger"] = self.challenger
        if self.solver.max_updates:
            roles["solver"] = self.solver
        faults = [
            f"{ranks} processes cannot share {role.prompts_per_update} x {role.completions_per_prompt} completions "
            f"equally in {role.optimizer_steps_per_update} optimizer step(s). Make {name}.prompts_per_update a "
            f"multiple of {role.prompt_multiple(ranks)}, or change the number of processes."
            for name, role in roles.items()
            if role.prompts_per_update % role.prompt_multiple(ranks)
        ]
        if self.solver.supervised and self.solver.supervised.problems_per_step % ranks:
            faults.append(f"Make solver.supervised.problems_per_step a multiple of the {ranks} processes.")
        return faults

    @field_validator("stopping", mode="before")
    @classmethod
    def _null_turns_it_off(cls, stopping: object) -> object:
        return {"holdout": 0.0} if stopping is None else stopping

    @field_validator("report_to", mode="before")
    @classmethod
    def _as_transformers_spells_it(cls, trackers: object) -> object:
        return [] if trackers in (None, "none") else [trackers] if isinstance(trackers, str) else trackers

    @model_validator(mode="before")
    @classmethod
    def _with_implied_defaults(cls, settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        if value_at(settings, "embedder.name") and value_at(settings, "diagnosis.steps"):
            settings = _with_defaults(settings, {"memory": {"nearness": "embedder"}})
        if settings.get("task") and settings.get("questions") is not None and settings.get("documents") is None:
            settings = _with_defaults(settings, {"questions": {"share": 1.0}})  # the challenger's have no columns
        if settings.get("documents") is not None and value_at(settings, "solver.supervised") is not None:
            settings = _with_defaults(settings, {"documents": {"answer_in_passage": True}})
        labels = settings.get("labels")
        name = labels.get("rule") if isinstance(labels, Mapping) else None
        rule = BY_LABEL_RULE.get(short_name("labels.rule", str(name)))
        if rule is None:
            return settings
        defaults = rule.task.recipe_defaults
        settings = _with_defaults(settings, defaults)
        answers = settings.get("answers")
        # A recipe that is written out whole names `math`, which cannot compare this task's labels.
        if (
            "answers" in defaults
            and isinstance(answers, Mapping)
            and short_name("answers.equality", str(answers["equality"])) == "math"
        ):
            settings["answers"] = {**answers, **defaults["answers"]}
        return settings

    @model_validator(mode="after")
    def _has_no_idle_setting(self) -> Self:
        if self.documents and self.documents.questions_per_reply > 1 and self.challenger.max_updates:
            raise ValueError("documents.questions_per_reply needs challenger.max_updates = 0: a reward is for one")
        if self.documents and not self.asks_challenger:
            raise ValueError("at questions.share = 1 the challenger is not asked, so nobody would read the documents")
        if self.memory.contested_above is not None and not self.labels_only_by_majority:
            raise ValueError(
                "memory.contested_above doubts the majority, so labels.rule must be majority, with no task"
            )
        if (self.labels.rule == "teacher") != bool(self.teacher):
            raise ValueError("labels.rule = teacher and teacher.name need each other. Set both, or set teacher=null")
        if isinstance(self.stopping.patience, int) and not self.validation:
            raise ValueError(
                "stopping.patience needs something to measure on. Set stopping.validation to a file of questions with "
                "answers, or set stopping to null"
            )
        if self.stopping.holdout not in ("auto", 0, None) and not self.validation:
            raise ValueError(
                "stopping.holdout needs labels that can be trusted: labels.rule gold, teacher or execute, a task, or "
                "documents, and no start.curriculum. Otherwise, set stopping.validation"
            )
        if self.task_options and not self.task:
            raise ValueError("task_options is set, so task must name the class that takes them")
        if self.challenger.validity_check and self.verification and not self.verification.question_check:
            raise ValueError("challenger.validity_check is set, so verification.question_check must not be null")
        return self

    @model_validator(mode="after")
    def _can_keep_something(self) -> Self:
        if self.start.memory and not self.memory.enabled:
            raise ValueError("start.memory is set, so memory.enabled must be true")
        if (self.voting.min_chance_to_keep or self.voting.max_p1_error) and not self.stops_votes_early:
            raise ValueError(
                "voting.min_chance_to_keep and voting.max_p1_error need voting.stop_early, the majority label and "
                "the built-in filter. Set them to null"
            )
        votes = self.voting.responses_per_question
        if "filter.rule" not in self.plugins and not self.filter.is_reachable(votes):
            raise ValueError(
                f"no outcome of {votes} votes (voting.responses_per_question) passes the filter "
                f"(filter.p_low = {self.filter.p_low}, filter.p_high = {self.filter.p_high})"
            )
        return self
