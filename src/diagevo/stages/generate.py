"""Step 2: the updated challenger proposes the round's questions, and the user's own are spread among them."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.given import given_at, given_order
from diagevo.method.memory import Memory
from diagevo.tasks.programs.questions import find_program
from diagevo.method.protocols import Prompt, Sampler
from diagevo.method.questions import extract_question
from diagevo.method.records import Target
from diagevo.method.targeting import describe, epsilon
from diagevo.recipe.rules import Rules
from diagevo.recipe.schema import Recipe
from diagevo.stages import ASKING, Context, Stage
from diagevo.store.run_directory import CHALLENGER, MEMORY, PROPOSALS, SCORED
from diagevo.store.tables import read_candidates, write_proposals
from diagevo.store.unfinished import digest

STAGE = Stage(
    reads=(CHALLENGER, SCORED),
    reads_previous=(MEMORY,),
    writes=(PROPOSALS,),
    settings=(*ASKING, "curriculum.candidates"),
)


def run(context: Context) -> dict[str, Any]:
    recipe, scored = context.recipe, [each.proposal for each in scored_candidates(context)]
    proposals = Proposer(context).propose(recipe.curriculum.candidates, ready=scored)
    write_proposals(context.output / PROPOSALS, proposals)
    targets = [proposal.target for proposal in proposals if not proposal.target.is_given]
    given = len(proposals) - len(targets)
    if recipe.questions and given < recipe.questions.share * recipe.curriculum.candidates - 1:
        context.warnings.append(
            f"questions.data has only {given:,} questions, which is less than questions.share of the pool. "
            + ("The challenger writes the rest." if targets else "The pool is that much smaller.")
        )
    if targets and recipe.has_plugin("targeting.rule"):  # it has no schedule, so its free share is measured
        return {"epsilon": fmean(not target.cause_ids for target in targets)}
    return {"epsilon": epsilon(context.memory, recipe.targeting)}


def scored_candidates(context: Context) -> list[Candidate]:
    """Return the questions that trained this round's challenger, the newest first, if the recipe reuses them."""
    return read_candidates(context.current(SCORED)) if context.recipe.curriculum.reuse_scored_questions else []


def question_in(output: str, recipe: Recipe) -> str | None:
    """Return the challenger's question. Of a program, only the code is kept: its words might ask for something else."""
    question = extract_question(output, recipe.challenger.question_pattern)
    program = find_program(question) if question and recipe.labels.rule == "execute" else None
    return program.question if program else question


def question_requests(
    recipe: Recipe, memory: Memory, count: int, rng: random.Random, context: Context | None = None
) -> list[tuple[Target, Prompt]]:
    """Draw `count` targets, and return each with the prompt that asks the challenger for its question.

    With a stage's `context`, the prompts show the user's questions and passages.
    """
    rules = Rules(recipe)
    targets = [rules.target(memory, rng) for _ in range(count)]
    described = describe(memory, targets)
    if context and recipe.documents:
        targets = [
            replace(t, document_id=name) for t, name in zip(targets, _passages(context, described, rng), strict=True)
        ]
    pairs = zip(targets, described, strict=True)
    return [(target, request_for(recipe, target, texts, rng, context)) for target, texts in pairs]


def request_for(
    recipe: Recipe, target: Target, texts: tuple[str, ...], rng: random.Random, context: Context | None
) -> Prompt:
    """Return the challenger's prompt. `texts` are the target's skill and causes."""
    prompts, shown = recipe.challenger.prompts, list[str]()
    if context and recipe.questions:
        given = context.material.questions
        shown = rng.sample(given, min(recipe.questions.examples_per_prompt, len(given)))
        shown = [question for question in shown if not context.test_questions.repeats(question)]
    if context and recipe.documents:
        passage = context.passage_of(target) or ""
        return recipe.documents.challenger_prompt(prompts, recipe.subject, rng, texts, passage, shown)
    return prompts.build(recipe.subject, rng, *texts, more_examples=shown)  # type: ignore[misc]


def _passages(context: Context, described: Sequence[tuple[str, ...]], rng: random.Random) -> list[str]:
    """Draw any passage for a free question, and for a targeted one a passage that is near its skill and cause."""
    recipe, names, nearest = context.recipe, list(context.material.passages), {}
    if targeted := list(dict.fromkeys(texts[:2] for texts in described if texts)):
        from diagevo.models.embedding import load_embedder
        from diagevo.models.loading import device
        from diagevo.models.passage_index import nearest_passages

        assert recipe.documents
        count = min(recipe.documents.passages_per_cause, max(1, len(names) // 10))
        cache = context.run.sources / f"vectors-{digest(recipe.embedder.name, recipe.embedder.revision)[:16]}"
        embedder, passages = load_embedder(recipe.embedder, device(recipe.runtime)), context.material.passages.values()
        found = nearest_passages([". ".join(texts) for texts in targeted], list(passages), count, embedder, cache)
        nearest = dict(zip(targeted, found, strict=True))
    return [names[rng.choice(nearest[texts[:2]]) if texts else rng.randrange(len(names))] for texts in described]


class Proposer:
    """Fills places of the round's pool. `challenger` replaces the round's, which is loaded when it is first asked."""

    def __init__(self, context: Context, challenger: Sampler | None = None) -> None:
        self._context, self._recipe, self._rng = context, context.recipe, context.rng("targets")
        self._challenger = challenger

    @cached_property
    def _sampler(self) -> Sampler:
        return self._challenger or self._context.sampler(
            CHALLENGER, self._recipe.model, self._context.current(CHALLENGER)
        )

    @cached_property
    def _given(self) -> list[Proposal]:
        recipe, questions = self._recipe, self._context.material.questions
        assert recipe.questions
        size, number = recipe.curriculum.candidates, self._context.round
        order = given_order(len(questions), recipe.questions.share, size, number, recipe.seed)
        return [Proposal("", Target(is_given=True), "", questions[each]) for each in order]

    def _given_at(self, place: int) -> Proposal | None:
        number = given_at(place, self._recipe.questions.share) if self._recipe.questions else None
        return None if number is None or number >= len(self._given) else self._given[number]

    def propose(self, count: int, already_made: int = 0, ready: Sequence[Proposal] = ()) -> list[Proposal]:
        """Return the next `count` proposals, or fewer if only the user's are wanted. All that are `ready` are used."""
        given = [self._given_at(place) for place in range(already_made, already_made + count)]
        while given.count(None) < len(ready):
            more = range(already_made + len(given), already_made + len(given) + len(ready) - given.count(None))
            given += map(self._given_at, more)
        if not self._recipe.asks_challenger:
            given = list(filter(None, given))
        written = deque([*ready, *self._written(given.count(None) - len(ready))])
        return [self._named(each or written.popleft(), number) for number, each in enumerate(given, already_made + 1)]

    def _named(self, proposal: Proposal, number: int) -> Proposal:
        """The letter marks what is private, also in the evidence of a memory that another run goes on with."""
        letter = "g" if proposal.target.is_given else "d" if proposal.target.document_id else "q"
        return replace(proposal, id=f"r{self._context.round:03d}-{letter}{number:05d}")

    def _written(self, count: int) -> list[Proposal]:
        recipe = self._recipe
        requests = question_requests(recipe, self._context.memory, count, self._rng, self._context)
        outputs = self._sampler.sample([prompt for _, prompt in requests], recipe.challenger.sampling) if count else []
        return [
            Proposal("", target, output.text, question_in(output.text, recipe))
            for (target, _), [output] in zip(requests, outputs, strict=True)
        ]
