"""Turns a prompt into tokens and tokens into a reply, for models with and without a chat template."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from diagevo.base.errors import InputError
from diagevo.method.protocols import Message, Prompt
from diagevo.recipe.models import LanguageModel
from diagevo.tasks.grading.turns import NEXT_TURN, opened_reasoning

_SPEAKERS = {"system": "", "user": "User: ", "assistant": "Assistant: "}


class PromptFormat:
    def __init__(self, tokenizer: Any, settings: LanguageModel) -> None:
        self.tokenizer = tokenizer
        self._template_kwargs = settings.chat_template_kwargs
        if settings.prompt_format == "chat" and not tokenizer.chat_template:
            raise InputError(f"{settings.name} has no chat template. Set its prompt_format to 'auto' or 'plain'.")
        self.is_chat = settings.prompt_format != "plain" and bool(tokenizer.chat_template)
        self.turn_stops: tuple[str, ...] = () if self.is_chat else (NEXT_TURN,)
        self._has_system_role = not self.is_chat or self._accepts_system_role()
        # Without its opening tag, a reply that is cut off in its reasoning would pass for an answer.
        self._opening = opened_reasoning(self.text(Prompt([{"role": "user", "content": "."}])))

    def _accepts_system_role(self) -> bool:
        try:
            return "PROBE" in self._chat([{"role": "system", "content": "PROBE"}, {"role": "user", "content": "."}])
        except TemplateError:
            return False

    def _chat(self, messages: Sequence[Message]) -> str:
        return self.tokenizer.apply_chat_template(
            list(messages), tokenize=False, add_generation_prompt=True, **self._template_kwargs
        )

    def _messages(self, prompt: Prompt) -> list[Message]:
        if self._has_system_role or prompt.messages[0]["role"] != "system":
            return list(prompt.messages)
        system, user, *rest = prompt.messages
        return [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest]

    def text(self, prompt: Prompt) -> str:
        if self.is_chat:
            return self._chat(self._messages(prompt)) + prompt.prefill
        turns = [_SPEAKERS[message["role"]] + message["content"] for message in prompt.messages]
        # No trailing space without a prefill: tokenizers attach it to the word that follows.
        return "\n\n".join([*turns, f"Assistant: {prompt.prefill}" if prompt.prefill else "Assistant:"])

    def encode(self, prompt: Prompt) -> tuple[int, ...]:
        # A chat template writes its own special tokens.
        return tuple(self.tokenizer(self.text(prompt), add_special_tokens=not self.is_chat, verbose=False)["input_ids"])

    def for_trl(self, prompt: Prompt) -> list[Message] | str:
        """Return the prompt for a stock TRL trainer: as messages where they say everything, otherwise as text."""
        if self.is_chat and not prompt.prefill and not self._template_kwargs:
            return self._messages(prompt)
        return self.text(prompt)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def reply(self, prompt: Prompt, tokens: Sequence[int], stop: Sequence[str]) -> str:
        text = self.decode(tokens)
        if prompt.prefill:
            # Decoded alone, the first token may lose the space that separates it from the prefill.
            lead = self.tokenizer(prompt.prefill, add_special_tokens=False)["input_ids"]
            text = self.decode([*lead, *tokens])[len(self.decode(lead)) :]
        for marker in self.turn_stops:
            text = text.partition(marker)[0]
        for marker in stop:
            text = "".join(text.partition(marker)[:2])
        return (("" if prompt.schema else self._opening) + prompt.prefill + text).strip()

    def as_reply(self, prompt: Prompt, text: str) -> str:
        """Return the text with what every reply to the prompt begins with. Reasoning that this opens is closed."""
        lead = self._opening + prompt.prefill
        if text.startswith(lead):
            return text
        space = " " if prompt.prefill and not prompt.prefill[-1].isspace() else ""
        return lead + self._opening.replace("<", "</", 1) + space + text

    def continuation(self, prompt: Prompt, reply: str) -> str:
        """Return what the model must write after the prompt's text to give this reply."""
        space = "" if self.is_chat or prompt.prefill else " "
        return space + reply.removeprefix(self._opening + prompt.prefill)

    def reply_tokens(self, prompt: Prompt, reply: str, stop: Sequence[str]) -> list[int]:
        """Return the tokens that would be sampled for this reply, with the one that ends it."""
        text, start = self.continuation(prompt, reply), list(self.encode(prompt))
        # Encoded alone, the first token may gain a space. So it is encoded in place, unless that changes the prompt.
        whole = self.tokenizer(self.text(prompt) + text, add_special_tokens=not self.is_chat, verbose=False).input_ids
        tokens = whole[len(start) :]
        if whole[: len(start)] != start:
            tokens = self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        return tokens if reply.endswith(tuple(stop)) else [*tokens, self._end_of_turn]

    @cached_property
    def _end_of_turn(self) -> int:
        token = None
        if self.is_chat:
            from trl.chat_template_utils import get_chat_template_end_of_turn_token_id  # all that sampling needs of TRL

            token = get_chat_template_end_of_turn_token_id(self.tokenizer)
        return self.tokenizer.eos_token_id if token is None else token

    def end_tokens(self, declared: int | list[int] | None) -> set[int]:
        """Return the tokens that end a reply. A base model's own often differs from that of its chat template."""
        tokens = {
            *(declared if isinstance(declared, list) else [declared]),
            self.tokenizer.eos_token_id,
            self._end_of_turn,
        }
        return {token for token in tokens if token is not None}
