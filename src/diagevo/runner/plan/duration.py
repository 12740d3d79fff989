"""Estimates a round's time, from the tokens that it is likely to take and the machine's rate of matrix products."""

import math
import time

from diagevo.models.machine import Machine
from diagevo.models.sizes import shape_of
from diagevo.recipe.schema import Recipe
from diagevo.runner.plan.work import IMITATING, Work, helper_of, lengths_of, round_plan
from diagevo.stages import WAVES_PER_CHUNK

_OF_A_GPU, _BF16_ON_A_CPU = 100e12, 2  # both are assumed
_USED_SHARE_OF_A_CPU = 0.55
_ROWS_IN_A_STEP = 12  # fetching the weights for a step takes a CPU as long as computing so many more rows
_CANDIDATES_FOR_EACH_KEPT = 3
_SECONDS_PER_ROUND = 25  # for loading, saving and the report


def operations_per_second(recipe: Recipe, machine: Machine) -> float:
    """Return the rate that a run sustains. A CPU's is measured, with NumPy because PyTorch takes seconds to import."""
    if machine.gpu:
        return _OF_A_GPU * machine.ranks
    import numpy as np

    matrix, times, runtime = np.ones((1024, 1024), np.float32), [], recipe.runtime
    for _ in range(8):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    is_bf16 = (runtime.cpu_precision if runtime.precision == "auto" else runtime.precision) == "bf16"
    return 2 * len(matrix) ** 3 / min(times) * _USED_SHARE_OF_A_CPU * (_BF16_ON_A_CPU if is_bf16 else 1)


def round_seconds(recipe: Recipe, available: float, rate: float) -> float:
    """`available` is the number of problems that the user's material gives, if it limits the pool."""
    # Unlike the ceiling, this has no top-up, and the vote ends once a third of its candidates fill the curriculum.
    pool = max(
        1, round(min(recipe.curriculum.candidates, available, _CANDIDATES_FOR_EACH_KEPT * recipe.full_curriculum))
    )
    curriculum = recipe.curriculum.model_copy(update={"candidates": pool, "max_candidates": pool})
    likely = recipe.model_copy(update={"curriculum": curriculum})
    works = round_plan(likely)
    if recipe.holds_out:  # the first round scores two models
        works.append(Work("evaluate", 2 * min(pool // 5, 300), 1, recipe.solver.max_completion_tokens))
    return _SECONDS_PER_ROUND + sum(_operations(likely, work) for work in works if work.completions) / rate


def _usual(limit: int) -> float:
    """A short limit is set close to what is written, and a long one leaves much room."""
    return min(limit / 2, 64 + limit / 4)


def _operations(recipe: Recipe, work: Work) -> float:
    model = helper_of(recipe, work)
    shape = shape_of(model or recipe.model)
    if not shape or (model and model.endpoint):
        return 0
    lengths, written, runtime = lengths_of(recipe, work), _usual(work.tokens_per_completion), recipe.runtime
    documents, own = recipe.documents, _usual(lengths.own)
    if documents and not model and work.stage != "train_solver":  # a passage is read once for all its questions
        own /= documents.questions_per_passage or 1
    tokens = work.prompts * (own + 8) + work.completions * written
    if work.part == IMITATING:
        sampled, tokens = 0.0, work.completions * (own + 8 + written)
    else:
        chunk = WAVES_PER_CHUNK * runtime.completions_per_sampling_batch
        streams = max(work.updates, math.ceil(work.completions / chunk))
        sampled = tokens + streams * (lengths.shared + 2 * written * _ROWS_IN_A_STEP)
    trained = 0.0
    if work.updates:
        role = recipe.challenger if work.stage == "train_challenger" else recipe.solver
        has_reference = bool(role.kl_beta) and work.part != IMITATING
        passes = (2 if recipe.lora else 3) + runtime.activation_checkpointing + has_reference
        trained = passes * (tokens + lengths.shared * work.completions / runtime.completions_per_backward_pass)
    if documents and work.part == IMITATING:  # the plan's bound is the whole pool
        trained /= _CANDIDATES_FOR_EACH_KEPT
    return 2 * shape.parameters * (sampled + trained)
