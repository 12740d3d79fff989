"""Steps 6 and 7: the diagnostician files the solver's failures, and the memory is committed."""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, get_args

from diagevo.base.console import progress
from diagevo.base.errors import SettingsError
from diagevo.method.candidates import p1_by_cause
from diagevo.method.contested import contested_causes
from diagevo.method.diagnosis.diagnoser import Diagnoser, Outcome
from diagevo.method.diagnosis.diagnostician import Diagnostician
from diagevo.method.diagnosis.failures import collect_failures, votes_as_attempts
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.diagnosis.steps import Steps
from diagevo.method.diagnosis.waves import WaveDiagnoser
from diagevo.method.memory import State
from diagevo.method.observations import Observation, observations, success_by_cause
from diagevo.method.records import Failure
from diagevo.method.weaknesses import assign, measure
from diagevo.recipe.rules import DiagnosisSteps
from diagevo.stages import Context, Stage
from diagevo.store.run_directory import ATTEMPTS, CANDIDATES, CLOSED_BOOK, DIAGNOSES, MEMORY, WEAKNESSES
from diagevo.store.tables import read_attempts, read_candidates, write_diagnoses, write_weaknesses

STAGE = Stage(
    reads=(CANDIDATES, ATTEMPTS, CLOSED_BOOK),
    reads_previous=(MEMORY,),
    writes=(MEMORY, DIAGNOSES, WEAKNESSES),
    settings=("seed", "subject", "diagnostician", "embedder", "diagnosis", "memory"),
)
_FEWEST_TO_STOP = 8


def run(context: Context) -> dict[str, Any]:
    candidates = read_candidates(context.current(CANDIDATES), context.material.passages)
    recipe, attempts = context.recipe, read_attempts(context.current(ATTEMPTS))
    if not attempts:  # GRPO is off, so the solver has written only in the vote
        attempts = read_attempts(path) if (path := context.current(CLOSED_BOOK)).exists() else []
        closed_book = {each.question_id for each in attempts}
        others = [each for each in candidates if each.kept and each.proposal.id not in closed_book]
        attempts += votes_as_attempts(others)
    failures = collect_failures(context.task, attempts, candidates)
    votes = recipe.voting.responses_per_question
    seen = observations(context.task, candidates, attempts, failures, votes) if recipe.memory.enabled else []
    p1s = success_by_cause(seen) if recipe.memory.is_tested else p1_by_cause(candidates, votes)
    for cause_id in contested_causes(candidates, recipe.memory.contested_above):
        p1s.pop(cause_id, None)  # its votes measure nothing, so it cannot be promoted
    stats, _ = file_failures(context, failures, seen, p1s)
    if recipe.memory.enabled and not stats["causes"]["active"]:
        context.warnings.append("The memory has no Active cause, so the next round asks only free questions.")
    return stats


