"""Says what in a run comes from private material: its own, or that of the source that it started from.

Whatever a model wrote with private text in its prompt is private too. So are the causes of the failures on a private
question, and the questions that target those causes.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from pydantic import BaseModel

from diagevo.method.memory import Cause
from diagevo.recipe.schema import Recipe
from diagevo.store.material import Material
from diagevo.store.records import read_memory
from diagevo.store.run_directory import CURRICULUM, DIAGNOSES, MEMORY, RunDirectory
from diagevo.store.tables import read_table

INHERITED_TEXT = "private"  # a table beside the fetched files, with the private text of the run that they come from
_TEXTS = ("question", "pseudo_label", "solution")  # of a curriculum's row
_QUOTED_WORDS = 8  # so many words in a row are a quotation, and so is the whole of a shorter text
_FEWEST_WORDS = 4
# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")


class Inherited(BaseModel):
    """What is private in a run's source. The defaults are for a source that does not say, and so all of it is."""

    kinds: list[str] = ["start"]  # of the material: questions, documents, tools, or just what the run started from
    causes: list[str] | None = None  # None is all


class Provenance:
    def __init__(self, run: RunDirectory, recipe: Recipe) -> None:
        self._run, self._recipe = run, recipe
        self._sections = [section for section, source in recipe.sources.items() if not source.publish_text]
        self._fetched, record = run.fetch_record() or (0, None)
        self._inherited = Inherited(kinds=[])
        if record and not recipe.start.publish_text:
            self._inherited = Inherited(**record.stats.get("private", {}))
        votes = (run.record(number, "vote") for number in run.rounds())
        self._tools = not recipe.publish.tool_results and any(each and each.stats.get("own_tools") for each in votes)
        self.kinds = sorted({*self._sections, *self._inherited.kinds, *["tools"] * self._tools})

    @cached_property
    def _inherited_causes(self) -> list[Cause]:
        path, named = self._run.path(self._fetched, MEMORY), self._inherited.causes
        if not self._inherited.kinds or self._recipe.start.curriculum:
            return []
        return [cause for cause in read_memory(path).causes if named is None or cause.id in named]

    def texts(self) -> Iterator[str]:
        """Yield the user's private text, as far as the run has it."""
        for section in self._sections:
            yield from (item.text for item in Material(self._run.sources).items(section))
        if self._inherited.kinds:
            earlier = Material(self._run.path(self._fetched, "")).items(INHERITED_TEXT, may_lack=True)
            yield from (item.text for item in earlier)
        if self._inherited.causes is None:
            yield from (each.question for cause in self._inherited_causes for each in cause.evidence)

    def quoting(self, texts: Iterable[str]) -> set[str]:
        """Return those of the texts that quote private text. Only they are indexed, as the documents may be large."""
        sizes = range(_FEWEST_WORDS, _QUOTED_WORDS + 1)
        runs = {text: set(_runs(text, sizes)) for text in texts}
        known, quoted = set().union(*runs.values()), set()
        for text in self.texts():
            quoted.update(known.intersection(_runs(text, [_QUOTED_WORDS])))
        return {text for text, own in runs.items() if own & quoted}

    def private_up_to(self, last: int) -> tuple[set[str], set[str]]:
        """Return the ids of the private questions in the curricula up to this round, and of the private causes."""
        questions, causes = set[str](), {cause.id for cause in self._inherited_causes}
        if not self.kinds or self._recipe.start.curriculum:
            return questions, causes
        rounds = range(self._fetched + 1, last + 1)
        curricula = {number: read_table(self._run.path(number, CURRICULUM)).to_pylist() for number in rounds}
        quoting = self.quoting(row.get(name) or "" for rows in curricula.values() for row in rows for name in _TEXTS)
        for number, rows in curricula.items():
            private = {
                row["id"]
                for row in rows
                if self._tools  # a label, a solution and a diagnosis all come from what they returned
                or self._saw_private_text(row["mode"])
                or causes.intersection(row["cause_ids"])
                or quoting.intersection(map(row.get, _TEXTS))
            }
            if private:
                diagnoses = read_table(self._run.path(number, DIAGNOSES), ["question_id", "cause_id"]).to_pylist()
                causes.update(row["cause_id"] for row in diagnoses if row["question_id"] in private and row["cause_id"])
            questions |= private
        return questions, causes

    def _saw_private_text(self, mode: str) -> bool:
        questions = self._recipe.questions if "questions" in self._sections else None
        if mode == "given":
            return questions is not None
        return "documents" in self._sections or bool(questions and questions.examples_per_prompt)


def _runs(text: str, sizes: Iterable[int]) -> Iterator[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    for size in sizes:
        size = min(size, max(len(words), _FEWEST_WORDS))
        yield from zip(*(words[start:] for start in range(size)), strict=False)
