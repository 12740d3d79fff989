"""Makes `GRPOTrainer` correct for the gap between vLLM, which sampled the tokens, and the trainer.

Each token's loss is weighted by min(p_trainer / p_vllm, cap). vLLM reports log-probabilities before temperature and
top-p, so the trainer's are taken in the same way, and identical weights give weights of 1. TRL corrects only for an
engine of its own, masks whole sequences, and compares log-probabilities at two different temperatures.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import PeftModel
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer import add_fused_lm_head

from diagevo.training.packed_trainer import PackedGRPOTrainer

_SAMPLED, _OLD = "sampling_per_token_logps", "old_per_token_logps"


class CorrectedGRPOTrainer(PackedGRPOTrainer):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        if not self.args.vllm_importance_sampling_correction:  # every weight is held at 1, and the gap is recorded
            self.vllm_importance_sampling_correction = True
            self.vllm_importance_sampling_clip_min = self.vllm_importance_sampling_clip_max = 1.0

    # TRL has no public hook for this method or the next, and corrects only for an engine that it runs itself.
    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        batch = super()._generate_and_score_completions(inputs)
        if _SAMPLED in batch and self.temperature != 1:
            # TRL sets vLLM's figures against the trainer's at the temperature. Moving them by what the temperature
            # does to the trainer's leaves the ratio of the two at temperature 1.
            if _OLD not in batch:
                batch[_OLD] = self._log_probs(batch)
            with self._at_temperature_one():
                batch[_SAMPLED] += batch[_OLD] - self._log_probs(batch)
        return batch

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        self.use_vllm = _SAMPLED in inputs  # TRL's loss has the correction, but only for an engine of its own
        try:
            return super()._compute_loss(model, inputs)
        finally:
            self.use_vllm = False

    @torch.no_grad()
    def _log_probs(self, batch: dict[str, Any]) -> torch.Tensor:
        ids, mask = (torch.cat([batch[f"prompt_{x}"], batch[f"completion_{x}"]], dim=1) for x in ("ids", "mask"))
        with disable_gradient_checkpointing(self.model, self.args.gradient_checkpointing_kwargs):
            return self._get_per_token_logps_and_entropies(
                self.model, ids, mask, batch["completion_ids"].size(1), self.args.per_device_train_batch_size
            )[0]

    @contextmanager
    def _at_temperature_one(self) -> Iterator[None]:
        model = self.model.get_base_model() if isinstance(self.model, PeftModel) else self.model
        forward = model.forward
        add_fused_lm_head(model, temperature=1.0)
        try:
            yield
        finally:
            model.forward = forward
