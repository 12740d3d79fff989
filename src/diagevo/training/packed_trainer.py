"""Makes `GRPOTrainer` compute neither padding, nor a prompt once for each completion, nor rows that teach nothing.

The loss is TRL's own, and the log-probabilities and gradients are the same. TRL has no public hook for either method.
"""

from typing import Any

import torch
from torch.nn.functional import pad
from trl import GRPOTrainer

from diagevo.models.local.kv_cache import attends_by_mask_alone
from diagevo.training import passes

Batch = dict[str, Any]


class PackedGRPOTrainer(GRPOTrainer):
    _buffered_inputs: list[Batch]

    @property
    def _uses_trees(self) -> bool:
        return self.accelerator.device.type == "cpu" and attends_by_mask_alone(self.model)

    def _prepare_inputs(self, generation_batch: Any) -> Batch:
        earlier, inputs = self._buffered_inputs, super()._prepare_inputs(generation_batch)
        if (fresh := self._buffered_inputs) is earlier:
            return inputs
        size = self.args.gradient_accumulation_steps  # rows stay in their optimizer step
        steps = [self._regrouped(fresh[start : start + size]) for start in range(0, len(fresh), size)]
        self._buffered_inputs = [batch for step in steps for batch in step]
        return self._buffered_inputs[self._step % self.args.steps_per_generation]

    def _regrouped(self, batches: list[Batch]) -> list[Batch]:
        """Deal the rows of one optimizer step into as many passes again. All ranks must make equally many."""
        rows = {name: _joined([batch[name] for batch in batches]) for name, first in batches[0].items() if first.dim()}
        ids, mask = (torch.cat([rows[f"prompt_{x}"], rows[f"completion_{x}"]], dim=1) for x in ("ids", "mask"))
        ordered, idle = passes.order(ids, mask, self._uses_trees), self._idle_rows(rows, mask, len(batches))
        live, per_pass = [row for row in ordered if row not in idle], len(ordered) // len(batches)
        for name in rows.keys() - {"prompt_ids", "prompt_mask", "completion_ids"}:
            rows[name][sorted(idle)] = 0  # without a completion, a row is left out. It still counts in the loss's mean.
        regrouped = []
        for number in range(len(batches)):
            chosen = live[len(live) * number // len(batches) : len(live) * (number + 1) // len(batches)]
            chosen += [idle.pop() for _ in range(per_pass - len(chosen))]
            regrouped.append(batches[0] | {name: values[chosen] for name, values in rows.items()})
        return regrouped

    def _idle_rows(self, rows: Batch, mask: torch.Tensor, count: int) -> set[int]:
        """Return the rows without a gradient. The shortest are spared if one of the `count` passes would be empty."""
        if self.beta or self.args.entropy_coef or self.args.use_adaptive_entropy or self.top_entropy_quantile < 1:
            return set()
        lengths = mask.sum(1).tolist()
        idle = sorted((rows["advantages"] == 0).nonzero().flatten().tolist(), key=lambda row: -lengths[row])
        return set() if self.aux_loss_enabled else set(idle[: len(lengths) - count])

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **options: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        has_completion = attention_mask[:, -logits_to_keep:].any(1).tolist()
        if options.get("compute_aux_loss") or self.args.mask_truncated_completions:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, batch_size, **options
            )
        ordered = [row for row in passes.order(input_ids, attention_mask, self._uses_trees) if has_completion[row]]
        log_probs = torch.zeros(len(input_ids), logits_to_keep, device=input_ids.device)
        entropies = torch.zeros_like(log_probs) if options.get("compute_entropy") else None
        for rows in torch.tensor(ordered, device=input_ids.device).split(batch_size or len(input_ids)):
            given = input_ids[rows], attention_mask[rows], logits_to_keep
            laid_out = (self._uses_trees and passes.as_tree(*given)) or passes.side_by_side(*given)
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
