"""Keeps the text of the user's questions and documents out of releases, unless the recipe allows it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from diagevo.method.memory import Memory
from diagevo.recipe.schema import Recipe
from diagevo.store.material import Material
from diagevo.store.records import read_memory
from diagevo.store.run_directory import RunDirectory
from diagevo.store.tables import read_table, write_table

LEFT_OUT = "(left out, because it quotes private text)"
QUOTED_WORDS = 8  # so many words in a row are a quotation, and so is the whole of a shorter text
_FEWEST_WORDS = 4
# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_ID_LETTERS = {"questions": "g", "documents": "d"}


def _runs(text: str, sizes: Iterable[int]) -> Iterator[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    for size in sizes:
        size = min(size, max(len(words), _FEWEST_WORDS))
        yield from zip(*(words[start:] for start in range(size)), strict=False)


class PrivateText:
    def __init__(self, run: RunDirectory, recipe: Recipe) -> None:
        self._recipe, self._material = recipe, Material(run.sources)
        self.sections = [section for section, source in recipe.sources.items() if not source.publish_text]

    def _is_private(self, question_id: str) -> bool:
        """Go by the id, because a memory may come from a run whose recipe is not this one."""
        allowed = [section for section, source in self._recipe.sources.items() if source.publish_text]
        letters = [letter for section, letter in _ID_LETTERS.items() if section not in allowed]
        return any(re.fullmatch(rf"r\d+-{letter}\d+", question_id) for letter in letters)

    def _quoting(self, texts: Iterable[str]) -> set[str]:
        """Return those of the texts that quote private text. Only they are indexed, as the documents may be large."""
        sizes = range(_FEWEST_WORDS, QUOTED_WORDS + 1)
        runs = {text: set(_runs(text, sizes)) for text in texts} if self.sections else {}
        known, quoted = set().union(*runs.values()), set()
        for section in self.sections:
            for item in self._material.items(section):
                quoted.update(known.intersection(_runs(item.text, [QUOTED_WORDS])))
        return {text for text, own in runs.items() if own & quoted}

    def curriculum(self, path: Path, rewritten: Path) -> Path:
        """Return the file to release: without private rows, passages and the documents' names."""
        if not self.sections:
            return path
        table, recipe = read_table(path), self._recipe
        rows = [row for row in table.to_pylist() if row["mode"] != "given" or "questions" not in self.sections]
        quoting = self._quoting(row[name] for row in rows for name in ("question", "pseudo_label"))
        rows = [row for row in rows if not {row["question"], row["pseudo_label"]} & quoting]
        columns = dict(zip(table.column_names, table.schema.types, strict=True))
        if "documents" in self.sections:
            columns.pop("document_id", None)
            if columns.pop("passage", None):
                from diagevo.models.loading import load_format

                for_trl = load_format(recipe.model).for_trl
                rows = [{**row, "prompt": for_trl(recipe.solver_prompt(row["question"]))} for row in rows]
        write_table(rewritten, columns, rows)
        return rewritten

    def memory(self, path: Path, rewritten: Path) -> Path:
        """Return the file to release: without the evidence from private questions, and without quotations."""
        memory = read_memory(path)
        content = memory.model_dump()
        evidence = [each for cause in content["causes"] for each in cause["evidence"]]
        texts = [*(cause.description for cause in memory.causes), *(node.label for node in memory.nodes)]
        quoting = self._quoting([*texts, *(text for each in evidence for text in _texts(each))])
        for cause in content["causes"]:
            cause["evidence"] = [
                each
                for each in cause["evidence"]
                if not self._is_private(each["question_id"]) and not quoting.intersection(_texts(each))
            ]
        for entries, key in ((content["causes"], "description"), (content["nodes"], "label")):
            for entry in entries:
                entry[key] = LEFT_OUT if entry[key] in quoting else entry[key]
        if (public := Memory.model_validate(content)) == memory:
            return path
        public.save(rewritten)
        return rewritten


def _texts(evidence: dict[str, object]) -> Sequence[str]:
    return [value for value in evidence.values() if isinstance(value, str)]
