"""A batch that rows join and leave at any step. One pass reads the new prompts and continues all the others."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from diagevo.models.local.kv_cache import Level, Part, Place, Read, Span
from diagevo.models.responses import Row

_NAME = "diagevo_shared"
_TOKENS_PER_PASS = 256  # of prompts. More would take memory and gain no speed.
_WORTH_COPYING_TOKENS = 8


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class SharedBatch:
    """The first prompt is the start, of which each other one uses as much as it can."""

    takes_rows_at_any_step = True

    def __init__(self, model: Any) -> None:
        self._model, self._levels = model, [Level(), Level(), Level()]
        self._windows = [getattr(each, "sliding_window", None) for each in DynamicCache(config=model.config).layers]
        self._start: tuple[int, ...] | None = None
        self._prompts: dict[tuple[int, ...], Place] = {}  # without the last token, whose logits the first step gives
        self._rows: dict[Row, Place] = {}  # likewise

    def step(self, rows: Sequence[Row], waiting: Iterable[Row]) -> tuple[torch.Tensor, list[int]]:
        """Return logits, and the number of each row's. What the `waiting` rows will need is kept."""
        followed = {row.follows for row in (*rows, *waiting)}
        self._rows = {row: at for row, at in self._rows.items() if not row.finish or row.goes_on or row in followed}
        texts = self._read_prompts([row for row in rows if row not in self._rows and not row.follows], waiting)
        # Rows that have read and written the same so far are one branch, which takes one place in the pass.
        branches: dict[tuple[Place, tuple[int, ...]], list[Row]] = {}
        for row in rows:
            place = self._rows.get(row if row.tokens else row.follows or row) or self._prompts[row.prompt]
            unread = row.tokens[-1:] or row.prompt[sum(span.length for span in place) :]
            branches.setdefault((place, tuple(unread)), []).append(row)
        ends = dict(sorted(place[2] for place in self._rows.values()))  # of the longest text in each slot
        free, last = _free(ends), list[Read]()
        for (place, unread), branch in branches.items():
            own, source = place[2] if place[2:] else Span(next(free), 0), None
            if own.length < ends.get(own.slot, 0):  # another branch has gone on in that slot
                own, source = Span(next(free), own.length), own.slot
            ends[own.slot] = own.length + len(unread)
            if len(unread) > 1:
                texts.append(Read((*place[:2], own), unread[:-1], source))
                own, source = Span(own.slot, own.length + len(unread) - 1), None
            last.append(Read((*place[:2], own), unread[-1:], source))
            self._rows |= dict.fromkeys(branch, (*place[:2], Span(own.slot, own.length + 1)))
        self._levels[1].reserve(place[1] for place in self._prompts.values())
        self._levels[2].reserve(place[2] for place in self._rows.values())
        *earlier, final = _in_passes(texts)
        for reads in earlier:
            self._forward(reads, [])
        numbers = {row: number for number, branch in enumerate(branches.values()) for row in branch}
        return self._forward(final, last), [numbers[row] for row in rows]

    def _read_prompts(self, rows: Sequence[Row], waiting: Iterable[Row]) -> list[Read]:
        if not rows:
            return []
        wanted, reads = {*(row.prompt for row in (*rows, *waiting)), *list(self._prompts)[-1:]}, []
        held = {place[1].slot for place in self._rows.values()}
        self._prompts = {text: at for text, at in self._prompts.items() if text in wanted or at[1].slot in held}
        free = _free(place[1].slot for place in self._prompts.values())
        if self._start is None:
            self._start = rows[0].prompt[:-1]
            reads.append(Read((Span(0, 0),), self._start))
            self._levels[0].reserve([Span(0, len(self._start))])
        for prompt in sorted({row.prompt for row in rows} - self._prompts.keys()):
            start, slot = Span(0, shared_length(self._start, prompt[:-1])), next(free)
            # A neighbour may share more than the start does, such as a passage.
            other, place = next(reversed(self._prompts.items()), ((), ()))
            copied = shared_length(other[:-1], prompt[:-1]) - start.length
            copied, source = (copied, place[1].slot) if copied >= _WORTH_COPYING_TOKENS else (0, None)
            if start.length + copied == len(prompt) - 1 and copied:
                copied -= 1  # a copy is made as part of a read
            reads.append(Read((start, Span(slot, copied)), prompt[start.length + copied : -1], source))
            self._prompts[prompt] = start, Span(slot, len(prompt) - 1 - start.length)
        return reads

    def _forward(self, texts: list[Read], last: list[Read]) -> torch.Tensor:
        device, decoder = self._model.device, self._model.get_decoder()
        groups = [*(list(alike) for _, alike in groupby(texts, lambda read: len(read.place))), last]
        self._parts = [Part(self._levels, reads, device) for reads in groups if reads]
        tokens = torch.tensor([[token for read in (*texts, *last) for token in read.tokens]], device=device)
        options = {"use_cache": False, "logits_to_keep": len(last) or 1, "shared_batch": self}
        positions = torch.cat([part.positions for part in self._parts])[None]
        decoder.set_attn_implementation(_NAME)
        try:
            return self._model(input_ids=tokens, position_ids=positions, **options).logits[0]
        finally:
            decoder.set_attn_implementation("sdpa")  # `can_share` admits no other

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        sizes = [len(part.positions) for part in self._parts]
        queries, keys, values = (each[0].transpose(0, 1).to(value.dtype).split(sizes) for each in (query, key, value))
        results = []
        for part, own, *states in zip(self._parts, queries, keys, values, strict=True):
            part.store(layer, *states)
            results.append(part.attend(layer, own.unflatten(1, (key.shape[1], -1)), self._windows[layer]))
        return torch.cat(results).flatten(1, 2)[None]


