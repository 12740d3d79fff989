"""Takes a round's problems from the user's file or the task. The tested memory prefers those near its causes."""

import random
from collections.abc import Sequence

from diagevo.method.candidates import Proposal
from diagevo.method.given import given_order
from diagevo.method.nearness import MOST_QUESTIONS, profile_of, questions_of
from diagevo.method.problem import Problem
from diagevo.method.questions import problem_key
from diagevo.method.records import Target
from diagevo.method.targeting import choose_given
from diagevo.stages import Context

_CHOICES = 4  # the memory looks at so many problems for each that it takes


def from_file(context: Context) -> list[Proposal]:
    """Return the user's questions, in the order that this round takes them."""
    recipe = context.recipe
    items = context.material.items("questions") if recipe.questions else []
    if not recipe.questions or not items:
        return []
    size = recipe.curriculum.candidates
    order = given_order(len(items), recipe.questions.share, size, context.round, recipe.seed)
    problems = [items[each].problem(recipe.trusts_answers) for each in order]
    return _chosen(context, problems, round(recipe.questions.share * size), context.rng("given"))


def drawn(context: Context, count: int, rng: random.Random) -> list[Proposal]:
    problems = context.task.draw(count, rng)
    if _chooses(context):  # a generator may not be made for a larger count
        more = [each for _ in range(_CHOICES - 1) for each in context.task.draw(count, rng)]
        problems = list({problem_key(context.task, each): each for each in (*problems, *more)}.values())
    return _chosen(context, problems, count, rng)[:count]


def _chooses(context: Context) -> bool:
    return context.recipe.memory.is_tested and any(cause.state == "active" for cause in context.memory.causes)


def _chosen(context: Context, problems: Sequence[Problem], count: int, rng: random.Random) -> list[Proposal]:
    """Return all the problems, beginning with the `count` that the memory chooses."""
    order: list[tuple[int, tuple[str, ...]]] = [(place, ()) for place in range(len(problems))]
    if _chooses(context):
        task, memory = context.task, context.memory
        # A supervised step replays what it has trained on, so choosing that again would only displace new problems.
        passed_over = set(context.earlier_questions() if context.recipe.solver.supervised else ())
        first = range(min(len(problems), _CHOICES * count, MOST_QUESTIONS))
        places = [place for place in first if not context.repeated_test(problems[place].question)]
        places = [place for place in places if problems[place].question not in passed_over]
        questions = [task.question_text(task.as_trained(problems[place])) for place in places]
        found = questions_of({cause.id: profile_of(cause) for cause in memory.causes}, questions, context.vectors)
        near = {name: [places[each] for each in own] for name, own in found.items()}
        order = choose_given(range(len(problems)), near, count, lambda: context.rules.target(memory, rng))
    return [Proposal("", Target(cause_ids, is_given=True), "", problems[place]) for place, cause_ids in order]
