"""Works out from the recipe what a round takes at most, and whether the disk has room for it."""

import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from diagevo.base.console import size
from diagevo.base.errors import DiagevoError
from diagevo.method.batching import solver_updates, supervised_updates
from diagevo.method.protocols import Prompt
from diagevo.models.sizes import shape_of
from diagevo.recipe.models import DiagnosticianSettings, TeacherSettings
from diagevo.recipe.schema import Recipe
from diagevo.store.run_directory import CHALLENGER, SOLVER, RunDirectory
from diagevo.store.schedule import Step

_BYTES_PER_WEIGHT = 4  # checkpoints are fp32
_BYTES_PER_TOKEN = 4  # of text, before compression
# Prompts are measured in characters, so that planning needs no tokenizer.
_CHARACTERS_PER_TOKEN, _TOKENS_PER_MESSAGE = 3.5, 5
TEACHING, IMITATING = "teacher", "supervised step"  # parts of a stage
_A_CAUSE = "word " * 20


@dataclass(frozen=True)
class Lengths:
    shared: int  # the start that all prompts have: instructions and examples
    own: int  # the rest of a prompt, at most
    completion: int  # at most

    @property
    def total(self) -> int:
        return self.shared + self.own + self.completion


def challenger_lengths(recipe: Recipe) -> Lengths:
    prompts, completion = recipe.challenger.prompts, recipe.challenger.max_completion_tokens
    tokens = _tokens(prompts.build(recipe.subject, random.Random(0), _A_CAUSE, _A_CAUSE))
    own = tokens if prompts.examples_per_prompt else min(tokens, 3 * 20)  # examples that are drawn are not shared
    return Lengths(tokens - own, own + tokens_shown_to_challenger(recipe), completion)


def tokens_shown_to_challenger(recipe: Recipe) -> int:
    """Return the most that the user's questions and passages add to one of its prompts."""
    given = recipe.questions.examples_per_prompt * recipe.questions.max_characters if recipe.questions else 0
    return round(given / _CHARACTERS_PER_TOKEN) + _passage_tokens(recipe)


def _passage_tokens(recipe: Recipe) -> int:
    return round(recipe.documents.passage_characters / _CHARACTERS_PER_TOKEN) if recipe.documents else 0


def solver_lengths(recipe: Recipe, in_training: bool = False) -> Lengths:
    has_passage = recipe.documents and (recipe.documents.shown_in_training or not in_training)
    shared = _tokens(recipe.solver_prompt("", " " if has_passage else None))
    given = round(recipe.questions.max_characters / _CHARACTERS_PER_TOKEN) if recipe.questions else 0
    asked, passage = recipe.challenger.max_completion_tokens, _passage_tokens(recipe)
    own = max(asked + passage * bool(has_passage), passage, given)  # a supervised step learns the passages too
    return Lengths(shared, own, recipe.solver.max_completion_tokens)


def diagnostician_lengths(recipe: Recipe) -> Lengths:
    settings = recipe.diagnostician
    slots = dict.fromkeys(("question", "pseudo_label", "agreeing_response", "failed_response", "known_causes"), "")
    shared = _tokens(settings.prompts.build("extract", recipe.subject, {}, **slots))
    failure = solver_lengths(recipe).own + 2 * recipe.solver.max_completion_tokens
    return Lengths(shared, failure, settings.max_completion_tokens)


def _tokens(prompt: Prompt) -> int:
    characters = len(prompt.prefill) + sum(len(message["content"]) for message in prompt.messages)
    return round(characters / _CHARACTERS_PER_TOKEN) + _TOKENS_PER_MESSAGE * (len(prompt.messages) + 1)


@dataclass(frozen=True)
class Work:
    stage: str
    prompts: int
    completions_per_prompt: int
    tokens_per_completion: int
    updates: int = 0
    stores_text: bool = True
    stores_model: bool = False
    part: str | None = None  # of its stage, where it is not the main work

    @property
    def completions(self) -> int:
        return self.prompts * self.completions_per_prompt

    @property
    def tokens(self) -> int:
        return self.completions * self.tokens_per_completion

    @property
    def text_bytes(self) -> int:
        return self.tokens * _BYTES_PER_TOKEN if self.stores_text else 0


def helper_of(recipe: Recipe, work: Work) -> TeacherSettings | DiagnosticianSettings | None:
    """Return the model that does the work, if it is not the one that is trained."""
    return recipe.teacher if work.part == TEACHING else recipe.diagnostician if work.stage == "diagnose" else None


def lengths_of(recipe: Recipe, work: Work) -> Lengths:
    if work.stage == "diagnose":
        return diagnostician_lengths(recipe)
    if work.stage in ("train_challenger", "generate") and not work.part:
        return challenger_lengths(recipe)
    if work.part == TEACHING and recipe.teacher and recipe.teacher.prompts:
        shared = _tokens(recipe.teacher.prompts.build(recipe.subject, ""))
        return Lengths(shared, solver_lengths(recipe).own, work.tokens_per_completion)
    return solver_lengths(recipe, in_training=work.stage == "train_solver")


