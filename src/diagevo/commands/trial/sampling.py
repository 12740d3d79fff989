"""Writes a few questions, votes on them and diagnoses some failures, in a folder that is then deleted."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from diagevo.base.console import say
from diagevo.base.errors import InputError, SettingsError
from diagevo.method.candidates import Candidate
from diagevo.method.diagnosis.diagnostician import extract_request
from diagevo.method.diagnosis.failures import collect_failures, votes_as_attempts
from diagevo.method.problem import Problem
from diagevo.method.records import Failure, Usage
from diagevo.models.loading import load_format
from diagevo.recipe.plugins import PluginError
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker, with_drawn_questions
from diagevo.runner import preflight
from diagevo.runner.execution import execute
from diagevo.runner.held_out import copy_test_questions
from diagevo.runner.material import copy_material
from diagevo.stages import Context, fetch
from diagevo.stages.diagnose import file_failures
from diagevo.stages.generate import Proposer, examples_to_show, request_for
from diagevo.stages.vote import judge
from diagevo.stages.voter import Voter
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
    marks: dict[str, list[bool]] = field(default_factory=dict)  # whether each response is right, by candidate
    usage: dict[str, Usage] = field(default_factory=dict)  # by role
    diagnoses: list[dict[str, Any]] = field(default_factory=list)
    most_candidates: int = 0  # that a round can have, with its top-ups
    warnings: list[str] = field(default_factory=list)


def sample_a_round(recipe: Recipe, count: int) -> Trial:
    if recipe.start.curriculum:
        raise InputError(
            "With start.curriculum, a run writes no questions and casts no votes, so there is nothing to try."
        )
    recipe = with_drawn_questions(recipe)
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

    trial.candidates = judge(context, Voter(context, solver), proposals, full=len(proposals))
    for each in trial.candidates:
        if each.tally:
            trial.marks[each.proposal.id] = [context.task.is_right(each.labelled, text) for text in each.responses]
    trial.usage[SOLVER] = context.usage.since(trial.usage[CHALLENGER])
    trial.most_candidates = recipe.curriculum.budget
    if not recipe.asks_challenger and not context.task.draws:
        trial.most_candidates = min(trial.most_candidates, len(context.material.questions))

    text, written = context.prompt_format.text, [each.target for each in proposals if not each.target.is_given]
    if written:
        for mode, texts in _STAND_INS.items() if recipe.memory.enabled else [("free", ())]:
            prompt = request_for(context, written[0], texts, examples_to_show(context), context.rng("shown"))
            trial.prompts[f"challenger, {mode}"] = text(prompt)
    asked = next((each.problem for each in proposals if each.problem), Problem("[QUESTION]"))
    trial.prompts[SOLVER] = text(context.task.solver_prompt(asked))
    return {}


def _failures(context: Context, candidates: Sequence[Candidate]) -> list[Failure]:
    """The votes that miss the label stand in for training's failures. One of each question, kept ones first."""
    voted = [each for each in candidates if each.tally and each.tally.label and each.responses]
    as_kept = [replace(each, reason="kept") for each in sorted(voted, key=lambda each: not each.kept)]
    failures = collect_failures(context.task, votes_as_attempts(as_kept), as_kept)
    return list({each.question_id: each for each in failures}.values())[:_FAILURES]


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
        trial.warnings += execute(context, lambda context: file_failures(context, failures, [], {})[0])["warnings"]
    except PluginError:
        raise
    except SettingsError as error:  # no reply was usable, which is one of the things that a trial is to find
        trial.warnings.append(str(error))
        return
    causes = {cause.id: cause.description for cause in read_memory(context.output / MEMORY).causes}
    by_question = {each.question_id: each for each in failures}
    for row in read_table(context.output / DIAGNOSES).to_pylist():
        shown = {key: getattr(by_question[row["question_id"]], key) for key in ("question", "agreeing_response")}
        answer = row["failed_response"] if has_checker(recipe) else context.task.extract_answer(row["failed_response"])
        trial.diagnoses.append({**row, **shown, "failed_answer": answer, "cause": causes.get(row["cause_id"])})
