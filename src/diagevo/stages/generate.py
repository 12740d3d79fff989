"""Step 2: the updated challenger proposes the round's questions, and the given or drawn ones are spread among them."""

import math
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.given import given_at
from diagevo.method.problem import Problem
from diagevo.method.prompts import QUESTION_CLOSE
from diagevo.method.protocols import Prompt, Sampler, sample_by_passage
from diagevo.method.records import Target
from diagevo.method.targeting import describe, epsilon
from diagevo.stages import ASKING, Context, Stage
from diagevo.stages.given import drawn, from_file
from diagevo.stages.passages import choose_passages, pool_size
from diagevo.store.run_directory import CHALLENGER, MEMORY, PROPOSALS, SCORED
from diagevo.store.tables import read_candidates, write_proposals
from diagevo.tasks.questions import extract_question, split_questions

STAGE = Stage(
    reads=(CHALLENGER, SCORED),
    reads_previous=(MEMORY,),
    writes=(PROPOSALS,),
    settings=(*ASKING, "curriculum.candidates"),
)
_DRAWN_EXAMPLES = 64  # that the challenger's prompts choose from


def run(context: Context) -> dict[str, Any]:
    recipe, scored = context.recipe, [each.proposal for each in scored_candidates(context)]
    size = pool_size(context)
    proposals = Proposer(context).propose(size, ready=scored)
    write_proposals(context.output / PROPOSALS, proposals)
    targets = [proposal.target for proposal in proposals if not proposal.target.is_given]
    given = len(proposals) - len(targets)
    if recipe.questions and given < recipe.questions.share * size - 1:
        source = "The task drew" if context.task.draws else "questions.data has"
        context.warnings.append(
            f"{source} only {given:,} questions, which is less than questions.share of the pool. "
            + ("The challenger writes the rest." if targets else "The pool is that much smaller.")
        )
    if targets and recipe.has_plugin("targeting.rule"):  # it has no schedule, so its free share is measured
        return {"epsilon": fmean(not target.cause_ids for target in targets)}
    return {"epsilon": epsilon(context.memory, recipe.targeting, recipe.memory.is_tested)}


def scored_candidates(context: Context) -> list[Candidate]:
    """Return the questions that trained this round's challenger, the newest first, if the recipe reuses them."""
    if not context.recipe.curriculum.reuse_scored_questions:
        return []
    return read_candidates(context.current(SCORED), context.material.passages)


def proposal_from(context: Context, target: Target, output: str) -> Proposal:
    question = extract_question(output, context.recipe.challenger.question_pattern)
    if question is None:
        return Proposal("", target, output, None)
    passage = context.material.passages.get(target.document_id or "")
    return Proposal("", target, output, Problem(context.task.tidy_question(question), passage=passage))


def question_requests(context: Context, count: int, rng: random.Random) -> list[tuple[Target, Prompt]]:
    """Draw `count` targets, and return each with the prompt that asks the challenger for its question."""
    targets = [context.rules.target(context.memory, rng) for _ in range(count)]
    described = describe(context.memory, targets)
    if context.material.passages:
        names = choose_passages(context, described, rng)
        targets = [replace(target, document_id=name) for target, name in zip(targets, names, strict=True)]
    examples = examples_to_show(context) if count else []
    pairs = zip(targets, described, strict=True)
    return [(target, request_for(context, target, texts, examples, rng)) for target, texts in pairs]


def examples_to_show(context: Context) -> list[str]:
    """Return the questions that may show the challenger the subject and the style."""
    if not context.recipe.questions:
        return []
    if context.material.questions:
        return context.material.questions
    return [problem.question for problem in context.task.draw(_DRAWN_EXAMPLES, context.rng("examples"))]


def request_for(
    context: Context, target: Target, texts: tuple[str, ...], examples: list[str], rng: random.Random
) -> Prompt:
    """Return the challenger's prompt. `texts` are the target's skill and causes."""
    recipe, shown = context.recipe, list[str]()
    if recipe.questions:
        shown = rng.sample(examples, min(recipe.questions.examples_per_prompt, len(examples)))
        shown = [question for question in shown if not context.repeated_test(question)]
    passage = context.material.passages.get(target.document_id or "")
    return context.task.challenger_prompt(recipe.challenger.prompts, rng, texts, shown, passage)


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
    def _from_file(self) -> list[Proposal]:
        return from_file(self._context)

    def _given_at(self, places: range) -> list[Proposal | None]:
        """Return the given problem at each place, or None where the challenger's stands. The file's come first."""
        share = self._recipe.questions.share if self._recipe.questions else 0
        numbers = [given_at(place, share) for place in places]
        wanted = [number for number in numbers if number is not None]
        given = [self._from_file[number] for number in wanted if number < len(self._from_file)]
        if len(given) < len(wanted):
            given += drawn(self._context, len(wanted) - len(given), self._context.rng(f"draw {places.start}"))
        return list(map(dict[int | None, Proposal](zip(wanted, given, strict=False)).get, numbers))

    def propose(self, count: int, already_made: int = 0, ready: Sequence[Proposal] = ()) -> list[Proposal]:
        """Return at most the next `count` proposals, but all that are `ready`. A file or a list may run short."""
        given = self._given_at(range(already_made, already_made + count))
        while given.count(None) < len(ready):
            first = already_made + len(given)
            given += self._given_at(range(first, first + len(ready) - given.count(None)))
        if not self._recipe.asks_challenger:
            given = list(filter(None, given))
        written = deque([*ready, *self._written(given.count(None) - len(ready))])
        filled = [each or written.popleft() for each in given if each or written]
        return [self._named(each, number) for number, each in enumerate(filled, already_made + 1)]

    def _named(self, proposal: Proposal, number: int) -> Proposal:
        """The letter marks what is private, also in the evidence of a memory that another run goes on with."""
        letter = "g" if proposal.target.is_given else "d" if proposal.target.document_id else "q"
        return replace(proposal, id=f"r{self._context.round:03d}-{letter}{number:05d}")

    def _written(self, count: int) -> list[Proposal]:
        if not count:
            return []
        context, sampling = self._context, self._recipe.challenger.sampling
        most = context.task.task_settings.passages.questions_per_reply
        targets, prompts = zip(*question_requests(context, math.ceil(count / most), self._rng), strict=True)
        stop = tuple(each for each in sampling.stop if most == 1 or each != QUESTION_CLOSE)
        sampling = replace(sampling, max_tokens=most * sampling.max_tokens, stop=stop)
        outputs = sample_by_passage(self._sampler, prompts, [each.document_id for each in targets], sampling)
        return [
            proposal_from(context, target, text)
            for target, output in zip(targets, outputs, strict=True)
            for text in split_questions(output.text, most)
        ][:count]
