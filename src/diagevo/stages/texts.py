"""What the supervised step learns from documents beside its questions: the passages, rewrites, and a rehearsal.

The untrained model writes the last two. A rehearsal is its own replies to other questions, which the solver imitates
so that it does not forget them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from diagevo.method.candidates import Candidate
from diagevo.method.problem import Problem
from diagevo.method.prompts import conversation, fill
from diagevo.method.protocols import Prompt, Sampler
from diagevo.method.questions import duplicate_key
from diagevo.stages import Context
from diagevo.store.material import Item, Material
from diagevo.store.run_directory import TEXTS
from diagevo.tasks.documents import adds_no_name
from diagevo.tasks.questions import extract_question

_SECTION = TEXTS.removesuffix(".parquet")


def write_texts(context: Context, candidates: Sequence[Candidate]) -> dict[str, int]:
    """Store the texts for the passages that the round has asked about, and count them by kind."""
    recipe, settings = context.recipe, context.recipe.documents
    if not settings or settings.shown_in_training or not recipe.solver.supervised:
        return {}
    names = dict.fromkeys(each.proposal.target.document_id for each in candidates)
    asked_about = [context.material.passages[name] for name in names if name]
    passages = [text for text in asked_about if not context.test_questions.repeats(text)]
    if left_out := len(asked_about) - len(passages):
        context.warnings.append(f"{left_out:,} passages hold a test question, and their text is not trained on.")
    context.free_device()
    writer = context.sampler("untrained", recipe.model)
    kept = {duplicate_key(each.proposal.question or "") for each in candidates if each.kept}
    items = [Item("passages", text) for text in passages]
    items += _rewrites(context, writer, passages)
    items += _rehearsal(context, writer, round(settings.rehearsal * len(kept)), kept)
    Material(context.output).write(_SECTION, items)
    counts = Counter(item.id for item in items)
    return {**counts, "unusable rewrites": settings.rewrites * len(passages) - counts["rewrites"]}


def read_texts(context: Context) -> tuple[list[str], list[tuple[Prompt, str]]]:
    """Return the round's plain texts, and the rehearsal's prompts with their replies."""
    items = Material(context.current("")).items(_SECTION, may_lack=True)
    rehearsal = [(context.task.training_prompt(Problem(item.text)), item.solution) for item in items if item.solution]
    return [item.text for item in items if not item.solution], rehearsal


def _rewrites(context: Context, writer: Sampler, passages: Sequence[str]) -> list[Item]:
    recipe, settings = context.recipe, context.recipe.documents
    assert settings

    def request(passage: str) -> str:
        return fill(settings.rewrite_template, subject=recipe.subject, passage=passage)

    turns = [(request(each.passage), each.rewrite) for each in settings.examples if each.rewrite]
    asked = [passage for passage in passages for _ in range(settings.rewrites)]
    sampling = replace(recipe.solver.sampling, max_tokens=settings.passage_characters // 2, stop=())
    replies = writer.sample([Prompt(conversation("", turns, request(passage))) for passage in asked], sampling)
    usable = {
        reply.text: None
        for passage, [reply] in zip(asked, replies, strict=True)
        if reply.finish == "stop" and reply.text not in passage and adds_no_name(reply.text, passage)
    }
    return [Item("rewrites", text) for text in usable if not context.repeated_test(text)]


def _rehearsal(context: Context, writer: Sampler, count: int, taught: set[str]) -> list[Item]:
    recipe, task, rng = context.recipe, context.task, context.rng("rehearsal")
    requests = [task.challenger_prompt(recipe.challenger.prompts, rng, (), (), None) for _ in range(count)]
    outputs = writer.sample(requests, recipe.challenger.sampling)
    written = filter(None, (extract_question(each.text, recipe.challenger.question_pattern) for [each] in outputs))
    distinct = {duplicate_key(text): text for text in written if not context.repeated_test(text)}
    questions = [text for key, text in distinct.items() if key not in taught]
    greedy = replace(recipe.solver.sampling, temperature=0.0)
    replies = writer.sample([task.training_prompt(Problem(text)) for text in questions], greedy)
    return [
        Item("rehearsed questions", text, solution=reply.text)
        for text, [reply] in zip(questions, replies, strict=True)
        if reply.finish == "stop" and task.extract_answer(reply.text)
    ]
