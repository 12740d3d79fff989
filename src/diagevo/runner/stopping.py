"""Scores each round on the validation questions: which round is best, which is not built on, and when to stop."""

from diagevo.base.console import say
from diagevo.base.files import write_json
from diagevo.evaluation.benchmarks import Protocol
from diagevo.evaluation.comparison import Difference, change
from diagevo.evaluation.display import points
from diagevo.evaluation.scores import read_scores
from diagevo.evaluation.tasks import EvaluationTask, HeldOutTask
from diagevo.method.glossary import voter_of
from diagevo.recipe.evaluation import VALIDATION
from diagevo.runner.callbacks import Callback, RoundEnd
from diagevo.runner.evaluating import Evaluator
from diagevo.runner.runner import Runner
from diagevo.store.material import Material
from diagevo.store.records import BEST, BestRound, best_of, held_out_by_model
from diagevo.store.run_directory import SET_ASIDE
from diagevo.store.tables import read_proposals
from diagevo.store.user_files.questions import Question


class _HeldOutEvaluator(Evaluator):
    def _wanted_tasks(self) -> list[EvaluationTask]:
        assert self._run.held_out
        proposals = read_proposals(self._run.held_out, Material(self._run.sources).passages)
        questions = [Question.of(each.problem) for each in proposals if each.problem]
        protocol = Protocol().with_changes(self._recipe.evaluation)
        return [HeldOutTask(VALIDATION, None, self._run.held_out, protocol, given=questions)]


class StopRule(Callback):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        recipe, run = self._recipe, self._run
        self._evaluator = (_HeldOutEvaluator if recipe.holds_out else Evaluator)(runner, recipe.validation)
        self._accuracies: dict[int, float] = {}
        self._best: BestRound | None = None
        rounds = runner.rounds_with_solver
        if not self._has_questions or not rounds:
            (run.root / BEST).unlink(missing_ok=True)
        if not self._has_questions and rounds and self._decides_next_start(rounds[-1]):
            run.path(rounds[-1], SET_ASIDE).unlink(missing_ok=True)

    @property
    def _has_questions(self) -> bool:
        """Held-out problems are there only after the first vote, and only if that found enough."""
        return bool(self._run.held_out if self._recipe.holds_out else self._recipe.validation)

    def on_start(self) -> None:
        if not self._has_questions:
            return
        self._runner.check()  # a misspelt model must not wait for an evaluation
        if rounds := self._runner.rounds_with_solver:  # the next round must know whether to build on the last
            self._judge(rounds[-1])

    def on_round_end(self, end: RoundEnd) -> None:
        """All complete rounds are judged together, so that a resumed run never returns to an earlier verdict."""
        if not self._has_questions:
            return
        latest = self._runner.rounds_with_solver[-1]
        if end.is_new:
            self._judge(latest)
        best = self._best
        if best and best.has_stopped and end.number == latest and not end.is_last:
            say(f"Stopping after round {latest}, as the best is not being beaten. Raise stopping.patience to go on.")
            end.is_last = True
        end.needed_models.update(number for number in range(1, end.number + 1) if number not in self._accuracies)

    def on_end(self) -> None:
        self._evaluator.on_end()

    def _judge(self, latest: int) -> None:
        """Write down the best round. One without a score counts neither way."""
        for number in (0, *self._runner.rounds_with_solver):
            if number not in self._accuracies:
                self._score(number)
        if len(self._accuracies) < 2:
            return
        best = best_of(self._accuracies)
        trained = self._runner.schedule.trained_rounds(latest)
        since = sum(number > best and number in trained for number in self._accuracies)
        patience = self._recipe.stopping.rounds_after_best
        found = self._change(0, best)
        gain = f", or {points(found.b_minus_a)} over the untrained model" if best and found else ""
        scores = read_scores(self._run.scores_folder(best))
        if scores and (seen := scores.tasks[VALIDATION].trained_on):  # the file was named after the training
            gain += f", though it trained on {seen:,} of those questions"
        on = "the validation file"
        if self._recipe.holds_out and found:
            on = f"{found.questions:,} held-out problems"
            if by_model := held_out_by_model(self._run):
                gain += f". A model wrote {by_model:,} of their labels, which may be wrong"
        self._best = BestRound(
            round=best,
            reason=f"with {self._accuracies[best]:.1%} on {on}{gain}",
            judged_up_to=latest,
            has_stopped=patience is not None and since >= patience,
            accuracies=self._accuracies,
        )
        write_json(self._run.root / BEST, self._best.model_dump())
        say(f"Best so far: {self._best}.")
        if latest in self._accuracies and self._decides_next_start(latest):
            self._choose_next_start(latest, best)

    def _score(self, number: int) -> None:
        self._evaluator.score(number)
        # A round whose model is deleted has only its stored scores, which may be those of another file.
        is_comparable = number == 0 or 0 in self._accuracies
        if self._evaluator.has_scored(number) and is_comparable and (found := self._change(0, number)):
            self._accuracies[number] = found.b

    def _change(self, before: int, after: int) -> Difference | None:
        return change(self._run.scores_folder(before), self._run.scores_folder(after), VALIDATION)

    def _decides_next_start(self, latest: int) -> bool:
        """A round that has begun keeps the solver that it began with."""
        return latest + 1 not in self._run.rounds()

    def _choose_next_start(self, latest: int, best: int) -> None:
        loss = self._change(best, latest)
        if not loss or loss.b_minus_a.high >= 0:
            self._run.path(latest, SET_ASIDE).unlink(missing_ok=True)
            return
        write_json(self._run.path(latest, SET_ASIDE), {"best": best})
        say(
            f"Round {latest} is clearly worse than the best: {points(loss.b_minus_a)}. "
            f"Any next round starts from {voter_of(best)}, and keeps the memory."
        )
