"""Makes `GRPOTrainer` compute neither padding, nor a prompt once for each completion, nor rows that teach nothing.

The loss is TRL's own, and the log-probabilities and gradients are the same. TRL has no public hook for any of it.
"""

import math
from typing import Any

import torch
from torch.nn.functional import pad
from trl import GRPOTrainer

from diagevo.training import passes

Batch = dict[str, Any]
_BY_TOKEN = ("dapo", "cispo", "vespo")  # the losses that are divided by the tokens of a whole step


class PackedGRPOTrainer(GRPOTrainer):
    _buffered_inputs: list[Batch]

    @property
    def _loss_depends_on_passes(self) -> bool:
        """Some of TRL's options normalise or rank within a pass, so its own passes must stay."""
        has_bonus = self.args.entropy_coef or self.args.use_adaptive_entropy or self.aux_loss_enabled
        return bool(has_bonus) or self.top_entropy_quantile < 1 or self.loss_type == "bnpo"

    def _prepare_inputs(self, generation_batch: Any) -> Batch:
        earlier, inputs = self._buffered_inputs, super()._prepare_inputs(generation_batch)
        if (fresh := self._buffered_inputs) is earlier or self._loss_depends_on_passes:
            return inputs
        size = self.args.gradient_accumulation_steps  # rows stay in their optimizer step
        steps = [self._regrouped(fresh[start : start + size]) for start in range(0, len(fresh), size)]
        self._buffered_inputs = [batch for step in steps for batch in step]
        return self._buffered_inputs[self._step % self.args.steps_per_generation]

    def _regrouped(self, batches: list[Batch]) -> list[Batch]:
        """Deal the rows of one optimizer step into as many passes again. All ranks must make equally many."""
        rows = {name: _joined([batch[name] for batch in batches]) for name, first in batches[0].items() if first.dim()}
        ids, mask = (torch.cat([rows[f"prompt_{x}"], rows[f"completion_{x}"]], dim=1) for x in ("ids", "mask"))
        # Without a KL term, a row without an advantage has no gradient. The shortest stay if a pass would be empty.
        idle = [] if self.beta else (rows["advantages"] == 0).nonzero().flatten().tolist()
        skipped = sorted(idle, key=(-mask.sum(1)).tolist().__getitem__)[: len(ids) - len(batches)]
        live = torch.tensor(sorted(set(range(len(ids))) - set(skipped)), device=ids.device)
        groups = passes.grouped(ids[live], mask[live], len(batches), passes.can_be_trees(self))
        return [batches[0] | {name: values[live[group]] for name, values in rows.items()} for group in groups]

    def _compute_loss(self, model: Any, inputs: Batch) -> torch.Tensor:
        """Passes differ in size, so a loss that is a mean over its rows is weighted by their number."""
        loss, rows = super()._compute_loss(model, inputs), len(inputs["completion_ids"])
        return loss if self.loss_type in _BY_TOKEN else loss * rows / self.args.per_device_train_batch_size

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **options: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        if options.get("compute_aux_loss") or self.args.mask_truncated_completions:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, batch_size, **options
            )
        count = math.ceil(len(input_ids) / (batch_size or len(input_ids)))
        log_probs = torch.zeros(len(input_ids), logits_to_keep, device=input_ids.device)
        entropies = torch.zeros_like(log_probs) if options.get("compute_entropy") else None
        for rows in passes.grouped(input_ids, attention_mask, count, passes.can_be_trees(self)):
            given = input_ids[rows], attention_mask[rows], logits_to_keep
            laid_out = (passes.can_be_trees(self) and passes.as_tree(*given)) or passes.side_by_side(*given)
            with self.accelerator.autocast():
                output = model(**laid_out.inputs, fused_lm_head=True)
            log_probs[rows] = output.log_probs.flatten()[laid_out.slots].float() * (laid_out.slots >= 0)
            if entropies is not None:
                entropies[rows] = output.entropy.flatten()[laid_out.slots].float() * (laid_out.slots >= 0)
        return log_probs, entropies, None


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    """TRL cuts the completions of each pass to their own width."""
    width = max(part.size(-1) for part in parts)
    return torch.cat([pad(part, (0, width - part.size(-1))) if part.dim() > 1 else part for part in parts])
