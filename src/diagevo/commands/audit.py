"""How often a run's pseudo-labels equal the majority answer of a stronger model."""

import hashlib
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from diagevo.base.console import table, warn
from diagevo.base.errors import DiagevoError, InputError, explained
from diagevo.base.files import RECIPE, sha256
from diagevo.evaluation.display import percent
from diagevo.method.protocols import Sampler, Sampling, seed_from
from diagevo.method.records import ALL_MODES, MODES, Usage
from diagevo.method.statistics import Estimate, share
from diagevo.method.voting import count_votes
from diagevo.recipe.models import Oracle
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker, task_of
from diagevo.report.page import refresh_report
from diagevo.runner.plugin_files import copies_of_missing_plugins
from diagevo.store.audits import Agreement, Audit, audit_path, read_audit, write_audit
from diagevo.store.material import Material
from diagevo.store.run_directory import CURRICULUM, RunDirectory
from diagevo.store.tables import problem_in, read_table
from diagevo.store.unfinished import Unfinished

_QUESTIONS_PER_CHUNK = 32
_FEWEST_TOKENS = 512  # a stronger model often writes more than a small solver is allowed to


def audit_run(run: RunDirectory, oracle: Oracle, number: int | None) -> list[Audit]:
    """A round that this oracle has audited before, with these settings, is read and not sampled again."""
    rounds = run.rounds_with_curriculum(number)
    if oracle.responses > 1 and oracle.temperature == 0:
        raise InputError(f"At temperature 0, all {oracle.responses} votes would be the same. Ask for --responses 1.")
    recipe = load_recipe(run.root / RECIPE, ["runtime.device=auto"])  # it may be audited on another machine
    auditor = _Auditor(run, recipe, oracle)
    try:
        with (
            redirect_stdout(sys.stderr),  # stdout is for the result
            explained("The audit", "audit", run.audits),
            copies_of_missing_plugins(run, recipe),
        ):
            if has_checker(recipe):
                raise InputError(f"{recipe.task} checks this run's responses itself, so there are no labels to audit.")
            return [auditor.audit(each) for each in rounds]
    finally:
        auditor.release()
        refresh_report(run.root)


