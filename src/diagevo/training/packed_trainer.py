"""Makes `GRPOTrainer` read each prompt once per pass on a CPU.

With format examples, a prompt is several times as long as its completion, and TRL computes it again for every
completion. Here a pass's rows are packed into one sequence, as a tree of shared prefixes. The loss is TRL's own, and
the log-probabilities and gradients are the same.
"""

from dataclasses import dataclass
from typing import Any

import torch
from trl import GRPOTrainer

from diagevo.models.local.kv_cache import attends_by_mask_alone

_NO_LABEL = -100
_MAX_PACKED_TOKENS = 4096  # attention grows with the square of this


@dataclass(frozen=True)
class _Tree:
    tokens: list[int]
    positions: list[int]
    parents: list[int]
    labels: list[int]
    slots: torch.Tensor  # for each completion token of each row, the node that predicts it; -1 for padding


def _pack(input_ids: torch.Tensor, attention_mask: torch.Tensor, completion_width: int) -> _Tree:
    tree = _Tree([], [], [], [], torch.full((len(input_ids), completion_width), -1))
    shared: dict[tuple[int, int], int] = {}
    for row, (ids, mask) in enumerate(zip(input_ids, attention_mask.bool(), strict=True)):
        tokens = ids[mask].tolist()
        # The prompt's last token predicts the row's own first token, so rows branch there.
        first_scored = int(mask[:-completion_width].sum()) - 1
        node = -1
        for position, token in enumerate(tokens[:-1]):
            parent, scored = node, position >= first_scored
            node = len(tree.tokens) if scored else shared.setdefault((parent, token), len(tree.tokens))
            if node == len(tree.tokens):
                tree.tokens.append(token)
                tree.positions.append(position)
                tree.parents.append(parent)
                tree.labels.append(tokens[position + 1] if scored else _NO_LABEL)
            if scored:
                tree.slots[row, position - first_scored] = node
    return tree


def _ancestors(parents: list[int]) -> torch.Tensor:
    visible = torch.eye(len(parents), dtype=torch.bool)
    for node, parent in enumerate(parents):
        if parent >= 0:
            visible[node] |= visible[parent]
    return visible[None, None]


class PackedGRPOTrainer(GRPOTrainer):
    # TRL has no public hook for the way that log-probabilities are computed.
    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **options: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        size = batch_size or len(input_ids)
        passes = zip(input_ids.split(size), attention_mask.split(size), strict=True)
        packable = input_ids.is_cpu and attends_by_mask_alone(self.model)
        trees = [_pack(ids, mask, logits_to_keep) for ids, mask in passes] if packable else []
        if not trees or any(len(tree.tokens) > _MAX_PACKED_TOKENS for tree in trees):
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, batch_size, **options
            )
        log_probs, entropies = [], []
        for tree in trees:
            with self.accelerator.autocast():
                output = model(
                    input_ids=torch.tensor([tree.tokens]),
                    position_ids=torch.tensor([tree.positions]),
                    attention_mask=_ancestors(tree.parents),
                    shift_labels=torch.tensor([tree.labels]),
                    fused_lm_head=True,
                )
            log_probs.append(output.log_probs[0, tree.slots] * (tree.slots >= 0))
            if options.get("compute_entropy"):
                entropies.append(output.entropy[0, tree.slots] * (tree.slots >= 0))
        return torch.cat(log_probs), torch.cat(entropies) if entropies else None, None