def _free(held: Iterable[int]) -> Iterator[int]:
    taken = set(held)
    return (slot for slot in count() if slot not in taken)


def _in_passes(reads: Sequence[Read]) -> list[list[Read]]:
    passes, room = [list[Read]()], _TOKENS_PER_PASS
    for (*before, own), tokens, source in reads:
        while tokens:
            if not room:
                passes.append([])
                room = _TOKENS_PER_PASS
            now, tokens = tokens[:room], tokens[room:]
            passes[-1].append(Read((*before, own), now, source))
            own, source, room = Span(own.slot, own.length + len(now)), None, room - len(now)
    return passes


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: object, **options: Any
) -> tuple[torch.Tensor, None]:
    scaling = options.get("scaling") or query.shape[3] ** -0.5
    return options["shared_batch"].attend(module.layer_idx, query * scaling, key, value), None


AttentionInterface.register(_NAME, _attention)


def attends_by_mask_alone(model: Any, windows: bool = False) -> bool:
    """Return False for recurrent layers and position biases, and for sliding windows unless `windows` allows them."""
    windows = windows and not getattr(model.config.get_text_config(), "attention_chunk_size", None)
    allowed = (DynamicLayer, DynamicSlidingWindowLayer) if windows else (DynamicLayer,)
    return (
        model.config._attn_implementation == "sdpa"  # transformers has a public setter for this, but no getter
        and model.is_backend_compatible()
        and all(type(layer) in allowed for layer in DynamicCache(config=model.config).layers)
    )


@torch.no_grad()
def can_share(model: Any) -> bool:
    """Try two steps with both kinds of attention, since some architectures do more in it than their keys say."""
    if not attends_by_mask_alone(model, windows=True):
        return False
    words, ends = model.config.get_text_config().vocab_size, range(3, 12)
    text = tuple(token % words for token in range(1000, 1012))  # special tokens in a row would magnify rounding
    expected = model(input_ids=torch.tensor([text], device=model.device)).logits[0, ends[0] :].float()
    batch, rows = SharedBatch(model), [Row(text[:end], 2, np.random.default_rng(0)) for end in ends]
    try:
        batch.step(rows, ())
        for row in rows:
            row.tokens.append(text[len(row.prompt)])
        found, numbers = batch.step(rows, ())
    except (RuntimeError, LookupError, TypeError, AttributeError, ValueError):
        return False
    # In bf16, rounding alone moves a real model's logits by 2 to 3 %, and a single token's by far more.
    is_exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(model.device.type)
    errors = (found[numbers] - expected).norm(dim=1) / expected.norm(dim=1)
    return bool(errors.max() <= 1e-3 if is_exact else errors.median() <= 0.1)
