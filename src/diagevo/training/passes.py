"""Lays out the rows of a forward pass so that little is computed in vain.

On a CPU, a pass is one sequence: a tree of shared prefixes. With format examples a prompt is several times as long as
its completion, and short completions are often alike. Elsewhere, a pass holds rows of like length, each moved to the
left edge.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from diagevo.models.local.shared_attention import attends_by_mask_alone

NO_LABEL = -100
_MAX_TREE_TOKENS = 4096  # attention grows with the square of this


@dataclass(frozen=True)
class Pass:
    inputs: dict[str, Any]  # for the model
    slots: (
        torch.Tensor
    )  # for each completion token of each row, the place in the output that predicts it; -1 for padding


def can_be_trees(trainer: Any) -> bool:
    return trainer.accelerator.device.type == "cpu" and attends_by_mask_alone(trainer.model)


def grouped(input_ids: torch.Tensor, attention_mask: torch.Tensor, count: int, as_trees: bool) -> list[list[int]]:
    """Deal the rows into `count` passes."""
    keys: list[Any] = (-attention_mask.sum(1)).tolist()  # the longest first, so that a lack of memory shows at once
    if as_trees:
        keys = [ids[mask].tolist() for ids, mask in zip(input_ids, attention_mask.bool(), strict=True)]
    rows = sorted(range(len(keys)), key=keys.__getitem__)
    evenly = [len(rows) * number // count for number in range(count + 1)]
    bounds = evenly if as_trees else _least_padding(-np.sort(keys), count)
    return [rows[start:end] for start, end in pairwise(bounds)]


def _least_padding(lengths: np.ndarray, count: int) -> list[int]:
    """Return where to cut falling lengths into passes. None takes more memory than an equal share of the longest."""
    share = math.ceil(len(lengths) / count)
    sizes, ends = np.arange(1, 2 * share + 1)[:, None], np.arange(len(lengths) + 1)
    starts = (ends - sizes).clip(0, len(lengths) - 1)
    tokens = sizes * lengths[starts]
    tokens = np.where((sizes <= ends) & (tokens <= share * lengths[0]), tokens, np.inf)
    least, last_sizes = np.where(ends == 0, 0.0, np.inf), []  # for the rows before each end, in the passes so far
    for _ in range(count):
        totals = least[starts] + tokens
        least = totals.min(0)
        last_sizes.append(totals.argmin(0) + 1)
    bounds = [len(lengths)]
    for size_at in reversed(last_sizes):
        bounds.append(bounds[-1] - int(size_at[bounds[-1]]))
    return bounds[::-1]


def side_by_side(input_ids: torch.Tensor, attention_mask: torch.Tensor, completion_width: int) -> Pass:
    """With padding only on the right, no token sees any. So the pass needs no mask, and gets the fastest attention."""
    mask, device = attention_mask.bool(), input_ids.device
    lengths, prompt_lengths = mask.sum(1, keepdim=True), mask[:, :-completion_width].sum(1, keepdim=True)
    tokens = input_ids.gather(1, (~mask).int().argsort(dim=1, stable=True))[:, : int(lengths.max())]
    predicted = torch.arange(1, width := tokens.size(1), device=device)
    labels = tokens[:, 1:].masked_fill((predicted < prompt_lengths) | (predicted >= lengths), NO_LABEL)
    starts = (width - 1) * torch.arange(len(tokens), device=device)[:, None] + prompt_lengths - 1
    slots = (starts + torch.arange(completion_width, device=device)).masked_fill(~mask[:, -completion_width:], -1)
    return Pass({"input_ids": tokens[:, :-1], "shift_labels": labels}, slots)


def as_tree(
    input_ids: torch.Tensor, attention_mask: torch.Tensor, completion_width: int, share_completions: bool = True
) -> Pass | None:
    """Return None if the tree would be too large."""
    nodes: dict[tuple[int, ...], int] = {}  # a node's number, by its token, position, parent, label and owner
    slots = torch.full((len(input_ids), completion_width), -1)
    for row, (ids, mask) in enumerate(zip(input_ids, attention_mask.bool(), strict=True)):
        tokens = ids[mask].tolist()
        first_scored = int(mask[:-completion_width].sum()) - 1
        node = -1
        for position, token in enumerate(tokens[:-1]):
            # A node predicts one token, so rows branch one place before their tokens differ.
            label = tokens[position + 1] if position >= first_scored else NO_LABEL
            owner = row if position >= first_scored and not share_completions else -1
            node = nodes.setdefault((token, position, node, label, owner), len(nodes))
            if position >= first_scored:
                slots[row, position - first_scored] = node
    if len(nodes) > _MAX_TREE_TOKENS:
        return None
    ids, positions, parents, labels, _ = torch.tensor(list(nodes)).T.contiguous()[:, None]
    mask = _ancestors(parents[0].tolist())
    return Pass({"input_ids": ids, "position_ids": positions, "attention_mask": mask, "shift_labels": labels}, slots)


def _ancestors(parents: list[int]) -> torch.Tensor:
    visible = torch.eye(len(parents), dtype=torch.bool)
    for node, parent in enumerate(parents):
        if parent >= 0:
            visible[node] |= visible[parent]
    return visible[None, None]
