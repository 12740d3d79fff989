"""Cuts a document into passages. No text is left out, and a heading or a table's header stays with its facts."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from diagevo.recipe.sources import Documents

# Other compatibility forms stay, because they carry meaning: m² is not m2.
_LIGATURES = str.maketrans(dict(zip("ﬀﬁﬂﬃﬄﬅﬆ", ("ff", "fi", "fl", "ffi", "ffl", "st", "st"), strict=True)))
_INVISIBLE = re.compile(r"\xad(?: ?\n)?|[\u200b\ufeff]")
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+) *\n(?=(?:#.*\n)*[\w-]+ ?[:=])((?s:.*?)\n)(?:\1|\.\.\.) *$", re.MULTILINE)
_TITLE = re.compile(r"""^title ?[:=] *["']?(.+?)["']? *$""", re.MULTILINE)
_DATA = r"data:[\w.+-]+/[\w.+;=-]+"
_IMAGE = re.compile(
    rf"!\[([^\[\]]*)\](?:\([^()]*\)|\[[^\[\]]*\])|^\[[^\[\]]+\]: *<?{_DATA},.*|<img\b[^<>]*>|{_DATA},[\w+/=%]{{100,}}"
    r"|<svg\b(?:[^<]++|<(?!/?svg))*+</svg>|<!-- Slide number: \d+ -->",
    re.MULTILINE,
)
_TABLE = re.compile(r"^(?=.*\|)(.+)\n(?=.*\|)(?=.*-)[-:| ]+((?:\n(?=.*\|).+)+)", re.MULTILINE)
_HEADINGS = re.compile(r"(?:#{1,6} .*\n*)+|.+\n(?:=+|-+)")
_PART_CHARACTERS = 50_000  # the Markdown splitter takes quadratic time, so it gets one such part at a time


def plain_characters(text: str) -> str:
    return _INVISIBLE.sub("", text).translate(_LIGATURES)


def prose_and_title(markdown: str) -> tuple[str, str]:
    """Return the text without its front matter and images, and its title or "". An image leaves its description."""
    matter = _FRONT_MATTER.match(markdown)
    text = _IMAGE.sub(r"\1", markdown[matter.end() if matter else 0 :])
    title = re.match(r"\s*#+ +(.+)", text) or (matter and _TITLE.search(matter[2]))
    return text, title[1] if title else ""


def as_sentences(header: Iterable[object], cells: Iterable[object]) -> str:
    """Return a table's row in a form that can be read alone."""
    names = iter(header)
    pairs = ((next(names, ""), cell) for cell in cells)
    return "; ".join(f"{name}: {cell}" if name else str(cell) for name, cell in pairs if cell not in ("", None))


def passages_of(text: str, is_markdown: bool, settings: Documents) -> Iterator[str]:
    from semantic_text_splitter import MarkdownSplitter, TextSplitter

    most = settings.passage_characters
    enough = min(settings.enough_characters or most, most)
    kind: Any = MarkdownSplitter if is_markdown else TextSplitter
    parts = [text]
    if is_markdown:
        parts = TextSplitter(max(_PART_CHARACTERS, most)).chunks(_TABLE.sub(partial(_by_rows, most), text))
    # In a single pass, a sentence over the limit would be cut into scraps of the smaller size.
    for splitter in (kind(most), kind((enough, most))):
        parts = [chunk for part in parts for chunk in splitter.chunks(part)]
    heading = ""
    for part in filter(lambda part: any(map(str.isalnum, part)), parts):
        if is_markdown and _HEADINGS.fullmatch(part) and len(heading + part) < most / 2:
            heading += f"{part}\n\n"
        else:
            first, *rest = TextSplitter(most - len(heading)).chunks(part) if heading else [part]
            yield from (heading + first, *rest)
            heading = ""
    if heading:
        yield heading.strip()


def _by_rows(most: int, table: re.Match[str]) -> str:
    """A table that will be cut has its header written into each row."""
    if len(table[0]) <= most:
        return table[0]
    lines = [table[1], *table[2].strip().split("\n")]
    rows = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))] for line in lines]
    header, *body = rows if any(rows[0]) or len(rows) < 3 else rows[1:]  # Word's tables come with an empty header
    return "\n" + "".join(f"{as_sentences(header, row)}\n\n" for row in body)
