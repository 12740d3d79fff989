"""Constrains a reply to its JSON schema, token by token, with llguidance."""

from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from diagevo.base.errors import DiagevoError

LAYOUT: Any = {  # llguidance's own type lacks the last key
    "whitespace_flexible": False,  # or a small model can spend all its tokens on blanks
    "item_separator": ", ",
    "key_separator": ": ",
    "json_allowed_escapes": '"\\',  # or LaTeX's \times is read as a tab and "imes"
}


class JsonConstraint:
    def __init__(self, vocabulary: LLTokenizer, schema: dict[str, Any]) -> None:
        grammar = LLMatcher.grammar_from_json_schema(schema, overrides=LAYOUT)
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0)
        if self._matcher.is_error():
            raise DiagevoError(f"A reply schema does not compile: {self._matcher.get_error()}")

    def mask(self, logits: np.ndarray) -> np.ndarray:
        bits = np.frombuffer(self._matcher.compute_bitmask(), dtype=np.uint8)
        # `count` pads with zeros where the model has more logits than the tokenizer has tokens.
        return np.where(np.unpackbits(bits, count=len(logits), bitorder="little"), logits, -np.inf)

    def consume(self, token: int) -> bool:
        """Take the next token and return whether the reply has ended. One that ends in error fails to parse later."""
        self._matcher.consume_token(token)
        return self._matcher.is_stopped()
