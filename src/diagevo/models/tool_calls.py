"""The calls of one response, on any engine: their limit, their results, and the transcript that they make."""

from collections.abc import Callable, Sequence

from diagevo.method.protocols import ToolResult, Tools
from diagevo.method.records import Usage
from diagevo.method.transcripts import ERROR, Step, own_text

_NONE_LEFT = ToolResult(f"{ERROR}no calls are left. Give your answer.", failed=True)


class ToolCalls:
    """`as_text` makes a result safe to put before the model."""

    def __init__(self, tools: Tools, as_text: Callable[[str], str]) -> None:
        self._tools, self._as_text = tools, as_text
        self._steps: list[Step] = []
        self.usage = Usage()

    @property
    def are_spent(self) -> bool:
        """Whether the model has been told that no calls are left."""
        return len(self._steps) > self._tools.max_calls

    def start(self, said: str, calls: Sequence[str]) -> None:
        self._said, self._calls = said, calls
        self.running = self._tools.start(calls[: self._tools.max_calls - len(self._steps)])

    def wait(self) -> list[Step]:
        """Return the turn's steps."""
        results = self.running.result()
        results += [_NONE_LEFT] * (len(self._calls) - len(results))
        steps = [Step("", call, self._as_text(each.text)) for call, each in zip(self._calls, results, strict=True)]
        self._steps += [steps[0]._replace(said=self._said), *steps[1:]]
        self.usage.include(Usage(tool_calls=len(results), tool_errors=sum(each.failed for each in results)))
        return steps

    def transcript(self, last_turn: str) -> str:
        return ("".join(step.text for step in self._steps) + own_text(last_turn)).strip()
