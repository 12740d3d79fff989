"""When to stop, and which round is best: by a validation file, or else by the warnings of the report."""

from collections.abc import Mapping, Sequence

from diagevo.base.console import say
from diagevo.base.errors import InputError
from diagevo.base.files import write_json
from diagevo.evaluation.scores import read_scores
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.schema import Recipe, Stopping
from diagevo.report.facts import read_facts
from diagevo.report.health import DECAY, symptoms
from diagevo.run.callbacks import Callback, RoundEnd
from diagevo.run.evaluating import Evaluator
from diagevo.store.records import BEST, BestRound
from diagevo.store.run_directory import RunDirectory

_TASK = "validation"


def best_by_validation(accuracies: Mapping[int, float]) -> tuple[int, int]:
    """Return the best round, the earliest among equals, and how many scored rounds came after it."""
    best = max(sorted(accuracies), key=accuracies.__getitem__)
    return best, sum(number > best for number in accuracies)


def best_by_signals(decay: Mapping[int, Sequence[str]]) -> tuple[int, int]:
    """Return the last round without a sign of decay that the first lacked, and how many came after it.

    What the first round already shows is a matter of the recipe, and no reason to think that later rounds do harm.
    """
    from_the_start = set(decay[min(decay)])
    best = max(number for number, signs in decay.items() if from_the_start.issuperset(signs))
    return best, sum(number > best for number in decay)


class StopRule(Callback):
    def __init__(self, recipe: Recipe, run: RunDirectory) -> None:
        super().__init__(recipe, run)
        (run.root / BEST).unlink(missing_ok=True)  # it is decided anew, by this recipe
        self.is_on, self._settings = recipe.stopping is not None, recipe.stopping or Stopping()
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

    def on_round_end(self, end: RoundEnd) -> None:
        end.is_last |= self.says_stop(end.number)
        end.needed_models.update(n for n in range(end.number + 1) if n not in self._judged or n == self._best)

    def says_stop(self, number: int) -> bool:
        """Judge a complete round, and return whether it is the last. A round without a score counts neither way."""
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
