"""Chooses the responses that the supervised step imitates."""

from collections.abc import Iterable, Iterator

from diagevo.method.problem import Problem
from diagevo.method.prompts import fill
from diagevo.method.protocols import Prompt
from diagevo.stages import Context
from diagevo.store.run_directory import CURRICULUM, SOLVER
from diagevo.store.tables import labelled_problem_in, read_table


def best_response(context: Context, problem: Problem, votes: Iterable[str] = ()) -> str | None:
    """Return the best right response that the solver could give to a labelled problem in training, if there is one."""
    solver, prompt_format = context.recipe.solver, context.prompt_format
    prompt = context.task.solver_prompt(context.task.as_trained(problem))
    for text in _responses_at_hand(context, problem, votes):
        response = prompt_format.as_reply(prompt, text)
        written = prompt_format.continuation(prompt, response)
        is_stopped = any(written.partition(stop)[2] for stop in (*solver.stop, *prompt_format.turn_stops))
        is_too_long = len(prompt_format.reply_tokens(prompt, response, solver.stop)) > solver.max_completion_tokens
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
    return [(context.task.solver_prompt(context.task.as_trained(each)), text) for each, text in found if text]


def replayed(context: Context, count: int, current: set[str]) -> list[Problem]:
    """Draw problems that the solver learned in earlier rounds, other than the `current` questions."""
    earlier: dict[str, Problem] = {}
    for number in context.run.solver_rounds(context.run.round_before(context.round, SOLVER)):
        path = context.run.path(number, CURRICULUM)
        for row in read_table(path).to_pylist() if path.exists() else ():  # a run that is continued brings none
            earlier[row["question"]] = labelled_problem_in(row, context.material.passages)
    usable = [earlier[text] for text in earlier if text not in current and not context.repeated_test(text)]
    return context.rng("replay").sample(usable, min(count, len(usable)))
