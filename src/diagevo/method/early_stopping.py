"""Makes the vote cheaper, by sampling only responses that can change the curriculum or a cause's accuracy.

A vote stops once no further response can get its question kept, and the pool stops once the curriculum is full. What
counts is decided by the responses' numbers, and never by the order in which they arrive.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from diagevo.method.ballot_box import BallotBox, Streaming, open_box
from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.filtering import Filter
from diagevo.method.partial_votes import chance_to_pass, is_hopeless, p1_error
from diagevo.method.pool import Ballot, Pool
from diagevo.method.problem import Problem
from diagevo.method.protocols import Completion
from diagevo.method.records import exact
from diagevo.method.voting import count_votes

_LAST_WAVES = 6  # of responses, each of which fills the engine once
_SMALLEST_PORTION = 8  # small batches use a model badly


@dataclass
class EarlyStoppingPool(Pool):
    stop_by: Filter | None = None  # the thresholds behind `filter_rule`; without them, every vote is finished
    streaming: Streaming | None = None
    # These two depart from the paper.
    min_chance: float | None = None  # a vote stops when its question is less likely than this to be kept
    max_p1_error: float | None = None  # p1 is known well enough when its standard error is at most this

    def __post_init__(self) -> None:
        super().__post_init__()
        self._measured: set[Ballot] = set()  # those whose p1 is needed, whether or not they are kept

    @property
    def _streaming(self) -> Streaming:
        return self.streaming or Streaming.at_once(self.solve)

    @property
    def kept(self) -> int:
        return sum(candidate.kept for candidate in self.candidates)

    def take_over(self, proposal: Proposal, responses: Sequence[str]) -> None:
        """Begin a question's vote with responses that the same solver gave earlier."""
        ballot = self._ballot(proposal)
        if ballot and responses and not ballot.responses:
            ballot.add(map(Completion, responses), self.task)
            ballot.counted = len(responses)

    def measure(self, problems: Sequence[Problem]) -> list[Ballot]:
        """Vote on distinct problems only to learn their p1."""
        ballots = [Ballot(problem) for problem in problems]
        self._measured.update(ballots)
        with open_box(self._streaming, self.task) as box:
            self._finish(box, ballots, may_keep=False)
        return ballots

    def add_until_full(self, proposals: Sequence[Proposal], full: int, per_cause: int | None = None) -> None:
        """Add proposals in order, until `full` are kept.

        Of the rest, only targeted ones are voted on: all of them, or until each cause has `per_cause` candidates.
        """
        self._ballots_of(proposals)
        waiting = deque(proposals)
        with open_box(self._streaming, self.task) as box:
            while waiting and (missing := full - self.kept) > 0:
                self.candidates += self._verified(self._judge_until(box, waiting, missing, per_cause is None))
            self._add_surplus(box, waiting, per_cause or math.inf)

    def _vote(self, proposals: Sequence[Proposal]) -> None:
        with open_box(self._streaming, self.task) as box:
            self._finish(box, self._ballots_of(proposals), may_keep=True)

    def _ballots_of(self, proposals: Iterable[Proposal]) -> list[Ballot]:
        pairs = [(proposal, ballot) for proposal in proposals if (ballot := self._ballot(proposal))]
        self._measured.update(ballot for proposal, ballot in pairs if proposal.target.cause_ids)
        return list(dict.fromkeys(ballot for _, ballot in pairs))

    def _judge_until(
        self, box: BallotBox, waiting: deque[Proposal], missing: int, measures_all: bool
    ) -> list[Candidate]:
        """Take proposals off `waiting` and judge them, until `missing` have passed the filter."""
        ahead = deque(self._ballots_of(waiting))
        # Those at the end are voted on whatever happens, so they fill the slots that would stand empty.
        spare = [ballot for ballot in ahead if ballot in self._measured] if measures_all else []
        begun: set[Ballot] = set()  # and not judged yet
        judged: list[Candidate] = []
        passed, tried = self.kept, sum(candidate.tally is not None for candidate in self.candidates)
        while waiting and missing:
            ballot = self._ballot(waiting[0])
            if not ballot or ballot.first or (ballot in begun and self._advance(box, ballot, may_keep=True)):
                if ballot in begun and ballot:
                    begun.remove(ballot)
                    self._count(ballot, self._size(ballot, may_keep=True))
                    tried += 1
                judged.append(self._judge(waiting.popleft()))
                passed, missing = passed + judged[-1].kept, missing - judged[-1].kept
                continue
            while ahead and box.has_room and self._falls_short(len(begun), passed, tried, missing):
                if not (following := ahead.popleft()).first:
                    begun.add(following)
                    left = min(len(ahead), missing * (tried + 1) / (passed + 1) - len(begun))
                    if self._is_late(box, left) and following not in box and len(following.answers) < self.votes:
                        box.request(following, self.votes)
                    self._advance(box, following, may_keep=True)
            while spare and box.has_room:
                self._advance(box, following := spare.pop(), may_keep=following in begun)
            for back in () if box.is_empty else box.receive():
                self._advance(box, back, may_keep=back in begun)
        return judged

    def _is_late(self, box: BallotBox, ballots_left: float) -> bool:
        """Near the end, a vote in steps would leave the engine waiting, to save only its last few responses."""
        is_near = ballots_left * self.votes < _LAST_WAVES * box.slots
        return self._streaming.sends_ahead and self.min_chance is None and is_near

    def _falls_short(self, begun: int, passed: int, tried: int, missing: int) -> bool:
        """Return whether the ballots that are begun may leave the curriculum short, at the rate so far."""
        rate = (passed + 1) / (tried + 1)
        # A server idles while one late ballot is voted on, which costs more than a few ballots too many.
        margin = 2 * math.sqrt(begun * rate * (1 - rate)) if self._streaming.sends_ahead else 0
        return begun < _SMALLEST_PORTION or begun * rate - margin < missing

    def _add_surplus(self, box: BallotBox, proposals: Iterable[Proposal], per_cause: float) -> None:
        measured = Counter(cause for c in self.candidates if c.tally for cause in c.proposal.target.cause_ids)
        wanted: dict[str, Proposal] = {}
        for proposal in filter(self._ballot, proposals):
            if any(measured[cause] < per_cause for cause in proposal.target.cause_ids):
                measured.update(proposal.target.cause_ids)
                wanted[proposal.id] = proposal
        self._finish(box, self._ballots_of(wanted.values()), may_keep=False)
        for proposal in proposals:
            is_judged = proposal.id in wanted or not self._ballot(proposal)
            candidate = self._judge(proposal) if is_judged else Candidate(proposal, "surplus")
            self.candidates.append(replace(candidate, reason="surplus") if candidate.kept else candidate)

    def _finish(self, box: BallotBox, ballots: Sequence[Ballot], may_keep: bool) -> None:
        """Vote until each ballot is settled, and count it."""
        ahead, unsettled = deque(ballots), set(ballots)

        def advance(ballot: Ballot) -> None:
            if ballot in unsettled and self._advance(box, ballot, may_keep):
                unsettled.remove(ballot)
                self._count(ballot, self._size(ballot, may_keep))

        while unsettled:
            while ahead and box.has_room:
                advance(ahead.popleft())
            for back in () if box.is_empty else box.receive():
                advance(back)

    def _advance(self, box: BallotBox, ballot: Ballot, may_keep: bool) -> bool:
        """Request the ballot's next responses. Return True if it needs no more."""
        if ballot in box:
            return False
        is_idle = not may_keep and ballot not in self._measured  # it was begun, and the curriculum is full without it
        if is_idle or ballot.too_long or (size := self._size(ballot, may_keep)) <= len(ballot.answers):
            return True
        box.request(ballot, size)
        return False

    def _size(self, ballot: Ballot, may_keep: bool) -> int:
        """Return the number of responses at which the vote is settled, or at which it is looked at next."""
        is_measured, rule = ballot in self._measured, self.stop_by
        # A vote that stopped because of what it showed would bias p1, unless that is corrected for.
        if (is_measured and self.max_p1_error is None) or (may_keep and rule is None):
            return self.votes
        pauses = _pauses(None if self.min_chance or is_measured else rule, self.votes)
        for size in sorted({max(pause, ballot.counted) for pause in pauses} | {ballot.counted} - {0}):
            if size > len(ballot.answers) or size >= self.votes:
                return size
            answers = ballot.answers[:size]
            begun = count_votes(answers, self.task.answers_equal)
            if is_measured and p1_error(begun, self.votes) > (self.max_p1_error or 0):
                continue
            if not may_keep or rule is None or is_hopeless(rule, answers, self.votes, self.task.answers_equal):
                return size
            if self.min_chance and rule.rejection(begun) and chance_to_pass(begun, self.votes, rule) < self.min_chance:
                return size
        return self.votes


def _pauses(rule: Filter | None, votes: int) -> list[int]:
    """Return the numbers of responses after which a vote is looked at. With a `rule`, only a certain outcome counts."""
    if rule is None:
        return [*range(max(2, votes // 3), votes, max(2, votes // 6)), votes]
    shows_too_easy = math.floor(exact(rule.p_high) * votes) + 1
    shows_too_hard = votes - math.ceil(exact(rule.p_low) * votes) + 1
    earliest = min(votes, shows_too_easy, shows_too_hard)
    return [earliest, (earliest + votes + 1) // 2, votes]
