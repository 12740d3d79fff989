"""Labels for story problems that are answered with an expression, such as `8 - 3`.

A small model often votes for an expression that cannot be right. Running it shows that, without knowing the answer.
"""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from diagevo.method.problem import Problem
from diagevo.method.records import exact
from diagevo.method.voting import Tally
from diagevo.tasks.programs.running import run_program
from diagevo.tasks.task import Task

_NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\w)\.\d+", re.ASCII)
_ARITHMETIC = re.compile(r"[\s(]*N[\s)]*(?:[-+*/][\s(]*N[\s)]*)+")


class Expressions(Task):
    def choose_label(self, problem: Problem, tally: Tally) -> str | None:
        return plausible_majority(problem.question, tally, self.task_settings.filter.tau)

    def check_before_run(self, problems: Sequence[Problem]) -> None:
        run_program("", "0")  # raises if the sandbox does not start


def is_plausible(expression: str, question: str) -> bool:
    """Return whether it uses each of the question's numbers once, and gives a value above zero.

    The value must also be whole, if all those numbers are.
    """
    numbers, code = _numbers(question), expression.replace("$", "")
    if "N" in code or not _ARITHMETIC.fullmatch(_NUMBER.sub("N", code)) or _numbers(code) != numbers:
        return False
    value = float(run_program("", code.replace(",", "").strip()) or 0)
    return value > 0 and (value.is_integer() or not _are_whole(numbers))


def plausible_majority(question: str, tally: Tally, tau: float) -> str | None:
    """Return the most frequent plausible answer, if it has at least `tau` times the votes of the next one.

    A division of whole numbers seldom comes out whole by chance, so its votes count double.
    """
    division = 2 if _are_whole(_numbers(question)) else 1
    votes = Counter(
        {each: count * (division if "/" in each else 1) for each, count in tally.votes if is_plausible(each, question)}
    ).most_common(2)
    is_clear = len(votes) == 1 or (len(votes) == 2 and votes[0][1] >= exact(tau) * votes[1][1])
    return votes[0][0] if is_clear else None


def _are_whole(numbers: Counter[Decimal]) -> bool:
    return all(number == number.to_integral_value() for number in numbers)


def _numbers(text: str) -> Counter[Decimal]:
    return Counter(Decimal(number.replace(",", "")) for number in _NUMBER.findall(text))
