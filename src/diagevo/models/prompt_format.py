"""Turns a prompt into tokens and tokens into a reply, for models with and without a chat template."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from diagevo.base.errors import InputError
from diagevo.method.protocols import Message, Prompt
from diagevo.method.transcripts import Step, last_turn, steps_of
from diagevo.models.tool_formats import PlainTools, TemplateTools, control_tokens, tool_format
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

    def _chat(self, messages: Sequence[Message], **options: Any) -> str:
        return self.tokenizer.apply_chat_template(list(messages), tokenize=False, **options, **self._template_kwargs)

    @cached_property
    def tools(self) -> PlainTools | TemplateTools:
        return tool_format(self.tokenizer, self._chat if self.is_chat else None)

    def _messages(self, messages: Sequence[Message]) -> list[Message]:
        if self._has_system_role or messages[0]["role"] != "system":
            return list(messages)
        system, user, *rest = messages
        return [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest]

    def text(self, prompt: Prompt) -> str:
        messages, options = self.tools.told(prompt.messages, prompt.tools) if prompt.tools else (prompt.messages, {})
        if self.is_chat:
            return self._chat(self._messages(messages), add_generation_prompt=True, **options) + prompt.prefill
        turns = [_SPEAKERS[message["role"]] + message["content"] for message in messages]
        # No trailing space without a prefill: tokenizers attach it to the word that follows.
        return "\n\n".join([*turns, f"Assistant: {prompt.prefill}" if prompt.prefill else "Assistant:"])

    def encode(self, prompt: Prompt) -> tuple[int, ...]:
        # A chat template writes its own special tokens.
        return tuple(self.tokenizer(self.text(prompt), add_special_tokens=not self.is_chat, verbose=False)["input_ids"])

    def for_trl(self, prompt: Prompt) -> list[Message] | str:
        """Return the prompt for a stock TRL trainer: as messages where they say everything, otherwise as text."""
        if self.is_chat and not (prompt.prefill or prompt.tools or self._template_kwargs):
            return self._messages(prompt.messages)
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

    def turns(self, prompt: Prompt, reply: str) -> list[str]:
        """Return what must follow the prompt's text to give this reply: the model's turns, with results in between."""
        if not prompt.tools:
            texts = [reply]
        else:
            texts = []
            for step in steps_of(reply):
                turn = self.tools.turn(step, prompt.tools)
                texts += [turn, self.tools.results(turn, [step._replace(result=self.as_text(step.result))])]
            texts.append(last_turn(reply).removeprefix(self._opening if texts else ""))
        space = "" if self.is_chat or prompt.prefill else " "
        return [space + texts[0].removeprefix(self._opening + prompt.prefill), *texts[1:]]

    def continuation(self, prompt: Prompt, reply: str) -> str:
        return "".join(self.turns(prompt, reply))

    def reply_tokens(self, prompt: Prompt, reply: str, stop: Sequence[str]) -> tuple[list[int], list[int]]:
        """Return the tokens that sampling would give for this reply with its end, and a mask of the model's own."""
        first, *later = self.turns(prompt, reply)
        tokens = self._tokens_after(self.text(prompt), first, not self.is_chat)
        mask = [1] * len(tokens)
        for number, text in enumerate(later):
            tokens += self._tokens_after(self.decode(tokens[-1:]), text)
            mask += [number % 2] * (len(tokens) - len(mask))
        return (tokens, mask) if reply.endswith(tuple(stop)) else ([*tokens, self._end_of_turn], [*mask, 1])

    def result_tokens(self, turn: Sequence[int], steps: Sequence[Step]) -> list[int]:
        """Return the tokens that give the model the results of the turn that it has sampled."""
        return self._tokens_after(self.decode(turn[-1:]), self.tools.results(self.tokenizer.decode(turn), steps))

    def _tokens_after(self, before: str, text: str, special: bool = False) -> list[int]:
        """Encoded alone, the first token may gain a space. So it is encoded in place, unless that changes `before`."""
        start, whole = self.tokenizer([before, before + text], add_special_tokens=special, verbose=False).input_ids
        if whole[: len(start)] == start:
            return whole[len(start) :]
        return self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids

    @cached_property
    def as_text(self) -> Callable[[str], str]:
        return control_tokens(self.tokenizer.get_added_vocab())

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
