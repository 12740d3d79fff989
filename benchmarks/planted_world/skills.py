"""The world's 24 skills, its planted weaknesses, and the parser that knows every true answer.

A question names a skill, or two if it is stitched, and five digits: `add3 a=7 b=0 c=4 d=4 e=1`. Each family reads one
of them, and each skill turns that into another digit. A response first names the way in which it works, and then
answers: `add3/b \\boxed{ 0 }`. A skill has three sound ways and one that slips.
"""

import random
import re
from dataclasses import dataclass

VARIABLES = "abcde"
SOUND_WAYS, SLIP = "abc", "slip"
# Each family has the place of the digit that it reads, and its rule.
_FAMILIES = {
    "add": (0, lambda digit, n: digit + n),
    "subtract": (1, lambda digit, n: digit - n),
    "multiply": (2, lambda digit, n: digit * (n + 1)),
    "reflect": (3, lambda digit, n: n - digit),
    "square": (4, lambda digit, n: digit * digit + n),
    "halve": (0, lambda digit, n: digit // 2 + n),
}
FAMILY_OF = {f"{family}{n}": family for family in _FAMILIES for n in (1, 2, 3, 4)}
SKILLS = list(FAMILY_OF)
SCATTERED = ("add3", "add4", "subtract2", "multiply2", "square1")  # a slip gives any wrong digit
MISCONCEPTION = "reflect3"  # a slip always gives the same wrong digit, and it wins the vote
WEAK = (*SCATTERED, MISCONCEPTION)
STRONG = tuple(skill for skill in SKILLS if skill not in WEAK)


@dataclass(frozen=True)
class Question:
    skills: tuple[str, ...]
    digits: tuple[int, ...]

    def __str__(self) -> str:
        return " ".join([*self.skills, *map("{}={}".format, VARIABLES, self.digits)])

    def operand(self, skill: str) -> int:
        return self.digits[_FAMILIES[FAMILY_OF[skill]][0]]

    def value(self, skill: str) -> int:
        return _FAMILIES[FAMILY_OF[skill]][1](self.operand(skill), int(skill[-1])) % 10

    @property
    def answer(self) -> str:
        return " ".join(str(self.value(skill)) for skill in self.skills)


def parse(text: str) -> Question | None:
    if (found := re.fullmatch(r"(\w+(?: \w+)?) a=(\d) b=(\d) c=(\d) d=(\d) e=(\d)", text)) is None:
        return None
    skills, digits = tuple(found[1].split()), tuple(map(int, found.groups()[1:]))
    return Question(skills, digits) if set(skills) <= set(SKILLS) else None


def random_question(rng: random.Random, *skills: str) -> Question:
    return Question(skills, tuple(rng.choices(range(10), k=len(VARIABLES))))


def slip_rate(skill: str, operand: int) -> float:
    """Above 0.25, slipping is the likeliest way. Greedy decoding then fails, though the vote may still be right."""
    return 0.2 + 0.05 * operand if skill in SCATTERED else 0.65 if skill == MISCONCEPTION else 0.03


def planted_response(question: Question, rng: random.Random) -> str:
    """Return a response with the weaknesses that the model is taught."""
    ways, digits = [], []
    for skill in question.skills:
        slips = rng.random() < slip_rate(skill, question.operand(skill))
        error = 0 if not slips else 5 if skill == MISCONCEPTION else rng.randrange(1, 10)
        ways.append(f"{skill}/{SLIP if slips else rng.choice(SOUND_WAYS)}")
        digits.append(str((question.value(skill) + error) % 10))
    return " ".join([*ways, "\\boxed{", *digits, "}"])