def round_plan(recipe: Recipe) -> list[Work]:
    """Return upper bounds, which leave out what stopping a vote early saves."""
    challenger, solver, pool = recipe.challenger, recipe.solver, recipe.curriculum
    asking, solving = challenger.max_completion_tokens, solver.max_completion_tokens
    attempts = solver.completions_per_prompt
    if recipe.start.curriculum:  # its size is unknown until it is read
        trained_on = solver.max_updates * solver.prompts_per_update
        grpo = Work("train_solver", trained_on, attempts, solving, solver.max_updates, stores_model=True)
        return [*_supervised_work(recipe, pool.candidates), grpo]

    votes, reuses = recipe.voting.responses_per_question, pool.reuse_scored_questions
    asked, group = recipe.challenger_updates * challenger.prompts_per_update, challenger.completions_per_prompt
    updates, prompts_per_update = solver_updates(
        pool.budget, solver.prompts_per_update, solver.max_updates, solver.prompt_multiple(1), solver.max_passes
    )
    trained_on, top_up = updates * prompts_per_update, pool.budget - pool.candidates
    reused = asked * group if reuses else 0
    share_written = 1 - recipe.questions.share if recipe.questions else 1
    responses = trained_on * attempts or recipe.full_curriculum * votes
    failures = min(responses, recipe.diagnosis.max_failures or responses) if recipe.diagnoses_with_models else 0
    diagnosing = recipe.diagnostician.max_completion_tokens
    return [
        Work("train_challenger", asked, group, asking, recipe.challenger_updates, stores_text=False, stores_model=True),
        Work("train_challenger", asked * group, votes, solving, stores_text=reuses, part="solver's votes"),
        Work("generate", max(round(share_written * pool.candidates) - reused, 0), 1, asking),
        Work("vote", pool.candidates, votes, solving),
        *_teachers_work(recipe),
        Work("vote", round(share_written * top_up), 1, asking, part="top-up questions"),
        Work("vote", top_up, votes, solving, part="top-up votes"),
        *_supervised_work(recipe, recipe.full_curriculum),
        Work("train_solver", trained_on, attempts, solving, updates, stores_model=True),
        Work("diagnose", failures, 1, diagnosing),
        Work("diagnose", 2 * failures, 1, diagnosing, stores_text=False, part="deduplicate, place"),
    ]


def _teachers_work(recipe: Recipe) -> list[Work]:
    teacher = recipe.teacher
    if not teacher:
        return []
    asked, tokens = min(teacher.max_questions, recipe.curriculum.budget), teacher.max_completion_tokens
    tokens = tokens or recipe.solver.max_completion_tokens
    return [Work("vote", asked, teacher.responses_per_question, tokens, part=TEACHING)]


def _supervised_work(recipe: Recipe, problems: int) -> list[Work]:
    """Its completions are trained on, and not sampled."""
    settings = recipe.solver.supervised
    if not settings:
        return []
    others = settings.replay if recipe.rounds > 1 else 0
    if documents := recipe.documents:
        others += documents.rehearsal + (1 + documents.rewrites) / (documents.questions_per_passage or 1)
    problems += round(others * problems)
    updates, _, _ = supervised_updates(problems, settings.problems_per_step, settings.epochs)
    tokens = recipe.solver.max_completion_tokens
    return [Work("train_solver", problems, settings.epochs, tokens, updates, stores_text=False, part=IMITATING)]


def model_bytes(recipe: Recipe) -> float:
    """Return the size of a stored challenger or solver, or 0 while the model's size is unknown."""
    if not (shape := shape_of(recipe.model)):
        return 0
    return _BYTES_PER_WEIGHT * (shape.adapter_parameters(recipe.lora.rank) if recipe.lora else shape.parameters)


def disk_bytes(recipe: Recipe, works: Sequence[Work], stored_models: int = 0) -> float:
    """Return the most that this work adds to a run directory that already holds `stored_models` models."""
    runtime, shape = recipe.runtime, shape_of(recipe.model)
    each_model, models = model_bytes(recipe), sum(work.stores_model for work in works)
    if runtime.keep_checkpoints:  # the round under way stays too, and with early stopping the best one
        kept_rounds = runtime.keep_checkpoints + 1 + bool(recipe.validation)
        models = min(models, max(2 * kept_rounds - stored_models, 1))
    every, updates = runtime.updates_per_checkpoint, max((work.updates for work in works), default=0)
    # A checkpoint is the weights and Adam's two moments, and it stays until the next is whole.
    checkpoints = min(2, max(updates - 1, 0) // (1 if every == "by_time" else every)) if every else 0
    exported = int(updates > 1 and bool(runtime.vllm.url))  # other samplers get the weights through shared memory
    # The result is a link to a round's weights, unless an adapter must be merged. By then no checkpoint is left.
    merged = _BYTES_PER_WEIGHT * shape.parameters if recipe.lora and shape else 0
    if recipe.solver.supervised and recipe.solver.max_updates:  # its last checkpoint and its model stay during GRPO
        exported += 4
    passing = max((3 * checkpoints + exported) * each_model, merged)
    return sum(work.text_bytes for work in works) + models * each_model + passing


def check_disk(recipe: Recipe, run: RunDirectory, steps: Sequence[Step]) -> None:
    """Raise if the disk has no room for `steps`, which are those that are left to run."""
    plan = round_plan(recipe)
    stored = sum(run.path(number, name).is_dir() for number in run.rounds() for name in (CHALLENGER, SOLVER))
    needed = disk_bytes(recipe, [work for _, stage in steps for work in plan if work.stage == stage], stored)
    if (free := shutil.disk_usage(run.root).free + run.unfinished_bytes()) < needed:
        raise DiagevoError(
            f"The disk of {run.root} has {size(free)} free, and the stages that are left need up to {size(needed)}. "
            "Free some space, move the run, or need less: runtime.keep_checkpoints=1 deletes old rounds' models, and "
            "runtime.updates_per_checkpoint=null takes no checkpoints within a stage. runtime.check_disk=false starts "
            "anyway."
        )
