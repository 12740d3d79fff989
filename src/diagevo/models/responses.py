"""A response while it is sampled. With tools it takes several turns, and its row keeps the tokens of all of them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diagevo.method.protocols import Completion, Finish, Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.tool_calls import ToolCalls


@dataclass(eq=False)
class Row:
    """A row is one completion. It has its own random stream, so the rest of its batch does not change its draws."""

    prompt: tuple[int, ...]
    max_tokens: int
    rng: np.random.Generator
    schema: dict[str, Any] | None = None
    tokens: list[int] = field(default_factory=list)
    finish: Finish | None = None
    log_probs: list[float] | None = None  # a list asks vLLM for those of the tokens, before temperature and top-p
    inserted: set[int] = field(default_factory=set)  # the places in `tokens` of other turns, such as a tool's result
    # With these, an engine can keep what it has read of a turn for the next.
    follows: "Row | None" = None
    goes_on: bool = False


class Response:
    """An engine fills in `turn`. Until `row` is finished, `end_turn` and `next_turn` then give it another."""

    def __init__(self, prompt: Prompt, row: Row, prompt_format: PromptFormat, sampling: Sampling) -> None:
        self.prompt, self.row, self._format, self._stop = prompt, row, prompt_format, sampling.stop
        self.calls = ToolCalls(prompt.tools, prompt_format.as_text) if prompt.tools else None
        self.turn, self._last_words = self._new_turn(None), ""

    def _new_turn(self, follows: Row | None) -> Row:
        row, log_probs = self.row, None if self.row.log_probs is None else list[float]()
        prompt = (*row.prompt, *row.tokens) if row.tokens else row.prompt
        return Row(prompt, row.max_tokens - len(row.tokens), row.rng, row.schema, log_probs=log_probs, follows=follows)

    def end_turn(self) -> None:
        """Take the turn's tokens as they were sampled. Then start its calls, or finish."""
        row, turn, tools = self.row, self.turn, self.prompt.tools
        prompt = replace(self.prompt, prefill="") if row.tokens else self.prompt
        said, calls = self._format.reply(prompt, turn.tokens, self._stop) if turn.tokens else "", list[str]()
        row.tokens += turn.tokens
        if row.log_probs is not None:
            row.log_probs += turn.log_probs or ()
        if tools and turn.finish == "stop":
            said, calls = self._format.tools.calls_in(said, turn.prompt, turn.tokens, tools)
        if self.calls and calls and not self.calls.are_spent:
            self.calls.start(said, calls)
            turn.goes_on = True
        else:
            row.finish, self._last_words = "length" if calls else turn.finish, "" if calls else said

    def next_turn(self) -> None:
        """Wait for the calls, and put their results before the model. They count towards its limit of tokens."""
        assert self.calls
        row, tokens = self.row, self._format.result_tokens(self.turn.tokens, self.calls.wait())
        self.turn.goes_on = False
        if len(row.tokens) + len(tokens) >= row.max_tokens:
            row.finish = "length"
            return
        row.inserted.update(range(len(row.tokens), len(row.tokens) + len(tokens)))
        row.tokens += tokens
        if row.log_probs is not None:
            row.log_probs += [0.0] * len(tokens)
        self.turn = self._new_turn(self.turn)

    def completion(self, usage: Usage) -> Completion:
        row = self.row
        assert row.finish
        usage.add(len(row.prompt) + len(row.inserted), len(row.tokens) - len(row.inserted), row.finish)
        if not self.calls:
            return Completion(self._last_words, row.finish)
        usage.include(self.calls.usage)
        return Completion(self.calls.transcript(self._last_words), row.finish)