class _Auditor:
    def __init__(self, run: RunDirectory, recipe: Recipe, oracle: Oracle) -> None:
        self._run, self._recipe, self._oracle = run, recipe, oracle
        max_tokens = oracle.max_tokens or max(recipe.solver.max_completion_tokens, _FEWEST_TOKENS)
        self._sampling = Sampling(max_tokens, oracle.temperature, 1.0, tuple(recipe.solver.stop))
        self._settings = {**oracle.model_dump(exclude={"name", "endpoint"}), "max_tokens": max_tokens}
        self._usage = Usage()
        self._sampler: Sampler | None = None

    @cached_property
    def _weights(self) -> str | None:
        from diagevo.evaluation.checkpoints import find_checkpoint

        return None if self._oracle.endpoint else find_checkpoint(self._oracle.name, self._oracle.revision).fingerprint

    def audit(self, number: int) -> Audit:
        oracle, curriculum = self._oracle, self._run.path(number, CURRICULUM)
        digest, prompts = sha256(curriculum), self._recipe.solver.prompts.model_dump()
        decisive = json.dumps([digest, oracle.name, self._weights, self._settings, prompts])
        path = audit_path(self._run, number, hashlib.sha256(decisive.encode()).hexdigest()[:12])
        if (stored := read_audit(path)) and not stored.usage["failed_calls"]:
            return stored

        # Drawn so that a larger sample holds a smaller one.
        rows = sorted(read_table(curriculum).to_pylist(), key=lambda row: seed_from(self._recipe.seed, row["id"]))
        before, unfinished = replace(self._usage), Unfinished(path.with_suffix(".unfinished"))
        rows = self._with_votes(rows[: oracle.max_questions], unfinished)
        if too_long := self._usage.since(before).prompts_too_long // oracle.responses:
            warn(f"round {number}: {too_long} questions fill the oracle's context, and are undecided.")
        audit = Audit(
            round=number,
            oracle=oracle.name,
            curriculum_sha256=digest,
            settings=self._settings,
            questions=len(rows),
            undecided=sum(row["agrees"] is None for row in rows),
            agreement=_agreement(rows),
            by_mode={
                mode: found for mode in ALL_MODES if (found := _agreement([r for r in rows if r.get("mode") == mode]))
            },
            usage=asdict(self._usage.since(before)),
        )
        write_audit(path, audit, rows)
        unfinished.discard()
        return audit

    def _with_votes(self, rows: Sequence[dict[str, Any]], unfinished: Unfinished) -> list[dict[str, Any]]:
        """The oracle is asked as the solver was, and never sees the pseudo-label."""
        from diagevo.store.journal import JournaledSampler

        task, passages = task_of(self._recipe), Material(self._run.sources).passages
        prompts = [
            replace(task.solver_prompt(problem_in(row, passages)), seed=seed_from(self._recipe.seed, row["id"]))
            for row in rows
        ]
        self._sampler = self._sampler or self._load()
        chunk = _QUESTIONS_PER_CHUNK * self._oracle.responses
        sampler = JournaledSampler(self._sampler, self._usage, unfinished, "oracle", 0, chunk, "audit")
        voted = []
        for row, group in zip(rows, sampler.sample(prompts, self._sampling, self._oracle.responses), strict=True):
            texts = [completion.text for completion in group]
            votes = count_votes([task.extract_answer(text) for text in texts], task.answers_equal)
            label = votes.label if votes.p1 > votes.p2 else None
            agrees = None if label is None else task.answers_equal(row["pseudo_label"], label)
            voted.append({**row, "oracle_label": label, "oracle_p1": votes.p1, "agrees": agrees, "responses": texts})
        return voted

    def _load(self) -> Sampler:
        if self._oracle.endpoint:
            from diagevo.models.endpoint import Endpoint, EndpointSampler

            return EndpointSampler(Endpoint(self._oracle.endpoint, self._oracle.name), self._usage, "oracle")
        from diagevo.models.checks import check_language_model
        from diagevo.models.hosting import load_sampler
        from diagevo.models.loading import device, quiet_loading
        from diagevo.models.vllm.use import VllmUse, vllm_use

        quiet_loading()
        check_language_model("--oracle", self._oracle)
        runtime = self._recipe.runtime
        vllm = vllm_use(runtime, device(runtime), VllmUse(log_dir=self._run.logs), is_trained_model=False)
        return load_sampler(self._oracle, None, runtime, seed=0, usage=self._usage, label="oracle", vllm=vllm)

    def release(self) -> None:
        if self._sampler and not self._oracle.endpoint:
            from diagevo.models.hosting import release_memory

            release_memory()


def _agreement(rows: Sequence[dict[str, Any]]) -> Agreement | None:
    marks = [float(row["agrees"]) for row in rows if row["agrees"] is not None]
    return Agreement(questions=len(marks), **asdict(share(marks))) if marks else None


def check_calls(audits: Sequence[Audit]) -> None:
    if failed := sum(audit.usage["failed_calls"] for audit in audits):
        raise DiagevoError(f"{failed:,} calls to the oracle failed and cast no vote. The same command asks again.")
    if not any(audit.agreement for audit in audits):
        raise DiagevoError("The oracle has a majority on no question. Raise --max-tokens or --responses.")


def describe_audits(audits: Sequence[Audit]) -> str:
    modes = ALL_MODES if any("given" in audit.by_mode for audit in audits) else MODES
    rows: list[list[object]] = [["round", "questions", "undecided", "agreement %", *modes, "truncated %"]]
    for audit in audits:
        truncated = f"{100 * audit.usage['truncated'] / max(audit.usage['completions'], 1):.1f}"
        by_mode = [f"{100 * audit.by_mode[mode].value:.1f}" if mode in audit.by_mode else "-" for mode in modes]
        found = audit.agreement
        agreement = percent(Estimate(found.value, found.low, found.high) if found else None)
        rows.append([str(audit.round), audit.questions, audit.undecided, agreement, *by_mode, truncated])
    return "\n".join(
        [
            f"Pseudo-labels against the majority of {audits[0].settings['responses']} responses of {audits[0].oracle}, "
            "with 95 % intervals",
            *table(rows),
            "A question on which the oracle gave no answer or tied is undecided, and is left out of the agreement.",
        ]
    )
