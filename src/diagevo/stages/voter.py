"""Asks the frozen solver, for the vote and for the challenger's reward."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from diagevo.method.ballot_box import Send, Streaming
from diagevo.method.candidates import Proposal
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.pool import Request
from diagevo.method.problem import Problem
from diagevo.method.protocols import Completion, Prompt, StreamingSampler, sample_by_passage, seed_from
from diagevo.method.questions import duplicate_key
from diagevo.method.verification import Verification, Verifier
from diagevo.stages import Context
from diagevo.stages.teacher import Teacher
from diagevo.store.run_directory import SOLVER


class Voter:
    """`salt` gives each use its own seeds."""

    def __init__(self, context: Context, solver: StreamingSampler, salt: int = 0) -> None:
        self._context, self._recipe, self._salt = context, context.recipe, salt
        self.solver: Any = solver
        self.closed_book: dict[str, str] = {}  # by question, the solver's response without the vote's help
        # The challenger's reward goes by the majority, because it would spend the budget on questions never trained on.
        self.teacher = Teacher(context, self.screen) if not context.is_training and context.recipe.teacher else None
        shown = [each.question for each in self._recipe.challenger.prompts.examples]
        shown += [each.question for one in context.task.task_settings.passages.examples for each in (one, *one.quiz)]
        self._examples = {duplicate_key(context.task.tidy_question(question)) for question in shown}

    def screen(self, proposal: Proposal) -> str | None:
        """Return why a proposal is dropped without a vote, or None."""
        if reason := self._context.repeated_test(proposal.question or ""):
            return reason
        is_copy = not proposal.target.is_given and duplicate_key(proposal.question or "") in self._examples
        if is_copy:
            return "copied_example"
        return self.fault_of(proposal) or (self.teacher.fault_of(proposal) if self.teacher else None)

    def fault_of(self, proposal: Proposal) -> str | None:
        """Return why no label can be had for a proposal, or None."""
        if proposal.problem is None:
            return "malformed"
        may_be_a_copy = self._recipe.questions and not proposal.target.is_given
        if may_be_a_copy and duplicate_key(proposal.problem.question) in self._context.material.question_keys:
            return "copied_example"
        return self._context.task.fault_of(proposal.problem)

    def pool(self) -> EarlyStoppingPool:
        recipe, solver = self._recipe, self.solver

        @contextmanager
        def open_stream() -> Iterator[Send]:
            with solver.stream(recipe.solver.sampling) as exchange:
                yield lambda wanted: exchange(dict(zip(wanted, self._prompts(wanted), strict=True)))

        return EarlyStoppingPool(
            task=self._context.task,
            solve=self.responses,
            filter_rule=self._context.rules.filter,
            votes=recipe.voting.responses_per_question,
            screen=self.screen,
            streaming=Streaming(solver.slots, open_stream, sends_ahead=not solver.is_repeatable),
            min_chance=recipe.voting.min_chance_to_keep,
            max_p1_error=recipe.voting.max_p1_error,
        )

    def verifier(self) -> Verifier:
        recipe, seed = self._recipe, self._context.seed("verification") + self._salt
        settings = recipe.verification or Verification()
        return Verifier(self._context.task, settings, self.solver, recipe.solver.sampling, recipe.subject, seed)

    def check_labels(self, problems: list[Problem], labels: list[str | None]) -> list[str | None]:
        """Return for each problem the reason why its passage does not bear out its label, or None."""
        return [self._context.task.fault_of(each) if each.passage else None for each in _with_labels(problems, labels)]

    def check_recall(self, problems: list[Problem], labels: list[str | None]) -> list[str | None]:
        """Votes that were cast with a passage or tools do not say what the solver has to learn, so ask it without."""
        task, greedy = self._context.task, replace(self._recipe.solver.sampling, temperature=0.0)
        asked = [each for each in problems if task.votes_with_help(each)]
        prompts = [task.training_prompt(each) for each in asked]
        replies = self.solver.sample(prompts, greedy) if asked else []
        self.closed_book |= {each.question: reply.text for each, [reply] in zip(asked, replies, strict=True)}
        return [
            "known" if task.votes_with_help(each) and task.is_right(each, self.closed_book[each.question]) else None
            for each in _with_labels(problems, labels)
        ]

    def responses(self, wanted: Sequence[Request]) -> list[Completion]:
        passages = [problem.passage for problem, _ in wanted]
        return sample_by_passage(self.solver, self._prompts(wanted), passages, self._recipe.solver.sampling)

    def _prompts(self, wanted: Sequence[Request]) -> list[Prompt]:
        """Each response has its own seed, whenever and wherever it is sampled."""
        seed = self._context.seed(SOLVER)
        prompts = {problem: self._context.task.solver_prompt(problem) for problem in dict(wanted)}
        return [replace(prompts[each], seed=seed_from(seed, self._salt, each.question, n)) for each, n in wanted]


def _with_labels(problems: list[Problem], labels: list[str | None]) -> list[Problem]:
    """A check is given no label for a problem that came with its answer."""
    return [replace(each, answer=each.answer or label) for each, label in zip(problems, labels, strict=True)]
