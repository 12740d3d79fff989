"""Tells when a vote cannot end in a kept question, whatever its remaining responses say.

Equality is not transitive: 1/3 equals 0.333 and 0.3333, which differ. A later response can therefore split or join
the groups that were counted so far, and only the groups that it cannot change are relied on.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from diagevo.method.filtering import Filter
from diagevo.method.voting import Tally, count_votes

Equal = Callable[[str, str], bool]


def is_hopeless(rule: Filter, answers: Sequence[str | None], votes: int, equal: Equal) -> bool:
    """`answers` are those of the first responses, out of `votes` in all."""
    if rule.rejection(count_votes(answers, equal)) is None:
        return False
    remaining = votes - len(answers)
    spellings = Counter(answer for answer in answers if answer is not None)
    fixed = _fixed_groups(spellings, remaining, equal)
    first, second = [*fixed, 0, 0][:2]
    # At best, the remaining responses join the largest fixed group, or all other answers become one that overtakes it.
    best_cases = [(first + more, second) for more in range(remaining + 1)]
    best_cases += [(size, first) for size in range(first + 1, spellings.total() - sum(fixed) + remaining + 1)]
    return all(rule.rejection(Tally((("", top), ("", runner_up)), votes)) for top, runner_up in best_cases if top)


def _fixed_groups(spellings: Counter[str], remaining: int, equal: Equal) -> list[int]:
    """The sizes, largest first, of the groups that can only grow.

    Such a group's spellings all equal each other and no other. One of them is also too frequent for a new spelling to
    overtake, so that `count_votes` forms the group before a new spelling can claim any of it.
    """
    groups = {
        frozenset(other for other in spellings if other == spelling or equal(spelling, other))
        for spelling, count in spellings.items()
        if count > remaining
    }
    closed = [
        group
        for group in groups
        if all(equal(a, b) == equal(b, a) == (b in group) for a in group for b in spellings if a != b)
    ]
    return sorted((sum(spellings[spelling] for spelling in group) for group in closed), reverse=True)