def file_failures(
    context: Context, failures: Sequence[Failure], seen: Sequence[Observation], p1s: Mapping[str, Sequence[Fraction]]
) -> tuple[dict[str, Any], dict[str, list[int]]]:
    """Write the memory, the diagnoses and the weaknesses. `p1s` are those of the questions that targeted each cause.

    Return the statistics, and the places of each cause's questions in `seen`.
    """
    from diagevo.models.endpoint import Endpoint

    recipe = context.recipe
    most = recipe.diagnosis.max_failures if recipe.memory.enabled else 0
    # Shuffled even when all are taken, so that a cause's examples come from different questions.
    chosen = context.rng("failures").sample(failures, len(failures))[:most]

    draft = MemoryDraft(context.memory, recipe.memory)
    settings = recipe.diagnostician
    endpoint = Endpoint(settings.endpoint, settings.name) if settings.endpoint else None
    role = "diagnostician"
    sampler = context.served_sampler(role, settings, endpoint) if endpoint else context.sampler(role, settings)
    diagnostician = Diagnostician(sampler, settings.prompts, settings.sampling, recipe.subject)
    diagnoser = _diagnoser(context, draft, DiagnosisSteps(recipe, diagnostician, context.memory))
    with progress(f"{context.label}: filing", len(chosen), "failure") as bar:
        diagnoses = diagnoser.diagnose(chosen, bar.update)
    # Once a run has a working diagnostician, a few bad replies must not cost it a round.
    is_bad_luck = context.run.exists() and context.round > 1 and len(diagnoses) < _FEWEST_TO_STOP
    if diagnoses and all(each.outcome == "unusable" for each in diagnoses) and not is_bad_luck:
        context.unfinished.discard()  # or the next attempt would replay the same replies
        raise SettingsError(
            f"None of the {len(diagnoses):,} failures was diagnosed, because the diagnostician's replies were "
            f"unusable. The first was {diagnoses[0].reply[:200]!r}. If they were cut off, raise "
            "diagnostician.max_completion_tokens. A server must offer structured output. Mend that, and run the same "
            "command again."
        )
    profiles = draft.profiles()
    places = assign(profiles, seen, context.vectors)
    memory = draft.commit(p1s, measure(profiles, seen, places))
    write_weaknesses(context.output / WEAKNESSES, memory)
    write_diagnoses(context.output / DIAGNOSES, diagnoses)
    memory.save(context.output / MEMORY)

    if endpoint and context.usage.failed_calls:
        context.warnings.append(f"{context.usage.failed_calls} calls to the diagnostician failed: {endpoint.causes()}")
    if unusable := diagnostician.unusable_replies.total():
        context.warnings.append(
            f"{unusable} of the diagnostician's {diagnostician.calls.total()} replies were unusable and were left out. "
            "If they were cut off, raise diagnostician.max_completion_tokens."
        )
    known = {cause.id for cause in context.memory.causes}
    new = [cause.description for cause in memory.causes if cause.id not in known]
    if diagnoser.copies:
        context.warnings.append(
            f"For {diagnoser.copies} of {len(chosen)} failures the diagnostician copied an example from its prompts, "
            "so their own questions describe their causes. Choose a stronger diagnostician, or other examples."
        )
    if copied := [] if recipe.memory.is_tested else list(filter(settings.prompts.shows, new)):
        context.warnings.append(
            f"{len(copied)} of the {len(new)} new causes copy an example from the diagnostician's prompts, such as "
            f"{copied[0]!r}, and may not describe the solver. Choose a stronger diagnostician, or other examples."
        )
    states = Counter(cause.state for cause in memory.causes)
    outcomes = Counter(diagnosis.outcome for diagnosis in diagnoses)
    return {
        "failures": len(failures),
        "diagnosed": len(chosen),
        "construction_references": sum(failure.agreeing_source == "construction" for failure in chosen),
        "outcomes": {outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        "calls": dict(diagnostician.calls),
        "unusable_replies": dict(diagnostician.unusable_replies),
        "batches": diagnostician.batches,
        "copied_causes": len(copied),
        "merges": diagnoser.nodes.merges,
        "nodes": len(memory.nodes),
        "causes": {state: states[state] for state in get_args(State)},
    }, places


def _diagnoser(context: Context, draft: MemoryDraft, steps: Steps) -> Diagnoser:
    recipe, settings = context.recipe, context.recipe.diagnosis
    if not settings.needs_models:  # four plug-in steps are shown every cause and node
        settings = settings.model_copy(update={"top_nodes": sys.maxsize})
    embedder = context.embedder if settings.needs_models else _AllAlike()
    is_copy = recipe.diagnostician.prompts.shows if recipe.memory.is_tested else lambda phrase: False
    return WaveDiagnoser(draft, steps, embedder, settings, is_copy)


class _AllAlike:
    def cosines(self, queries: Sequence[str], texts: Sequence[str]) -> list[list[float]]:
        return [[math.inf] * len(texts) for _ in queries]
