"""Reads the user's documents, and cuts them into passages."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.base.files import check_unpacked, open_text
from diagevo.base.limits import MAX_SOURCE_BYTES
from diagevo.recipe.sources import Documents, Source
from diagevo.store.user_files.rows import Row, clean_text, column_key, filled_columns, text_in
from diagevo.store.user_files.sources import Rows, check_size, format_of, is_hub_id, is_saved_dataset, visible_files

_MARKDOWN = (".md", ".markdown", ".mdx")
_PLAIN = (".txt", ".text", ".rst", *_MARKDOWN)
_TEXT_COLUMNS = (
    *("text", "content", "document", "passage", "context", "page_content", "body", "markdown", "article"),
    *("abstract", "paragraph", "paragraphs", "data"),
)
_LONGEST_TITLE = 100
_SHORTEST_SHARE = 0.05  # of the longest passage. A shorter one is a heading or a page number, beside longer ones.


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_plain_text(path: Path) -> bool:
    return not path.is_dir() and (suffix_of(path) in _PLAIN or (not path.suffix and path.exists()))


def read_text(path: Path) -> str:
    check_size(path, path.stat().st_size if path.exists() else 0, MAX_SOURCE_BYTES)
    parts, count = [], 0
    with open_text(path) as file:
        while part := file.read(1 << 22):
            check_size(path, count := count + len(part), MAX_SOURCE_BYTES)
            if path.suffix.lower() == ".gz":
                check_unpacked(path, count)
            if "\0" in part:
                raise InputError(f"{path} is not text: it holds a zero byte. Save it as UTF-8 text.")
            parts.append(part)
    return "".join(parts)


def read_passages(path: Path, settings: Documents) -> Iterator[tuple[str, str]]:
    """Yield each passage with its id, such as `manual.pdf, page 3 #2`."""
    from semantic_text_splitter import MarkdownSplitter, TextSplitter

    most = settings.passage_characters
    sizes = most, (min(settings.enough_characters or most, most), most)
    plain, markdown = (list(map(kind, sizes)) for kind in (TextSplitter, MarkdownSplitter))
    for name, title, text, is_markdown in _documents(path, settings):
        # In a single pass, a sentence over the limit would be cut into scraps of the smaller size.
        coarse, fine = markdown if is_markdown else plain
        passages = [passage for part in coarse.chunks(clean_text(text)) for passage in fine.chunks(part)]
        heading = re.match(r"\s*#+ +(.+)", text) if is_markdown else None
        title = clean_text(heading[1] if heading else title.replace("_", " "))[:_LONGEST_TITLE]
        lead = f"{title}: " if settings.titles and title else ""
        shortest = _SHORTEST_SHARE * min(max(map(len, passages), default=0), 1000)
        for number, passage in enumerate(passages, 1):
            if len(passage) >= shortest and any(map(str.isalnum, passage)):
                yield f"{clean_text(name)} #{number}", lead + passage


def _documents(path: Path, settings: Documents) -> Iterator[tuple[str, str, str, bool]]:
    """Yield each document's name, title and text, and whether it is Markdown."""
    is_folder = path.is_dir() and not is_saved_dataset(path)
    present = visible_files(path) if is_folder else [path]
    files = [file for file in present if suffix_of(file) in _PLAIN or file.suffix.lower() == ".pdf"]
    if not is_folder and is_plain_text(path):
        files = [path]
    elif any(map(format_of, present)) and [file.name.lower() for file in files] == ["readme.md"]:
        files = []  # it is the card of a data set
    if not files:
        if not (is_hub_id(path) or is_saved_dataset(path) or any(map(format_of, present))):
            fault = "has no documents" if path.exists() else "does not exist"
            raise InputError(f"{path} {fault}. Give {', '.join(_PLAIN)} or .pdf files, or a table of texts.")
        yield from _table(path, settings)
        return
    check_size(path, sum(file.stat().st_size for file in files if file.exists()), MAX_SOURCE_BYTES)
    if others := sorted(set(present) - set(files)):
        warn(
            f"{path}: {len(others):,} files are not text, Markdown or PDF, and are left out, such as {others[0].name}."
        )
    for file in files:
        name = file.relative_to(path).as_posix() if is_folder else file.name
        title = Path(file.name.removesuffix(".gz")).stem
        if file.suffix.lower() == ".pdf":
            yield from ((f"{name}, page {number}", title, text, False) for number, text in enumerate(_pages(file), 1))
        else:
            yield name, title, read_text(file), suffix_of(file) in _MARKDOWN


def _pages(file: Path) -> list[str]:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.ERROR)  # it warns of every flaw that it works around
    try:
        pages = [page.extract_text() for page in PdfReader(file).pages]
    except Exception as error:  # pypdf raises many kinds for a damaged file
        raise InputError(f"{file} cannot be read as a PDF: {str(error).rstrip('.') or repr(error)}.") from None
    if empty := sum(not page.strip() for page in pages):
        warn(f"{file}: {empty:,} of its {len(pages):,} pages have no text. A scan needs OCR first.")
    return pages


def source_rows(path: Path, settings: Source, is_header: Callable[[Sequence[str]], bool]) -> Rows:
    return Rows(path, is_header, settings.split, settings.subset, usual_split="train", max_bytes=MAX_SOURCE_BYTES)


def _table(path: Path, settings: Documents) -> Iterator[tuple[str, str, str, bool]]:
    wanted = [column_key(settings.column)] if settings.column else _TEXT_COLUMNS
    rows = source_rows(path, settings, lambda keys: bool(set(keys) & set(wanted)))
    keys = filled_columns(rows)
    column = next((name for name in wanted if name in keys), None)
    if column is None:
        sought = repr(settings.column) if settings.column else "of text (such as text, content, document)"
        raise InputError(f"{path} has no column {sought}. It has: {', '.join(keys)}. Name one with documents.column.")
    for number, row in enumerate(rows, 1):
        texts = list(_texts(row.cells.get(column), row, column, row.cells.get("title")))
        for part, (title, text) in enumerate(texts, 1):
            yield f"{path.name}, row {number}" + f".{part}" * (len(texts) > 1), title, text, False
    rows.warn_of_left_out()


def _texts(cell: Any, row: Row, column: str, title: object) -> Iterator[tuple[str, str]]:
    """Go down through lists, and through records by their text. SQuAD's also hold questions, which are not read."""
    if type(cell) is list:
        for item in cell:
            yield from _texts(item, row, column, title)
    elif isinstance(cell, dict) and (name := next(filter(cell.__contains__, _TEXT_COLUMNS), None)):
        yield from _texts(cell[name], row, column, cell.get("title", title))
    else:
        yield str(title or ""), cell if isinstance(cell, str) else text_in(cell, row, column)
