"""Step 2: the updated challenger proposes the round's questions."""

import random
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.memory import Memory
from diagevo.method.protocols import Prompt, Sampler
from diagevo.method.questions import extract_question
from diagevo.method.records import Target
from diagevo.method.targeting import describe, epsilon
from diagevo.recipe.rules import Rules
from diagevo.recipe.schema import Recipe
from diagevo.stages import ASKING, Context, Stage
from diagevo.store.run_directory import CHALLENGER, MEMORY, PROPOSALS, SCORED
from diagevo.store.tables import read_candidates, write_proposals

STAGE = Stage(
    reads=(CHALLENGER, SCORED),
    reads_previous=(MEMORY,),
    writes=(PROPOSALS,),
    settings=(*ASKING, "curriculum.candidates"),
)


def run(context: Context) -> dict[str, Any]:
    scored = scored_candidates(context)
    proposals = [replace(each.proposal, id=_proposal_id(context, number)) for number, each in enumerate(scored, 1)]
    proposals += TrainedChallenger(context).propose(context.recipe.curriculum.candidates - len(scored), len(scored))
    write_proposals(context.output / PROPOSALS, proposals)
    if context.recipe.has_plugin("targeting.rule"):  # it has no schedule, so the share of free questions is measured
        return {"epsilon": fmean(not proposal.target.cause_ids for proposal in proposals)}
    return {"epsilon": epsilon(context.memory, context.recipe.targeting)}


def scored_candidates(context: Context) -> list[Candidate]:
    """Return the questions that trained this round's challenger, the newest first, if the recipe reuses them."""
    return read_candidates(context.current(SCORED)) if context.recipe.curriculum.reuse_scored_questions else []


def _proposal_id(context: Context, number: int) -> str:
    return f"r{context.round:03d}-q{number:05d}"


def question_requests(recipe: Recipe, memory: Memory, count: int, rng: random.Random) -> list[tuple[Target, Prompt]]:
    """Draw `count` targets, and return each with the prompt that asks the challenger for its question."""
    rules = Rules(recipe)
    targets = [rules.target(memory, rng) for _ in range(count)]
    return [
        (target, recipe.challenger.prompts.build(recipe.subject, rng, *texts))
        for target, texts in zip(targets, describe(memory, targets), strict=True)
    ]


class TrainedChallenger:
    """This round's challenger. It is loaded when it is first asked."""

    def __init__(self, context: Context) -> None:
        self._context, self._rng = context, context.rng("targets")

    @cached_property
    def _sampler(self) -> Sampler:
        return self._context.sampler(CHALLENGER, self._context.recipe.model, self._context.current(CHALLENGER))

    def propose(self, count: int, already_made: int = 0) -> list[Proposal]:
        settings = self._context.recipe.challenger
        requests = question_requests(self._context.recipe, self._context.memory, count, self._rng)
        outputs = self._sampler.sample([prompt for _, prompt in requests], settings.sampling)
        return [
            Proposal(
                id=_proposal_id(self._context, number),
                target=target,
                output=output.text,
                question=extract_question(output.text, settings.question_pattern),
            )
            for number, ((target, _), [output]) in enumerate(zip(requests, outputs, strict=True), already_made + 1)
        ]
