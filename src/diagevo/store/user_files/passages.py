"""Cuts a document into passages. No text is left out, and a heading or a table's header stays with its facts."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from diagevo.recipe.sources import Documents

# Other compatibility forms stay, because they carry meaning: m² is not m2.
_LIGATURES = str.maketrans(dict(zip("ﬀﬁﬂﬃﬄﬅﬆ", ("ff", "fi", "fl", "ffi", "ffl", "st", "st"), strict=True)))
_INVISIBLE = re.compile(r"\xad(?: ?\n)?|[\u200b\ufeff]|(?<! ) ++$", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+) *\n(?=(?:#.*\n)*[\w-]+ ?[:=])((?s:.*?)\n)(?:\1|\.\.\.) *$", re.MULTILINE)
_TITLE = re.compile(r"""^title ?[:=] *["']?(.+?)["']? *$""", re.MULTILINE)
_DATA = r"data:[\w.+-]+/[\w.+;=-]+"
_IMAGE = re.compile(
    r"!\[([^\[\]]*)\](?:\((?:[^()]|\([^()]*\))*+\)|\[[^\[\]]*\])"
    rf"|^\[[^\[\]]+\]: *<?{_DATA},.*|<img\b[^<>]*>|{_DATA},[\w+/=%]{{100,}}"
    r"|<svg\b(?:[^<]++|<(?!/?svg))*+</svg>|<!--(?:[^<-]++|<(?!!--)|-(?!->))*+-->",
    re.MULTILINE,
)
_TABLE = re.compile(r"^(?=.*\|)(.+)\n(?=.*\|)(?=.*-)[-:| ]+((?:\n(?=.*\|).+)+)", re.MULTILINE)
_WRAPPED_LINE = re.compile(r"^(?![#\s])([^|\n]{40,})\n(?![#\s|=*+>-]|\d+[.)] )", re.MULTILINE)
_HEADINGS = re.compile(r"(?:#{1,6} .*\n*)+|.+\n(?:=+|-+)")
_PART_CHARACTERS = 50_000  # the Markdown splitter takes quadratic time, so it gets one such part at a time


def plain_characters(text: str) -> str:
    return _INVISIBLE.sub("", text).translate(_LIGATURES).replace("\v", "\n")


def prose_and_title(markdown: str) -> tuple[str, str]:
    """Return the text without front matter, comments and images, and its title. An image leaves its description."""
    matter = _FRONT_MATTER.match(markdown)
    text = _IMAGE.sub(r"\1", markdown[matter.end() if matter else 0 :])
    text = re.sub(r"<sup>([^<>]*)</sup>", r"^\1", text)  # or 10 to the 6th would read as 106
    title = (matter and _TITLE.search(matter[2])) or re.match(r"\s*#+ +(.+)", text)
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
    if enough < most:  # or each line of a PDF would be a passage
        text = _WRAPPED_LINE.sub(r"\1 ", text)
    splitter, parts = (MarkdownSplitter if is_markdown else TextSplitter)(most), [text]
    if is_markdown:
        parts = TextSplitter(max(_PART_CHARACTERS, most)).chunks(_TABLE.sub(partial(_small_tables, most), text))
    parts = [chunk for part in parts for chunk in splitter.chunks(part)]
    if enough < most:  # in a single pass, a sentence over the limit would be cut into scraps of the smaller size
        fine, paragraphs = TextSplitter((enough, most)), (each for part in parts for each in part.split("\n\n"))
        parts = [chunk for each in paragraphs for chunk in ([each] if _TABLE.search(each) else fine.chunks(each))]
    heading = ""
    for part in filter(lambda part: any(map(str.isalnum, part)), parts):
        if is_markdown and _HEADINGS.fullmatch(part) and len(heading + part) < most / 2:
            heading += f"{part}\n\n"
        elif heading and len(heading + part) > most and _TABLE.search(part):  # it must not be cut again
            yield from (heading.strip(), part)
            heading = ""
        else:
            first, *rest = TextSplitter(most - len(heading)).chunks(part) if heading else [part]
            yield from (heading + first, *rest)
            heading = ""
    if heading:
        yield heading.strip()


def _small_tables(most: int, table: re.Match[str]) -> str:
    """Write a table that would be cut as several that fit, each with the header."""
    if len(table[0]) <= most:
        return table[0]
    header, *rows = (" ".join(line.split()) for line in (table[1], *table[2].strip().split("\n")))
    if not header.strip("| ") and len(rows) > 1:  # Word's tables come with an empty header
        header, *rows = rows
    names = _cells(header)
    top, blocks = f"{header}\n{'|-' * len(names)}|", [""]
    for row in rows:
        if len(f"{top}\n{row}") > most:
            blocks += [as_sentences(names, _cells(row)), ""]
        elif blocks[-1] and len(f"{blocks[-1]}\n{row}") <= most:
            blocks[-1] += f"\n{row}"
        else:
            blocks.append(f"{top}\n{row}")
    return "\n" + "".join(f"{block}\n\n" for block in blocks if block)


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.removeprefix("|").removesuffix("|"))]
