"""The class that says what a problem means. Its defaults are mathematics, labelled by the majority."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from diagevo.method.problem import Problem
from diagevo.method.prompts import ChallengerPrompts, SolutionExample, fill
from diagevo.method.protocols import Message, Prompt
from diagevo.method.transcripts import last_turn
from diagevo.method.voting import Tally, count_votes, is_among
from diagevo.tasks.grading.equality import answers_equal
from diagevo.tasks.grading.extraction import answer_pattern, extract_answer, marked_answer
from diagevo.tasks.settings import TaskSettings
from diagevo.tasks.tools import Toolbox


class Task:
    """A subject. Override `score` to check responses, `draw` to generate problems, or `tools` to offer some.

    Name the class in a recipe, as `task: FILE.py:CLASS`. What it does not override goes by the recipe's `answers`,
    `labels` and `documents`. It is made with the recipe's `task_options` as keyword arguments.

    Example:
        class Palindromes(diagevo.Task):
            def score(self, problem, response):
                word = self.extract_answer(response) or ""
                return float(len(word) == problem.info["letters"] and word == word[::-1])
    """

    tools: Sequence[Callable[..., Any]] = ()  # typed functions with docstrings, which the solver may call
    task_settings: ClassVar[TaskSettings] = TaskSettings()
    labels_are_true: ClassVar[bool] = False  # whether `choose_label` is right even where no vote is
    recipe_defaults: ClassVar[dict[str, Any]] = {}  # only a built-in task's apply, as reading a recipe runs no code

    def score(self, problem: Problem, response: str) -> float:
        """Return 1.0 for a right response. Anything less is a failure. The default compares with `problem.answer`."""
        return float(self.has_label(response, *problem.right_answers))

    def draw(self, count: int, rng: random.Random) -> list[Problem]:
        """Return `count` new problems, with their answers if you know them. Take all randomness from `rng`."""
        return []

    def checks(self, problem: Problem) -> bool:
        """Return whether `score` decides this problem. The others are labelled as in a run without a checker."""
        return type(self).score is not Task.score

    def extract_answer(self, response: str) -> str | None:
        """Return the response's final answer, or None if it has none."""
        pattern = self.task_settings.answer_pattern
        return marked_answer(response, [answer_pattern(pattern)]) if pattern else extract_answer(response)

    def answers_equal(self, a: str, b: str) -> bool:
        return answers_equal(a, b)

    def choose_label(self, problem: Problem, tally: Tally) -> str | None:
        """Return the label of a problem that came without one, or None to drop the problem."""
        return tally.label

    def fault_of(self, problem: Problem) -> str | None:
        """Return the reason to drop a problem without a vote, or None."""
        return None

    def check_before_run(self, problems: Sequence[Problem]) -> None:
        """Raise `InputError` if a run on these problems of the user's, which may be none, would be in vain."""

    def tidy_question(self, question: str) -> str:
        """Return what is kept of a question that the challenger wrote."""
        return question

    def challenger_prompt(
        self,
        prompts: ChallengerPrompts,
        rng: random.Random,
        target: Sequence[str],
        examples: Iterable[str],
        passage: str | None,
    ) -> Prompt:
        """Ask for a question. `target` is a skill with its causes, or is empty."""
        return prompts.build(self.task_settings.subject, rng, *target, more_examples=examples)  # type: ignore[misc]

    def solver_prompt(self, problem: Problem) -> Prompt:
        prompts, shown = self.task_settings.prompts, self.task_settings.passages.examples
        if problem.passage and shown:
            questions = (self.question_text(Problem(each.question, passage=each.passage)) for each in shown)
            examples = [SolutionExample(question=q, response=e.response) for q, e in zip(questions, shown, strict=True)]
            prompts = prompts.model_copy(update={"examples": examples})
        return replace(prompts.build(self.task_settings.subject, self.question_text(problem)), tools=self.toolbox)

    # The rest follows from the methods above.

    @cached_property
    def toolbox(self) -> Toolbox | None:
        settings = self.task_settings
        functions = [*self.tools, *settings.tools] if isinstance(self.tools, Iterable) else [self.tools]
        return Toolbox(functions, settings.tool_use, settings.remake_toolbox) if functions else None

    @property
    def draws(self) -> bool:
        return type(self).draw is not Task.draw

    @property
    def labels_by_majority(self) -> bool:
        return type(self).choose_label is Task.choose_label

    def is_right(self, problem: Problem, response: str) -> bool:
        if self.checks(problem):
            return self.score(problem, response) >= 1
        return self.has_label(response, *problem.right_answers)

    def has_label(self, response: str, *labels: str | None) -> bool:
        return is_among(self.extract_answer(response), labels, self.answers_equal)

    def as_trained(self, problem: Problem) -> Problem:
        """Return the problem as the solver sees it in training."""
        return problem if self.task_settings.passages.shown_in_training else replace(problem, passage=None)

    def training_prompt(self, problem: Problem) -> Prompt:
        return self.with_tools_of_training(self.solver_prompt(self.as_trained(problem)))

    def with_tools_of_training(self, prompt: Prompt) -> Prompt:
        """Where only the vote has tools, the format examples lose their calls too."""
        if self.task_settings.tool_use.in_training:
            return prompt
        messages = [
            Message(role="assistant", content=last_turn(each["content"])) if each["role"] == "assistant" else each
            for each in prompt.messages
        ]
        return replace(prompt, messages=messages, tools=None)

    def votes_with_help(self, problem: Problem) -> bool:
        """Return whether the vote has a passage or tools that training lacks, so that its label knows more."""
        return self.hides_passage(problem) or not self.task_settings.tool_use.in_training

    def hides_passage(self, problem: Problem) -> bool:
        return bool(problem.passage) and not self.task_settings.passages.shown_in_training

    def question_text(self, problem: Problem) -> str:
        """Return the question, with its passage if it has one."""
        if not problem.passage:
            return problem.question
        template, subject = self.task_settings.passages.solver_template, self.task_settings.subject
        return fill(template, subject=subject, question=problem.question, passage=problem.passage)


def combined(kinds: Sequence[type[Task]], settings: TaskSettings, **methods: Any) -> type[Task]:
    """Return a class that inherits from all these, of which an earlier one wins, and that holds the settings."""
    return type("Task", (*(kind for kind in kinds if kind is not Task), Task), {"task_settings": settings, **methods})


def tally(responses: Sequence[str]) -> Tally:
    """Count the boxed answers of `responses`. Equal answers are one; a response without one only counts in N."""
    if isinstance(responses, str):
        raise TypeError("tally takes a list of responses, not one string")
    return count_votes([extract_answer(response) for response in responses], answers_equal)
