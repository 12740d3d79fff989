"""Chooses the responses that the supervised step imitates."""

from collections.abc import Iterable, Iterator

from diagevo.method.problem import Problem
from diagevo.method.prompts import fill
from diagevo.method.protocols import Prompt
from diagevo.method.transcripts import ERROR, last_turn, steps_of
from diagevo.stages import Context
from diagevo.store.run_directory import CURRICULUM, SOLVER
from diagevo.store.tables import labelled_problem_in, read_table
from diagevo.tasks.programs.python_tool import CallError


def best_response(context: Context, problem: Problem, votes: Iterable[str] = ()) -> str | None:
    """Return the best right response that the solver could give to a labelled problem in training, if there is one."""
    solver, prompt_format = context.recipe.solver, context.prompt_format
    prompt, stops = context.task.training_prompt(problem), (*solver.stop, *prompt_format.turn_stops)
    for text in _responses_at_hand(context, problem, votes):
        response = prompt_format.as_reply(prompt, text if prompt.tools else last_turn(text))
        if any(step.result.startswith(ERROR) for step in steps_of(response)):
            continue
        try:
            turns = prompt_format.turns(prompt, response)
        except CallError:  # a solution in the user's file calls something else
            continue
        is_stopped = any(turn.partition(stop)[2] for turn in turns[::2] for stop in stops)
        is_too_long = len(prompt_format.reply_tokens(prompt, response, solver.stop)[0]) > solver.max_completion_tokens
        if not is_stopped and not is_too_long and context.task.is_right(problem, response):
            return response
    return None


def _responses_at_hand(context: Context, problem: Problem, votes: Iterable[str]) -> Iterator[str]:
    supervised, label = context.recipe.solver.supervised, problem.answer
    assert supervised
    labels = []
    if label and supervised.answer_template:
        labels = [fill(supervised.answer_template, subject=context.recipe.subject, answer=label)]
    elif label:
        labels = [f"\\boxed{{{label}}}", label] if context.recipe.answers.pattern is None else [label]
    if problem.solution:
        yield problem.solution
        yield from (f"{problem.solution}\n{text}" for text in labels)  # it may not end in the answer format
    yield from votes
    yield from labels


def demonstrations(context: Context, problems: Iterable[Problem]) -> list[tuple[Prompt, str]]:
    """Return a prompt and its response for each of the round's problems that has one."""
    found = ((problem, best_response(context, problem)) for problem in problems)
    return [(context.task.training_prompt(each), text) for each, text in found if text]


def replayed(context: Context, count: int, current: set[str]) -> list[Problem]:
    """Draw problems that the solver learned in earlier rounds, other than the `current` questions."""
    earlier: dict[str, Problem] = {}
    for number in context.run.solver_rounds(context.run.round_before(context.round, SOLVER)):
        path = context.run.path(number, CURRICULUM)
        for row in read_table(path).to_pylist() if path.exists() else ():  # a run that is continued brings none
            earlier[row["question"]] = labelled_problem_in(row, context.material.passages)
    usable = [earlier[text] for text in earlier if text not in current and not context.repeated_test(text)]
    return context.rng("replay").sample(usable, min(count, len(usable)))
