"""Fills the templates in `hub_cards/`."""

import random
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.base.files import bundled_folder
from diagevo.evaluation.benchmarks import BENCHMARKS
from diagevo.evaluation.checkpoints import scores_of_round
from diagevo.evaluation.comparison import Difference, change
from diagevo.evaluation.scores import TaskScores
from diagevo.method.glossary import FATES, voter_of
from diagevo.publishing.redaction import Redactor
from diagevo.publishing.rounds import Releasable
from diagevo.recipe.evaluation import VALIDATION
from diagevo.recipe.plugins import BUILT_IN
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import label_words
from diagevo.store.records import held_out_by_model, read_memory
from diagevo.store.release import CAUSES, Kind, Manifest, repo_id, repo_type
from diagevo.store.round_summary import round_facts
from diagevo.store.run_directory import CURRICULUM, MEMORY, SOLVER, round_name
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
    text = " ".join("".join(c if c.isprintable() else " " for c in str(value)).split())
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
    redactor: Redactor,
) -> str:
    run, number, kind = source.run, manifest.round, manifest.kind
    records, is_model = run.records(number), repo_type(kind) == "model"
    scores, changes = _scores(source, number) if kind == "solver" else ({}, {})
    started = source.started
    if "curriculum" in siblings:
        curriculum = siblings["curriculum"].location if siblings["curriculum"].on_hub else None
    else:
        curriculum = started["repo"] if started and started["start"] == "curriculum" else None
    questions = read_table(files[CURRICULUM]).to_pylist() if kind == "curriculum" else []
    memory = read_memory(files[MEMORY]) if kind == "memory" else None
    versions = {name: version for record in records.values() for name, version in record.versions.items()}
    trained = [record.stats for each in run.solver_rounds(number) for record in run.records(each).values()]
    votes = [stats for stats in trained if "kept_by_mode" in stats]
    sources = [sum(stats.get(name, 0) for stats in votes) for name in ("checked", "by_teacher", "with_own_answer")]
    checked, by_teacher, own_answers = sources
    by_majority = None
    if sum(stats["kept"] for stats in votes) > sum(sources):
        by_majority = all(stats.get("by_majority", recipe.labels.rule == "majority") for stats in votes)
    tools = records["train_solver"].stats.get("tools", []) if kind == "solver" else []
    body = _template(kind, redactor).render(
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
        rules=BUILT_IN,
        tools=tools,
        asking=_asking(recipe) if tools else None,
        facts=round_facts({name: _with_our_reasons(record.stats) for name, record in records.items()}),
        versions=dict(sorted(versions.items())),
        scores=scores,
        questions=questions[:_ROWS_SHOWN],
        changes=changes,
        manifest=manifest,
        allowed=[section for section, settings in source.recipe.sources.items() if settings.publish_text],
        given=sum(stats["kept_by_mode"].get("given", 0) for stats in votes),
        written=sum(n for stats in votes for mode, n in stats["kept_by_mode"].items() if mode != "given"),
        labels=label_words(recipe, checked > 0, by_teacher > 0, own_answers > 0, by_majority),
        by_majority=by_majority,
        held_out=source.recipe.holds_out and run.held_out is not None,
        held_out_by_model=held_out_by_model(run),
        checked=checked,
        test_variants=sum(stats.get("test_variants", 0) for stats in trained),
        built_on=voter_of(run.round_before(number, SOLVER)),
        skills={node.id: node.label for node in memory.nodes} if memory else {},
        causes=sorted(memory.causes, key=lambda cause: -cause.frequency)[:_ROWS_SHOWN] if memory else [],
    )
    is_synthetic = recipe.asks_challenger and not recipe.start.curriculum
    return f"---\n{_metadata(source, kind, number, scores, curriculum, is_synthetic).to_yaml()}\n---\n\n{body}"


def _asking(recipe: Recipe) -> dict[str, Any]:
    """Return the settings that `diagevo.solve` needs."""
    solver = {"prompts", "stop", "max_completion_tokens", "tools", "tool_use"}
    keys: Any = {"model": {"prompt_format", "chat_template_kwargs"}, "subject": True, "task": True, "solver": solver}
    settings = recipe.model_dump(mode="json", include=keys, exclude_defaults=True)
    return settings | {"model": {"name": "solver", **settings.get("model", {})}}


def render_empty_card(kind: Kind, best: int, tagged: list[int]) -> str:
    return _template("empty", Redactor()).render(kind=kind, best=best, tags=list(map(round_name, tagged)))


def _template(name: str, redactor: Redactor) -> Template:
    environment = Environment(
        loader=FileSystemLoader(bundled_folder("hub_cards")),
        undefined=StrictUndefined,
        # Whatever a template prints is cleaned and escaped, unless it is marked as ours.
        finalize=lambda value: value if isinstance(value, _Markup) else as_text(redactor.text(str(value))),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(code=lambda name: _Markup(_identifier(name)), literal=_literal, verbatim=_Markup)
    return environment.get_template(f"{name}.md")


def _with_our_reasons(stats: dict[str, Any]) -> dict[str, Any]:
    """A plug-in's reason for dropping a question may quote it."""
    dropped: Counter[str] = Counter()
    for reason, count in stats.get("dropped", {}).items():
        dropped[reason if reason in FATES else "by the plug-in"] += count
    return stats | {"dropped": dropped}


def _scores(source: Releasable, number: int) -> tuple[dict[str, TaskScores], dict[str, Difference | None]]:
    """Return the scores and their changes from the untrained model. The user's files lose their names."""
    folder, untrained = source.run.scores_folder(number), source.run.scores_folder(0)
    try:
        scores = scores_of_round(source.run, number)
        tasks = scores.tasks if scores else {}
        own = [task for task in tasks if task not in (*BENCHMARKS, VALIDATION)]
        names = {task: f"own-test-{own.index(task) + 1}" if task in own else task for task in tasks}
        return {names[t]: tasks[t] for t in tasks}, {names[t]: change(untrained, folder, t) for t in tasks}
    except InputError as error:
        warn(f"The card of round {number} has no scores: {error}")
        return {}, {}


def _metadata(
    source: Releasable,
    kind: Kind,
    number: int,
    scores: Mapping[str, TaskScores],
    curriculum: str | None,
    is_synthetic: bool,
) -> Any:
    name = repo_id((source.settings.repo or "diagevo").rpartition("/")[2], kind)
    shared: dict[str, Any] = {
        **source.base.licence,
        "tags": ["diagevo", f"diagevo-{kind}", *["synthetic"] * is_synthetic],
    }
    if repo_type(kind) == "dataset":
        table = CURRICULUM if kind == "curriculum" else CAUSES
        # datasets caches a folder by its name and this configuration, and would serve one round's rows for another's.
        version = f"Round {number}, fingerprint {source.lineage[number]}"
        return DatasetCardData(
            pretty_name=f"{name}, round {number}",
            annotations_creators=["machine-generated"],
            language_creators=["machine-generated"] * is_synthetic + ["found"] * bool(source.recipe.questions),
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
        if task != VALIDATION and not score.trained_on  # the Hub would show these as scores on unseen questions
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
