"""Has a stronger model label a round's questions, within its budget. Every reply is stored, and is paid for once."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from diagevo.base.files import read_record, write_json
from diagevo.method.candidates import Proposal
from diagevo.method.problem import Problem
from diagevo.method.protocols import Completion, Prompt, Sampling, seed_from
from diagevo.method.questions import problem_key
from diagevo.method.records import Usage
from diagevo.recipe.models import LanguageModel
from diagevo.recipe.task import has_checker, task_of
from diagevo.stages import Context
from diagevo.store.unfinished import digest

ROLE = "teacher"


class _Stored(BaseModel):
    reply: Completion


class Teacher:
    """`screen` says which proposals are dropped anyway, and so are not worth a call."""

    def __init__(self, context: Context, screen: Callable[[Proposal], str | None]) -> None:
        recipe = context.recipe
        assert recipe.teacher
        self._context, self._settings, self._screen = context, recipe.teacher, screen
        solver = recipe.solver.model_copy(update={"prompts": recipe.teacher.prompts or recipe.solver.prompts})
        self._asking = task_of(recipe.model_copy(update={"solver": solver}))
        max_tokens = recipe.teacher.max_completion_tokens or solver.max_completion_tokens
        stop = () if recipe.teacher.prompts else tuple(solver.stop)
        self._sampling = Sampling(max_tokens, recipe.teacher.temperature, 1.0, stop)
        self._folder = Path(recipe.runtime.teacher_replies or context.run.root / ROLE).expanduser()
        self._labelled: dict[str, Problem] = {}
        self._faults: dict[str, str] = {}
        self._asked, self._stored_replies, self._usage = 0, 0, Usage()

    def label(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Ask about the new questions, and return the proposals with their labels."""
        new: dict[str, Problem] = {}
        for proposal in sorted(proposals, key=lambda each: not each.target.cause_ids):  # weaknesses first
            problem, key = proposal.problem, self._key(proposal)
            is_known = key in self._labelled or key in self._faults
            if problem and not (problem.answer or problem.solution or is_known or self._screen(proposal)):
                new.setdefault(key, problem)
        # Stored replies count too, so that a run's curriculum does not depend on what happens to be stored.
        asked = list(new)[: self._settings.max_questions - self._asked]
        asked.sort(key=lambda key: len(new[key].question))  # like lengths waste the least padding
        self._asked += len(asked)
        self._faults |= dict.fromkeys(list(new)[len(asked) :], "over_budget")
        all_replies = self._replies([new[key] for key in asked])
        for key, replies in zip(asked, all_replies, strict=True):
            self._judge(key, new[key], replies)
        self._warn_of_waste([reply for replies in all_replies for reply in replies])
        return [self.with_label(proposal) for proposal in proposals]

    def has_labelled(self, proposal: Proposal) -> bool:
        return self._key(proposal) in self._labelled

    def with_label(self, proposal: Proposal) -> Proposal:
        labelled = self._labelled.get(self._key(proposal))
        if not labelled or not proposal.problem or proposal.problem.answer:
            return proposal
        return replace(proposal, problem=replace(proposal.problem, answer=labelled.answer, solution=labelled.solution))

    def fault_of(self, proposal: Proposal) -> str | None:
        """Return why a proposal has no label. A checker needs none."""
        if not proposal.problem or proposal.problem.answer or self._context.task.checks(proposal.problem):
            return None
        return self._faults.get(self._key(proposal))

    def stats(self) -> dict[str, Any]:
        counts = {"asked": self._asked, "labelled": len(self._labelled), "stored_replies": self._stored_replies}
        return counts | {"unlabelled": Counter(self._faults.values()), "usage": asdict(self._usage)}

    def _key(self, proposal: Proposal) -> str:
        return problem_key(self._context.task, proposal.problem) if proposal.problem else ""

    def _judge(self, key: str, problem: Problem, replies: Sequence[Completion]) -> None:
        task = self._context.task
        if task.checks(problem):
            right = [each.text for each in replies if each.finish == "stop" and task.is_right(problem, each.text)]
            if right:
                self._labelled[key] = replace(problem, solution=right[0])
            else:
                self._faults[key] = "teacher_failed"
            return
        answers = [task.extract_answer(each.text) if each.finish == "stop" else None for each in replies]
        if None in answers:
            self._faults[key] = "teacher_failed"
        elif all(task.has_label(each.text, answers[0]) for each in replies):
            self._labelled[key] = replace(problem, answer=answers[0], solution=replies[0].text)
        else:
            self._faults[key] = "teacher_disagreed"

    def _warn_of_waste(self, replies: Sequence[Completion]) -> None:
        task, warnings = self._context.task, self._context.warnings
        if count := sum(each.finish == "length" for each in replies):
            warnings.append(
                f"{count:,} of the teacher's {len(replies):,} replies were cut off at {self._sampling.max_tokens:,} "
                "tokens. In a new run, raise teacher.max_completion_tokens."
            )
        unread = [each for each in replies if each.finish == "stop" and task.extract_answer(each.text) is None]
        if unread and not has_checker(self._context.recipe):
            warnings.append(
                f"{len(unread):,} of the teacher's {len(replies):,} replies had no answer in the solver's format. "
                "In a new run, ask for that format in teacher.prompts."
            )

    def _replies(self, problems: Sequence[Problem]) -> list[list[Completion]]:
        count = self._settings.responses_per_question
        prompts = [
            replace(self._asking.solver_prompt(problem), seed=seed_from(problem.question, number))
            for problem in problems
            for number in range(count)
        ]
        stored = [read_record(self._path(each), _Stored, "is not a teacher's reply. Delete it.") for each in prompts]
        missing = [prompt for prompt, found in zip(prompts, stored, strict=True) if not found]
        self._stored_replies += len(prompts) - len(missing)
        before = replace(self._context.usage)
        new = iter(self._sample(missing) if missing else ())
        self._usage.include(self._context.usage.since(before))
        replies = [found.reply if found else next(new) for found in stored]
        return [replies[start : start + count] for start in range(0, len(replies), count)]

    def _sample(self, prompts: Sequence[Prompt]) -> list[Completion]:
        context, settings = self._context, self._settings
        if settings.endpoint:
            from diagevo.models.endpoint import Endpoint, EndpointSampler

            endpoint = Endpoint(settings.endpoint, settings.name)
            sampler = EndpointSampler(endpoint, context.usage, f"{context.label}: {ROLE}", on_reply=self._store)
            replies = [reply for [reply] in sampler.sample(prompts, self._sampling)]
            if endpoint.faults:
                context.warnings.append(f"{endpoint.faults.total()} calls to the teacher failed: {endpoint.causes()}")
            return replies
        context.free_device()
        replies = [reply for [reply] in context.sampler(ROLE, settings).sample(prompts, self._sampling)]
        context.free_device()
        for prompt, reply in zip(prompts, replies, strict=True):
            self._store(prompt, reply)
        return replies

    def _path(self, prompt: Prompt) -> Path:
        model = self._settings.model_dump(include=set(LanguageModel.model_fields))
        name = digest(
            model, prompt.messages, prompt.prefill, prompt.seed, astuple(self._sampling), *prompt.tool_schemas
        )
        return self._folder / f"{name}.json"

    def _store(self, prompt: Prompt, reply: Completion) -> None:
        write_json(self._path(prompt), _Stored(reply=reply).model_dump())
