"""Joins an agent's messages into a transcript. They may be OpenAI's, TRL's, Inspect's or Anthropic's."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from diagevo.method.transcripts import ERROR, Step, call_text, from_json, own_text

Message = Mapping[str, Any]


def is_about_tools(message: Message) -> bool:
    return bool(_calls(message) or _results(message))


def transcript(messages: Sequence[Message], text_of: Callable[[Any], str]) -> str:
    """A result goes with the call that it names, or else with the first that has none."""
    steps: list[Step] = []
    waiting: list[tuple[object, int]] = []  # the id and the place of each call without a result
    said = ""
    for message in messages:
        results, calls = _results(message), _calls(message)
        for result in results:
            name = result.get("tool_call_id") or result.get("tool_use_id")
            if not waiting:
                waiting.append((name, len(steps)))
                steps.append(Step(said, "", ""))
                said = ""
            waiting.remove(call := next((each for each in waiting if name and each[0] == name), waiting[0]))
            steps[call[1]] = steps[call[1]]._replace(result=_result_text(result, text_of))
        if not results:
            said += f"{text}\n" if (text := text_of({"content": message.get("content", message.get("value"))})) else ""
            waiting = [] if calls else waiting
            for each in calls:
                waiting.append((each.get("id"), len(steps)))
                steps.append(Step(said, call_text(each), ""))
                said = ""
    return "".join(step.text for step in steps) + own_text(said)


def _parts(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    return [each for each in content if _is(each, kind)] if isinstance(content, list) else []


def _is(part: object, kind: str) -> bool:
    return isinstance(part, dict) and part.get("type") == kind


def _calls(message: Message) -> list[Message]:
    given = from_json(message.get("tool_calls") or message.get("function_call") or [])
    listed = given if isinstance(given, list) else [given]
    return [each if isinstance(each, dict) else {"name": each} for each in listed] + _parts(message, "tool_use")


def _results(message: Message) -> list[Message]:
    is_result = (message.get("role") or message.get("from")) in ("tool", "function")
    return [message] if is_result else _parts(message, "tool_result")


def _result_text(result: Message, text_of: Callable[[Any], str]) -> str:
    content, error = result.get("content", result.get("value")), result.get("error")
    if error:
        return f"{ERROR}{error.get('message') if isinstance(error, dict) else error}"
    is_data = isinstance(content, dict) or (isinstance(content, list) and not any(_is(p, "text") for p in content))
    return json.dumps(content, ensure_ascii=False, default=str) if is_data else text_of({"content": content})
