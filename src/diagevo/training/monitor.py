"""Follows a trainer's updates: keeps their metrics, stops before a ruined model is saved, and takes checkpoints."""

import math
import time
import warnings
from statistics import fmean
from typing import Any

from transformers import TrainerCallback, set_seed

from diagevo.base.console import Bar, is_first_process, warn
from diagevo.base.errors import DiagevoError, SettingsError
from diagevo.models.processes import distributed
from diagevo.recipe.schema import Runtime
from diagevo.training.checkpoint import OptimizerState, TrainingCheckpoint
from diagevo.training.job import Training

_KEPT_METRICS = {
    "loss": "loss",
    "grad_norm": "grad_norm",
    "reward": "reward",
    "reward_std": "reward_std",
    "frac_reward_zero_std": "no_spread_ratio",
    "kl": "kl",
    "entropy": "entropy",
    "clip_ratio/region_mean": "clipped_token_ratio",
    "sampling/sampling_logp_difference/mean": "log_prob_gap",
    "sampling/importance_sampling_ratio/mean": "importance_weight",
    "completions/mean_length": "mean_completion_tokens",
    "truncated_ratio": "truncated_ratio",
    "malformed_ratio": "malformed_ratio",
    "ill_posed_ratio": "ill_posed_ratio",
}


class Monitor(TrainerCallback):
    """The trainer holds only the prompts of the updates that `checkpoint` lacks."""

    def __init__(
        self, trainer: Any, job: Training, checkpoint: TrainingCheckpoint | None, runtime: Runtime, bar: Bar
    ) -> None:
        self.updates = list(checkpoint.updates) if checkpoint else []
        self._trainer, self._job, self._checkpoint, self._bar = trainer, job, checkpoint, bar
        self._every, self._seconds = runtime.updates_per_checkpoint, 60 * runtime.minutes_per_checkpoint
        self._saved_at = time.monotonic()
        self._steps: list[dict[str, float]] = []  # of the update that is under way

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._state = OptimizerState(self._trainer)
        if self._checkpoint and not self._state.can_restore:
            if self.updates:
                raise DiagevoError(f"{self._job.label} was begun with another DeepSpeed configuration. Resume with it.")
            if self._every and is_first_process():
                warn(f"{self._job.label} takes no checkpoints: with DeepSpeed, they need ZeRO-3 without offloading.")
            self._checkpoint = None
        if self._checkpoint:
            self._checkpoint.restore(self._state)
        steps = len(self.updates) * self._job.role.optimizer_steps_per_update
        state.global_step = self._trainer._globalstep_last_logged = steps
        with warnings.catch_warnings(action="ignore"):  # PyTorch expects an optimizer step before each of these
            for _step in range(steps):
                self._trainer.lr_scheduler.step()
        self._bar.update(len(self.updates))

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        set_seed(self._job.seed + state.global_step)  # TRL shuffles each batch, and the order decides the rounding

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" not in logs:  # the closing summary
            return
        metrics = {ours: float(logs[theirs]) for theirs, ours in _KEPT_METRICS.items() if logs.get(theirs) is not None}
        metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self._require("the loss or its gradient is", "loss" in metrics and "grad_norm" in metrics)
        self._steps.append(metrics)
        if len(self._steps) == self._job.role.optimizer_steps_per_update:
            self._finish_update()

    def _finish_update(self) -> None:
        # No later loss would show what the last update did to the weights.
        self._require("the weights are huge or", self._state.is_sound())
        steps, self._steps = self._steps, []
        # Only the first step has the rollout's figures, such as its reward.
        metrics = {name: fmean(step[name] for step in steps if name in step) for name in steps[0]}
        self.updates.append(metrics)
        done = len(self.updates)
        if self._checkpoint and done < self._job.updates and self._is_due(done):
            self._checkpoint.save(self._state, self.updates)
            self._saved_at = time.monotonic()
        shown = "reward" if "reward" in metrics else "loss"
        self._bar.update(1, **{shown: f"{metrics[shown]:.2f}"})

    def _is_due(self, done: int) -> bool:
        if self._every == "by_time":  # all ranks go by the clock of the first
            return distributed.gather(time.monotonic() - self._saved_at >= self._seconds)[0]
        return self._every is not None and done % self._every == 0

    def _require(self, subject: str, is_finite: bool) -> None:
        if not all(distributed.gather(is_finite)):
            raise SettingsError(
                f"{self._job.label}: {subject} not finite at update {len(self.updates) + 1}, so the model was not "
                "saved. Set runtime.precision to fp32, or lower the learning_rate. If an earlier round used that rate, "
                "go on from it in a new --output-dir, with --set start.run=THIS_RUN."
            )
