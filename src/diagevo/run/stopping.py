"""When to stop, and which round is best: by a validation file, or else by the warnings of the report."""

from collections.abc import Mapping, Sequence

from diagevo.base.console import say
from diagevo.base.errors import InputError
from diagevo.base.files import write_json
from diagevo.evaluation.scores import read_scores
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.schema import Recipe
from diagevo.report.facts import read_facts
from diagevo.report.health import DECAY, symptoms
from diagevo.run.evaluating import Evaluator
from diagevo.store.best_round import BEST, BestRound
from diagevo.store.run_directory import RunDirectory

_TASK = "validation"


def best_by_validation(accuracies: Mapping[int, float]) -> tuple[int, int]:
    """The best round, the earliest of equals, and how many scored rounds came after it."""
    best = max(sorted(accuracies), key=accuracies.__getitem__)
    return best, sum(number > best for number in accuracies)


def best_by_signals(decay: Mapping[int, Sequence[str]]) -> tuple[int, int]:
    """The last round without a sign of decay that the first lacked, and how many came after it.

    What the first round already shows is a matter of the recipe, and no reason to think that later rounds do harm.
    """
    from_the_start = set(decay[min(decay)])
    best = max(number for number, signs in decay.items() if from_the_start.issuperset(signs))
    return best, sum(number > best for number in decay)


class StopRule:
    def __init__(self, recipe: Recipe, run: RunDirectory) -> None:
        assert recipe.stopping
        self._settings, self._run = recipe.stopping, run
        self._best: int | None = None
        self._accuracies: dict[int, float] = {}
        self._judged: set[int] = set()
        self._evaluator = None
        if self._settings.validation:
            # Never the benchmarks: a round that is chosen on them would flatter its own scores.
            only = {"tasks": [], "data": [f"{_TASK}={self._settings.validation}"], "judge": None}
            evaluation = recipe.evaluation.model_copy(update=only)
            try:
                resolve(evaluation)[0].describe()
            except InputError as error:
                raise InputError(f"stopping.validation: {error}") from None
            self._evaluator = Evaluator(recipe.model_copy(update={"evaluation": evaluation}), run)

    def can_spare(self, number: int) -> bool:
        return number in self._judged and number != self._best

    def says_stop(self, number: int) -> bool:
        """After that round. One that could not be scored counts neither way."""
        by = "validation" if self._evaluator else "signals"
        if (found := self._by_validation(number) if self._evaluator else self._by_signals(number)) is None:
            return False
        self._best, rounds_since, reason = found
        stops = self._settings.patience is not None and rounds_since >= self._settings.patience
        best = BestRound(round=self._best, by=by, reason=reason, judged_up_to=number, has_stopped=stops)  # type: ignore[arg-type]
        write_json(self._run.root / BEST, best.model_dump())
        say(f"Best so far: {best}.")
        if stops:
            say(f"Stopping after round {number}, {rounds_since} past the best. Raise stopping.patience to go on.")
        return stops

    def _by_validation(self, number: int) -> tuple[int, int, str] | None:
        assert self._evaluator
        for each in (0, number):
            if each not in self._accuracies:
                self._evaluator.score(each)
                folder = self._run.evaluations / self._run.scores_name(each)
                scores = read_scores(folder) if self._evaluator.has_scored(each) else None
                if scores and _TASK in scores.tasks:
                    self._accuracies[each] = scores.tasks[_TASK].accuracy.value
                    self._judged.add(each)
        if number not in self._accuracies:
            return None
        best, since = best_by_validation(self._accuracies)
        return best, since, f"with {self._accuracies[best]:.1%} on the validation file"

    def _by_signals(self, number: int) -> tuple[int, int, str]:
        facts = read_facts(self._run.root)
        decay: dict[int, list[str]] = {each.number: [] for each in facts.rounds if each.number <= number}
        for symptom in symptoms(facts):
            if symptom.round in decay and symptom.title in DECAY:
                decay[symptom.round].append(symptom.title)
        self._judged.update(decay)
        return *best_by_signals(decay), "the last without a new sign of decay"
