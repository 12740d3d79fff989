"""Steps 6 and 7: the diagnostician files the solver's failures, and the memory is committed."""

from collections import Counter
from typing import Any, get_args

from diagevo.backends.embedding import SentenceEmbedder
from diagevo.backends.models import device
from diagevo.method.candidates import p1_by_cause
from diagevo.method.diagnosis import Diagnoser, Outcome
from diagevo.method.failures import collect_failures
from diagevo.method.memory_draft import MemoryDraft
from diagevo.report.console import progress
from diagevo.stages.context import Context
from diagevo.store.memory_file import write_memory
from diagevo.store.run_directory import ATTEMPTS, CANDIDATES, DIAGNOSES, MEMORY
from diagevo.store.tables import read_attempts, read_candidates, write_diagnoses


def run(context: Context) -> dict[str, Any]:
    recipe = context.recipe
    candidates = read_candidates(context.current(CANDIDATES))
    failures = collect_failures(read_attempts(context.current(ATTEMPTS)), candidates)
    # Shuffled even when all are taken, so that a cause's examples come from different questions.
    chosen = context.rng("failures").sample(failures, len(failures))[: recipe.diagnosis.max_failures]

    draft = MemoryDraft(context.memory, recipe.memory.examples_per_round)
    diagnoser = Diagnoser(
        draft,
        context.sampler("diagnostician", recipe.diagnostician),
        SentenceEmbedder(recipe.embedder, device(recipe.runtime)),
        recipe.diagnostician.prompts,
        recipe.diagnostician.sampling,
        recipe.diagnosis,
        recipe.subject,
    )
    replies = diagnoser.extract(chosen)
    with progress(f"{context.label}: filing", len(chosen), "failure") as bar:
        diagnoses = []
        for failure, reply in zip(chosen, replies, strict=True):
            diagnoses.append(diagnoser.file(failure, reply))
            bar.update()
    memory = draft.commit(p1_by_cause(candidates), recipe.memory.theta_up)
    write_diagnoses(context.output / DIAGNOSES, diagnoses)
    write_memory(context.output / MEMORY, memory)

    if unusable := diagnoser.unusable_replies.total():
        context.warnings.append(
            f"{unusable} of the diagnostician's {diagnoser.calls.total()} replies were unusable and were left out. "
            "If they were cut off, raise diagnostician.max_completion_tokens."
        )
    states = Counter(cause.state for cause in memory.causes)
    if not states["active"]:
        context.warnings.append("The memory has no Active cause, so the next round asks only free questions.")
    outcomes = Counter(diagnosis.outcome for diagnosis in diagnoses)
    return {
        "failures": len(failures),
        "diagnosed": len(chosen),
        "construction_references": sum(failure.agreeing_source == "construction" for failure in chosen),
        "outcomes": {outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        "calls": dict(diagnoser.calls),
        "unusable_replies": dict(diagnoser.unusable_replies),
        "merges": diagnoser.merges,
        "nodes": len(memory.nodes),
        "causes": {"active": states["active"], "mastered": states["mastered"]},
    }
