"""Fills the templates in `hub_cards/`."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.base.files import bundled_folder
from diagevo.evaluation.benchmarks import BENCHMARKS
from diagevo.evaluation.checkpoints import scored_the_solver
from diagevo.evaluation.scores import TaskScores, read_scores
from diagevo.publishing.privacy import without_secrets
from diagevo.publishing.private_text import QUOTED_WORDS
from diagevo.publishing.rounds import Releasable
from diagevo.recipe.schema import Recipe
from diagevo.store.records import read_memory
from diagevo.store.release import CAUSES, Kind, Manifest, repo_id, repo_type
from diagevo.store.round_summary import round_facts
from diagevo.store.run_directory import CURRICULUM, MEMORY, StageRecord, round_name
from diagevo.store.tables import read_table

_ROWS_SHOWN, _LONGEST_TEXT = 5, 400


@dataclass(frozen=True)
class Sibling:
    """An artifact of the round. A commit cannot name one that is made after it, so later ones have only the tag."""

    location: str
    on_hub: bool
    commit: str | None = None


class _Markup(str):
    """Text that diagevo wrote, which must not be escaped."""


def as_text(value: object) -> str:
    """Return the value as one line that Markdown, HTML, KaTeX and autolinking all leave alone."""
    if isinstance(value, _Markup):
        return value
    text = " ".join("".join(c if c.isprintable() else " " for c in without_secrets(str(value))).split())
    text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
    return re.sub(r"[&<>\\`*_\[\]{}|$~#@!]|:(?=\S)|\.(?=[^\W\d])", lambda found: f"&#{ord(found[0])};", text)


def _literal(value: object) -> str:
    """Return the value as Python code. That is one line with quotes around any text, so it cannot end a code block."""
    return _Markup(repr(value))


def _identifier(value: object) -> str:
    """Make a name safe inside code, where HTML entities do not work."""
    return re.sub(r"[^\w./+-]", "-", str(value))


def render_card(
    source: Releasable,
    manifest: Manifest,
    files: Mapping[str, Path],
    recipe: Recipe,
    siblings: Mapping[Kind, Sibling],
    fetched: StageRecord | None,
) -> str:
    run, number, kind = source.run, manifest.round, manifest.kind
    records, is_model = run.records(number), repo_type(kind) == "model"
    scores = _scores(source, number) if kind == "solver" else {}
    started = fetched.stats if fetched else None
    if "curriculum" in siblings:
        curriculum = siblings["curriculum"].location if siblings["curriculum"].on_hub else None
    else:
        curriculum = started["repo"] if started and started["start"] == "curriculum" else None
    questions = read_table(files[CURRICULUM]).to_pylist() if kind == "curriculum" else []
    memory = read_memory(files[MEMORY]) if kind == "memory" else None
    versions = {name: version for record in records.values() for name, version in record.versions.items()}
    environment = Environment(
        loader=FileSystemLoader(bundled_folder("hub_cards")),
        undefined=StrictUndefined,
        finalize=as_text,  # whatever a template prints is escaped, unless it is marked as ours
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(code=lambda name: _Markup(_identifier(name)), literal=_literal, verbatim=_Markup)
    body = environment.get_template(f"{kind}.md").render(
        kind=kind,
        number=number,
        tag=round_name(number),
        this=siblings[kind],
        siblings=siblings,
        fingerprint=manifest.fingerprint,
        base=source.base.repo,
        licence=source.base.licence.get("license_name") or source.base.licence["license"],
        started=started,
        recipe=recipe,
        weights=source.weights,
        role=getattr(recipe, kind) if is_model else None,
        example=example_for(kind, run.path(number, kind), source.recipe, recipe) if is_model else None,
        facts=round_facts({name: record.stats for name, record in records.items()}),
        versions=dict(sorted(versions.items())),
        scores=scores,
        questions=questions[:_ROWS_SHOWN],
        left_out=records["vote"].stats["kept"] - len(questions) if kind == "curriculum" else 0,
        quoted_words=QUOTED_WORDS,
        skills={node.id: node.label for node in memory.nodes} if memory else {},
        causes=sorted(memory.causes, key=lambda cause: -cause.frequency)[:_ROWS_SHOWN] if memory else [],
    )
    return f"---\n{_metadata(source, kind, number, scores, curriculum).to_yaml()}\n---\n\n{body}"


def _scores(source: Releasable, number: int) -> dict[str, TaskScores]:
    try:
        scores = read_scores(source.run.evaluations / source.run.scores_name(number))
    except InputError as error:
        warn(f"The card of round {number} has no scores: {error}")
        return {}
    return scores.tasks if scores and scored_the_solver(scores.checkpoint, source.run, number) else {}


def _metadata(
    source: Releasable, kind: Kind, number: int, scores: Mapping[str, TaskScores], curriculum: str | None
) -> Any:
    name = repo_id((source.settings.repo or "diagevo").rpartition("/")[2], kind)
    shared: dict[str, Any] = {**source.base.licence, "tags": ["diagevo", f"diagevo-{kind}", "synthetic"]}
    if repo_type(kind) == "dataset":
        table = CURRICULUM if kind == "curriculum" else CAUSES
        # datasets caches a folder by its name and this configuration, and would serve one round's rows for another's.
        version = f"Round {number}, fingerprint {source.lineage[number]}"
        return DatasetCardData(
            pretty_name=f"{name}, round {number}",
            annotations_creators=["machine-generated"],
            language_creators=["machine-generated"],
            task_categories=["text-generation"],
            configs=[
                {"config_name": "default", "description": version, "data_files": [{"split": "train", "path": table}]}
            ],
            base_model=source.base.repo,
            **shared,
        )
    results = [
        EvalResult(
            task_type="text-generation",
            dataset_type=BENCHMARKS[task].repo if task in BENCHMARKS else _identifier(task),
            dataset_name=_identifier(task),
            metric_type="accuracy",
            metric_name=f"accuracy (%) on {score.questions} of {score.questions_available} questions",
            metric_value=round(100 * score.accuracy.value, 2),
        )
        for task, score in scores.items()
    ]
    is_adapter = source.weights == "adapter"
    return ModelCardData(
        model_name=name,
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag="text-generation",
        base_model=source.base.repo,
        base_model_relation=("adapter" if is_adapter else "finetune") if source.base.repo else None,
        datasets=[curriculum] if curriculum and kind == "solver" else None,
        eval_results=results or None,
        **shared,
    )


@dataclass(frozen=True)
class Example:
    prompt: str
    add_special_tokens: bool
    stop: list[str]
    slot: str = "{{question}}"  # where a solver's prompt takes its question


def example_for(kind: str, checkpoint: Path, recipe: Recipe, public: Recipe) -> Example:
    """All text comes from the `public` recipe. `recipe` only says where the base model's tokenizer is."""
    from diagevo.models.loading import load_format

    origin = recipe.model.model_dump(include={"name", "revision"})
    if (checkpoint / "tokenizer_config.json").exists():
        origin = {"name": str(checkpoint), "revision": None}
    prompt_format = load_format(public.model.model_copy(update=origin))
    if kind == "solver":
        prompt, stop = public.solver_prompt(Example.slot), public.solver.stop
    else:
        prompt, stop = public.challenger.prompts.build(public.subject, random.Random(0)), public.challenger.stop
    # A base model's generation config often lacks the token that ends a turn.
    end_tokens = [prompt_format.tokenizer.decode([token]) for token in sorted(prompt_format.end_tokens(None))]
    stop = [*stop, *prompt_format.turn_stops, *(end_tokens if prompt_format.is_chat else [])]
    return Example(prompt_format.text(prompt), not prompt_format.is_chat, stop)
