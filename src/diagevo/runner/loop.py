"""The rounds."""

from diagevo.base.console import say
from diagevo.runner.callbacks import Reporter, RoundEnd, started
from diagevo.runner.evaluating import Evaluator
from diagevo.runner.pruning import Pruner
from diagevo.runner.publishing import Publisher
from diagevo.runner.result import ResultKeeper, describe_result
from diagevo.runner.runner import Runner
from diagevo.runner.stopping import StopRule
from diagevo.store.round_summary import round_summary
from diagevo.store.run_directory import REPORT

# What happens after each round, in this order. Only the stop rule bears on later rounds.
CALLBACKS = (Evaluator, StopRule, Reporter, Publisher, Pruner, ResultKeeper)


def run_rounds(runner: Runner) -> None:
    """Run every stage of every round. The runner skips the stages that are complete, which is how a run resumes."""
    rounds = runner.schedule.trained_rounds(runner.recipe.rounds)
    with started(CALLBACKS, runner) as callbacks:
        for number in rounds:
            for stage in runner.schedule.stages(number):  # train_challenger, generate, vote, train_solver, diagnose
                runner.run(number, stage)
            say(round_summary(runner.write_metrics(number), rounds[-1]))

            end = RoundEnd(number, is_last=number == rounds[-1], is_new=number == runner.last_round_worked_on)
            for callback in callbacks:
                callback.on_round_end(end)
            if end.is_last:
                break
    runner.store_recipe()  # `diagevo publish` reads it, and settings may change when no stage is left to run
    say(f"Finished. The run is in {runner.directory.root}, and its report in {runner.directory.root / REPORT}.")
    say(describe_result(runner))
