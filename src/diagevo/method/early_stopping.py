"""Makes the vote cheaper, by sampling only responses that can change the curriculum or a cause's accuracy.

A vote stops once no further response can get its question kept, and the pool stops once the curriculum is full.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.filtering import Filter
from diagevo.method.pool import Ballot, Pool
from diagevo.method.records import exact
from diagevo.method.voting import Equal, Tally, count_votes

_SMALLEST_PORTION, _MOST_PORTIONS = 8, 32  # small batches use a model badly


@dataclass
class EarlyStoppingPool(Pool):
    stop_by: Filter | None = None  # the thresholds behind `filter_rule`; without them, every vote is finished

    def add_until_full(self, proposals: Sequence[Proposal], full: int, per_cause: int | None = None) -> None:
        """Add proposals a portion at a time, until `full` are kept.

        Of the rest, only targeted ones are voted on: all of them, or until each cause has `per_cause` candidates.
        """
        done = 0
        while done < len(proposals) and (missing := full - self.kept) > 0:
            likely_needed = math.floor(0.9 * missing * (done + 1) / (self.kept + 1))
            size = max(missing, likely_needed, _SMALLEST_PORTION, len(proposals) // _MOST_PORTIONS)
            self.add(proposals[done : done + size])
            done += size
        self._add_surplus(proposals[done:], per_cause or math.inf)

    @property
    def kept(self) -> int:
        return sum(candidate.kept for candidate in self.candidates)

    def _add_surplus(self, proposals: Sequence[Proposal], per_cause: float) -> None:
        measured = Counter(cause for c in self.candidates if c.tally for cause in c.proposal.target.cause_ids)
        wanted: dict[str, Proposal] = {}
        for proposal in filter(self._key, proposals):
            if any(measured[cause] < per_cause for cause in proposal.target.cause_ids):
                measured.update(proposal.target.cause_ids)
                wanted[proposal.id] = proposal
        self._vote(list(wanted.values()))
        for proposal in proposals:
            is_judged = proposal.id in wanted or not self._key(proposal)
            candidate = self._judge(proposal) if is_judged else Candidate(proposal, "surplus")
            self.candidates.append(replace(candidate, reason="surplus") if candidate.kept else candidate)

    def _vote(self, proposals: Sequence[Proposal]) -> None:
        if (rule := self.stop_by) is None:
            return super()._vote(proposals)
        ballots = [ballot for ballot in map(self._ballot, proposals) if ballot]
        # A targeted question gets all N. A vote that stopped because of what it showed would bias its cause's accuracy.
        targeted = {self._ballot(proposal) for proposal in proposals if proposal.target.cause_ids}
        for pause in _pauses(rule, self.votes):
            sizes = {
                ballot: self.votes if ballot in targeted else pause
                for ballot in ballots
                if ballot in targeted or not self._is_settled(ballot, rule)
            }
            self._sample(sizes)

    def _is_settled(self, ballot: Ballot, rule: Filter) -> bool:
        if len(ballot.answers) == self.votes:
            return True
        return bool(ballot.answers) and is_hopeless(rule, ballot.answers, self.votes, self.grader.equal)


def _pauses(rule: Filter, votes: int) -> list[int]:
    """Return the numbers of responses after which a vote is looked at."""
    shows_too_easy = math.floor(exact(rule.p_high) * votes) + 1
    shows_too_hard = votes - math.ceil(exact(rule.p_low) * votes) + 1
    earliest = min(votes, shows_too_easy, shows_too_hard)
    return sorted({earliest, (earliest + votes + 1) // 2, votes})


def is_hopeless(rule: Filter, answers: Sequence[str | None], votes: int, equal: Equal) -> bool:
    """Return whether a vote that began with `answers` is dropped, however the rest of its `votes` come out.

    Equality is not transitive: 1/3 equals 0.333 and 0.3333, which differ. A later response can therefore split or join
    the groups that were counted so far, and only the groups that it cannot change are relied on.
    """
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
    """Return the sizes of the groups that can only grow, largest first.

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
