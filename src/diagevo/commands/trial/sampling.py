"""Writes a few questions, votes on them and diagnoses some failures, in a folder that is then deleted."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from diagevo.base.console import progress, say
from diagevo.base.errors import InputError, SettingsError
from diagevo.method.candidates import Candidate
from diagevo.method.contested import without_contested
from diagevo.method.diagnosis.diagnostician import extract_request
from diagevo.method.diagnosis.failures import Attempt, collect_failures
from diagevo.method.records import Failure, Usage
from diagevo.models.loading import load_format
from diagevo.recipe.plugins import PluginError
from diagevo.recipe.schema import Recipe
from diagevo.runner import preflight
from diagevo.runner.execution import execute
from diagevo.runner.held_out import copy_test_questions
from diagevo.runner.material import copy_material
from diagevo.stages import Context, fetch
from diagevo.stages.diagnose import file_failures, with_passages
from diagevo.stages.generate import Proposer, request_for
from diagevo.stages.vote import Voter, warn_of_unusable_checks
from diagevo.store.records import read_memory
from diagevo.store.run_directory import CHALLENGER, DIAGNOSES, MEMORY, SOLVER, RunDirectory
from diagevo.store.tables import read_table
from diagevo.store.unfinished import Unfinished

_FAILURES = 4
_STAND_INS = {"free": (), "single": ("[SKILL]", "[CAUSE]"), "stitched": ("[SKILL]", "[CAUSE]", "[MASTERED CAUSE]")}


@dataclass
class Trial:
    recipe: Recipe
    prompts: dict[str, str] = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)
    usage: dict[str, Usage] = field(default_factory=dict)  # by role
    diagnoses: list[dict[str, Any]] = field(default_factory=list)
    most_candidates: int = 0  # that a round can have, with its top-ups
    warnings: list[str] = field(default_factory=list)


def sample_a_round(recipe: Recipe, count: int) -> Trial:
    if recipe.start.curriculum:
        raise InputError(
            "With start.curriculum, a run writes no questions and casts no votes, so there is nothing to try."
        )
    trial = Trial(recipe)
    with tempfile.TemporaryDirectory(prefix="diagevo-try-") as folder:
        run, number = RunDirectory(Path(folder)), 1
        start = fetch.plan(recipe, recipe.start.round) if recipe.start.sources else None
        copy_material(run, recipe, ())
        copy_test_questions(run, recipe)
        say("Checking the recipe's models. Nothing is trained or stored.")
        preflight.check(recipe)
        if start:
            run.path(start.into, "").mkdir()
            start.write(run.path(start.into, ""))
            number = start.into + 1

        def context(stage: str) -> Context:
            return Context(recipe, run, number, stage, run.root, Unfinished(run.unfinished(number, stage)))

        trial.warnings += execute(context("vote"), lambda context: _vote(context, trial, count))["warnings"]
        if recipe.memory.enabled:
            _diagnose(context("diagnose"), trial)
    return trial


def _vote(context: Context, trial: Trial, count: int) -> dict[str, Any]:
    recipe, challenger = context.recipe, context.previous(CHALLENGER)
    solver = context.sampler(SOLVER, recipe.model, context.previous(SOLVER))
    writer = context.sampler(CHALLENGER, recipe.model, challenger) if challenger else solver  # one model until trained
    proposals = Proposer(context, writer).propose(count)
    trial.usage[CHALLENGER] = replace(context.usage)

    voter = Voter(context, solver)
    pool, verifier = voter.pool(), voter.verifier() if recipe.verification else None
    pool.verify = verifier
    with progress("voting", len(proposals) * recipe.voting.responses_per_question, "vote") as bar:
        solver.on_progress = bar.update
        pool.add(proposals)
    warn_of_unusable_checks(context, verifier.unusable_replies if verifier else 0)
    trial.candidates = without_contested(pool.candidates, recipe.memory.contested_above)
    trial.usage[SOLVER] = context.usage.since(trial.usage[CHALLENGER])
    budget = recipe.curriculum.budget
    trial.most_candidates = budget if recipe.asks_challenger else min(budget, len(context.material.questions))

    text = context.prompt_format.text
    if written := [each.target for each in proposals if not each.target.is_given]:
        for mode, texts in _STAND_INS.items() if recipe.memory.enabled else [("free", ())]:
            prompt = request_for(recipe, written[0], texts, context.rng("shown"), context)
            trial.prompts[f"challenger, {mode}"] = text(prompt)
    asked = next((each for each in proposals if each.question), proposals[0])
    trial.prompts[SOLVER] = text(recipe.solver_prompt(asked.question or "[QUESTION]", context.passage_of(asked.target)))
    return {}


def _failures(context: Context, candidates: Sequence[Candidate]) -> list[Failure]:
    """The votes that miss the label stand in for training's failures. One of each question, kept ones first."""
    voted = [each for each in candidates if each.tally and each.tally.label and each.responses]
    as_kept = [replace(each, reason="kept") for each in sorted(voted, key=lambda each: not each.kept)]
    attempts = [Attempt(each.proposal.id, 0, text, 0) for each in as_kept for text in each.responses]
    failures = collect_failures(attempts, as_kept, context.recipe.answers.grader())
    return with_passages(context, list({each.question_id: each for each in failures}.values())[:_FAILURES], candidates)


def _diagnose(context: Context, trial: Trial) -> None:
    if not (failures := _failures(context, trial.candidates)):
        return
    recipe, settings = context.recipe, context.recipe.diagnostician
    if "extract" not in recipe.diagnosis.own_steps:
        known = {cause.id: cause.description for cause in context.memory.causes}
        schema, values = extract_request(replace(failures[0], causes={c: known[c] for c in failures[0].cause_ids}))
        prompt = settings.prompts.build("extract", recipe.subject, schema, **values)
        as_messages = "\n\n".join(f"{message['role']}: {message['content']}" for message in prompt.messages)
        trial.prompts["diagnostician"] = as_messages if settings.endpoint else load_format(settings).text(prompt)
    trial.usage["diagnostician"] = context.usage
    try:
        trial.warnings += execute(context, lambda context: file_failures(context, failures, {}))["warnings"]
    except PluginError:
        raise
    except SettingsError as error:  # no reply was usable, which is one of the things that a trial is to find
        trial.warnings.append(str(error))
        return
    causes = {cause.id: cause.description for cause in read_memory(context.output / MEMORY).causes}
    by_question = {each.question_id: each for each in failures}
    for row in read_table(context.output / DIAGNOSES).to_pylist():
        shown = {key: getattr(by_question[row["question_id"]], key) for key in ("question", "agreeing_response")}
        answer = recipe.answers.extractor()(row["failed_response"])
        trial.diagnoses.append({**row, **shown, "failed_answer": answer, "cause": causes.get(row["cause_id"])})
