"""How a model is told of its tools, how its calls are read, and how results are put before it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from diagevo.base.errors import InputError
from diagevo.method.protocols import Tools
from diagevo.method.transcripts import CALL_CLOSE, CALL_OPEN, Step, call_text, last_turn, result_text, steps_of

Render = Callable[..., str]  # the chat template, with the recipe's arguments
_ASKED, _MARK = {"role": "user", "content": "."}, "MARK0F0THE0CALL"


class PlainTools:
    """The model writes a transcript itself, within one turn, and is stopped after each call."""

    stops: tuple[str, ...] = (CALL_CLOSE,)

    def told(self, messages: Sequence[Any], tools: Tools) -> tuple[list[Any], dict[str, Any]]:
        """Return the messages, and more arguments for the chat template."""
        lines = ["You can use these tools:", *(_described(each["function"]) for each in tools.schemas)]
        if not any(steps_of(each["content"]) for each in messages if each["role"] == "assistant"):
            example = Step("", 'name(argument="value")', "what it returns").text.rstrip()
            lines += ["Write a call as in Python, and its result is filled in:", example]
        system = [each["content"] for each in messages[:1] if each["role"] == "system"]
        return [{"role": "system", "content": "\n".join([*system, *lines])}, *messages[len(system) :]], {}

    def calls_in(self, reply: str, prompt: Sequence[int], tokens: Sequence[int], tools: Tools) -> tuple[str, list[str]]:
        """Return a finished turn's words and its calls."""
        if not reply.endswith(CALL_CLOSE):
            return reply, []
        said, _, call = reply.removesuffix(CALL_CLOSE).rpartition(CALL_OPEN)
        return said, [call]

    def turn(self, step: Step, tools: Tools) -> str:
        """Return what the model writes to take this step."""
        return f"{step.said}{CALL_OPEN}{step.call}{CALL_CLOSE}"

    def results(self, written: str, steps: Sequence[Step]) -> str:
        """Return what follows the turn that was `written`. Its last token may have run past the call."""
        return result_text(steps[0].result).removeprefix(written.rpartition(CALL_CLOSE)[2])


class TemplateTools:
    """The chat template writes the tools, calls and results, and transformers parses what the model writes."""

    stops: tuple[str, ...] = ()

    def __init__(self, tokenizer: Any, render: Render) -> None:
        self._tokenizer, self._render = tokenizer, render

    def told(self, messages: Sequence[Any], tools: Tools) -> tuple[list[Any], dict[str, Any]]:
        return with_tool_messages(messages, tools), {"tools": tools.schemas}

    def calls_in(self, reply: str, prompt: Sequence[int], tokens: Sequence[int], tools: Tools) -> tuple[str, list[str]]:
        try:
            message = self._tokenizer.parse_response(list(tokens), prefix=list(prompt), tools=tools.schemas)
            calls = list(map(call_text, message.get("tool_calls") or ()))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return "", [f"? {reply}"]  # no tool can take this, so the model is told that it cannot be read
        reasoning = message.get("reasoning_content") or message.get("thinking")
        parts = [reasoning and f"<think>\n{reasoning}\n</think>", (message.get("content") or "").strip()]
        return "".join(f"{part}\n" for part in parts if part) if calls else reply, calls

    def turn(self, step: Step, tools: Tools) -> str:
        asked = self._render([_ASKED], add_generation_prompt=True)
        whole = self._render([_ASKED, call_message(step.said, [tools.arguments_of(step.call)])])
        return _beyond(asked, whole).rstrip()

    def results(self, written: str, steps: Sequence[Step]) -> str:
        """A template may rewrite earlier turns, so only what follows the last call is taken from it."""
        call = call_message("", [(step.name or "unknown", {"mark": _MARK}) for step in steps])
        ended = self._render([_ASKED, call]).rstrip().rpartition(_MARK)[2]
        results = result_messages(call, [step.result.replace(_MARK, "") for step in steps])
        rest = self._render([_ASKED, call, *results], add_generation_prompt=True).rpartition(_MARK)[2]
        text = _beyond(ended, rest)
        # Some models end their turn with the token that opens a result.
        last = self._tokenizer.decode(self._tokenizer(written, add_special_tokens=False).input_ids[-1:])
        return text.removeprefix(last) if last in self._tokenizer.get_added_vocab() else text


def tool_format(tokenizer: Any, render: Render | None) -> PlainTools | TemplateTools:
    """Return the chat template's format, if it has one that can be parsed."""
    if render is None:
        return PlainTools()
    from trl.chat_template_utils import add_response_schema, supports_tool_calling

    if not supports_tool_calling(tokenizer):
        return PlainTools()
    if not getattr(tokenizer, "response_template", None):
        try:
            add_response_schema(tokenizer)
        except ValueError:
            raise InputError(
                f"The chat template of {tokenizer.name_or_path} has a format for tools, which neither transformers nor "
                "TRL can parse. Give its tokenizer a response_template, or set the model's prompt_format to 'plain'."
            ) from None
    return TemplateTools(tokenizer, render)


def control_tokens(added: Iterable[str] = ()) -> Callable[[str], str]:
    """Return a function that breaks what a model would read as the edge of a turn: `added` tokens, and usual ones."""
    usual = (
        r"<[|\uff5c][^\s<>]{1,40}>",
        r"</?tool_\w{1,20}>",
        r"</s>|<\w{1,9}_of_turn>",
        r"(?<=\n)(?:User|Assistant):",
    )
    pattern = re.compile("|".join([*(re.escape(token) for token in added if len(token.strip()) > 1), *usual]))
    return partial(pattern.sub, lambda found: f"{found[0][0]} {found[0][1:]}")


def call_message(said: str, calls: Sequence[tuple[str, Any]], first: int = 0) -> dict[str, Any]:
    listed = [
        {"id": f"call{number:05d}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls, first)
    ]
    return {"role": "assistant", "content": said.strip(), "tool_calls": listed}


def result_messages(message: dict[str, Any], results: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": result}
        for call, result in zip(message["tool_calls"], results, strict=True)
    ]


def with_tool_messages(messages: Sequence[Any], tools: Tools, as_json: bool = False) -> list[Any]:
    """Turn the transcripts among the format examples into messages. An endpoint takes arguments `as_json`."""
    expanded: list[Any] = []
    for message in messages:
        steps = steps_of(message["content"]) if message["role"] == "assistant" else []
        for step in steps:
            name, arguments = tools.arguments_of(step.call)
            call = call_message(step.said, [(name, json.dumps(arguments) if as_json else arguments)], len(expanded))
            expanded += [call, *result_messages(call, [step.result])]
        expanded.append({**message, "content": last_turn(message["content"])} if steps else message)
    return expanded


def _beyond(start: str, text: str) -> str:
    return text.removeprefix(os.path.commonprefix([start, text]))  # noqa: RUF071


def _described(function: dict[str, Any]) -> str:
    arguments = function["parameters"]["properties"]
    kinds = (f"{name}: {each.get('enum') or each.get('type', 'any')}" for name, each in arguments.items())
    meanings = (f"{name}: {each['description']}" for name, each in arguments.items())
    return " ".join([f"- {function['name']}({', '.join(kinds)}):", function["description"], *meanings])
