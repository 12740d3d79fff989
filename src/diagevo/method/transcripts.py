"""A response with tools, as one text. Every stage stores and reads this, whichever format the model wrote in.

I will divide.
<call>python("54 / 6")</call>
<result>9.0</result>
The answer is 9.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

CALL_OPEN, CALL_CLOSE, ERROR = "<call>", "</call>", "Error: "
_EXCHANGE = re.compile(r"(?s)<call>((?:(?!</?call>).)*+)</call>\s*<result>((?:(?!</?result>).)*+)</result>\s*")
_TAG = re.compile(r"<(?=/?(?:call|result)>)")


class Step(NamedTuple):
    said: str  # by the model, before the call
    call: str
    result: str

    @property
    def name(self) -> str:
        return found[1] if (found := re.match(r"\s*([\w.-]+)\(", self.call)) else ""

    @property
    def text(self) -> str:
        return f"{own_text(self.said)}{CALL_OPEN}{as_text(self.call)}{CALL_CLOSE}{result_text(self.result)}"


def result_text(result: str) -> str:
    return f"\n<result>{as_text(result)}</result>\n"


def as_text(text: str) -> str:
    """Break the tags of a transcript, so that the text cannot leave its place in one."""
    return _TAG.sub("< ", text)


def own_text(text: str) -> str:
    """Keep the model's words from passing for a call that was made."""
    return text.replace(CALL_CLOSE, as_text(CALL_CLOSE))


def call_text(call: Mapping[str, Any]) -> str:
    """Return a message's call as Python writes it. Arguments that are no JSON object are shown as they came."""
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name, arguments = function.get("name") or function.get("function") or "", function.get("arguments")
    arguments = from_json(arguments or function.get("input"))
    if isinstance(arguments, Mapping):
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
    return f"{name}(? {arguments})" if arguments else f"{name}()"


def from_json(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value


def steps_of(response: str) -> list[Step]:
    parts = _EXCHANGE.split(response)
    return [Step(*parts[start : start + 3]) for start in range(0, len(parts) - 1, 3)]


def last_turn(response: str) -> str:
    """Return what the model wrote after its last result. Only this can hold its answer."""
    return _EXCHANGE.split(response)[-1] if CALL_CLOSE in response else response


def without_results(response: str) -> str:
    return "".join(step._replace(result="").text for step in steps_of(response)) + last_turn(response)
