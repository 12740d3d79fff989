"""Reads the user's documents: text, Markdown, PDF, HTML, Word and PowerPoint files, and tables."""

import copy
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.base.files import check_unpacked, open_text
from diagevo.base.limits import MAX_SOURCE_BYTES
from diagevo.recipe.sources import Documents, Source
from diagevo.store.user_files.columns import TEXTS, first_of, lacking
from diagevo.store.user_files.passages import as_sentences, passages_of, plain_characters, prose_and_title
from diagevo.store.user_files.rows import QUESTIONS, Row, clean_text, column_key, filled_columns, text_in
from diagevo.store.user_files.sheets import check_archive
from diagevo.store.user_files.sources import Rows, check_size, format_of, is_hub_id, is_saved_dataset, visible_files

_MARKDOWN = (".md", ".markdown", ".mdx")
_PLAIN = (".txt", ".text", ".rst", *_MARKDOWN)
_CONVERTERS = {".pdf": "Pdf", ".html": "Html", ".htm": "Html", ".docx": "Docx", ".pptx": "Pptx"}
_CONVERSION = {
    "escape_underscores": False,
    "escape_asterisks": False,
    "strip": ["a"],  # a link leaves its text
    "sup_symbol": "<sup>",
    "style_map": "p[style-name='Title'] => h1:fresh",
}
_LONGEST_TITLE, _LONGEST_SPAN = 100, 100


class _Document(NamedTuple):
    name: str
    file_title: str
    text: str
    is_markdown: bool = False
    title: str | None = None  # that the document states, and so better than its first heading


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_plain_text(path: Path) -> bool:
    return not path.is_dir() and (suffix_of(path) in _PLAIN or (not path.suffix and path.exists()))


def text_lines(path: Path) -> Iterator[str]:
    check_size(path, path.stat().st_size if path.exists() else 0, MAX_SOURCE_BYTES)
    parts, count = list[str](), 0
    with open_text(path) as file:
        while part := file.readline(1 << 22):  # so that an endless line is checked as it is read
            check_size(path, count := count + len(part), MAX_SOURCE_BYTES)
            check_unpacked(path, count)
            if "\0" in part:
                raise InputError(f"{path} is not text: it holds a zero byte. Save it as UTF-8 text.")
            parts.append(part)
            if part.endswith("\n"):
                yield "".join(parts)
                parts.clear()
    if parts:
        yield "".join(parts)


def source_rows(path: Path, settings: Source, is_header: Callable[[Sequence[str]], bool]) -> Rows:
    return Rows(path, is_header, settings.split, settings.subset, usual_split="train", max_bytes=MAX_SOURCE_BYTES)


def read_passages(path: Path, settings: Documents) -> Iterator[tuple[str, str]]:
    """Yield each passage with its id, such as `manual.pdf, page 3 #2`."""
    for document in _documents(path, settings):
        text = plain_characters(clean_text(document.text))
        text, heading = prose_and_title(text) if document.is_markdown else (text, "")
        title, section = document.title or heading or document.file_title.replace("_", " "), ""
        for number, passage in enumerate(passages_of(text, document.is_markdown, settings), 1):
            # Two sections may well say opposite things, so a passage that lacks its heading gets it.
            about = [title, *[section] * (section not in ("", title) and not passage.startswith("#"))]
            lead = ", ".join(clean_text(each)[:_LONGEST_TITLE] for each in about) if settings.titles else ""
            yield f"{clean_text(document.name)} #{number}", f"{lead}: {passage}" if lead else passage
            if document.is_markdown:
                section = [section, *re.findall(r"^#{1,6} +(.+)", passage.partition("```")[0], re.MULTILINE)][-1]


def _documents(path: Path, settings: Documents) -> Iterator[_Document]:
    is_folder = path.is_dir() and not is_saved_dataset(path)
    present = visible_files(path) if is_folder else [path]
    files = [file for file in present if suffix_of(file) in _PLAIN or file.suffix.lower() in _CONVERTERS]
    tables = list(filter(format_of, present))
    if not is_folder and is_plain_text(path):
        files = [path]
    elif tables and [file.name.lower() for file in files] == ["readme.md"]:
        files = []  # it is the card of a data set
    if not files and len(set(map(format_of, tables))) < 2:
        if not (is_hub_id(path) or is_saved_dataset(path) or tables):
            fault = "has no documents" if path.exists() else "does not exist"
            raise InputError(f"{path} {fault}. Give {', '.join([*_PLAIN, *_CONVERTERS])} files, or a table of texts.")
        yield from _table(path, path.name, settings)
        return
    check_size(path, sum(file.stat().st_size for file in (*files, *tables) if file.exists()), MAX_SOURCE_BYTES)
    if others := sorted(set(present) - {*files, *tables}):
        warn(f"{path}: files of other formats are left out: {len(others):,}, such as {others[0].name}.")
    for file in files:
        yield from _file(file, file.relative_to(path).as_posix() if is_folder else file.name)
    for file in tables:
        try:
            yield from list(_table(file, file.relative_to(path).as_posix(), settings, is_among_documents=True))
        except InputError as error:  # folders also hold the settings of programs
            warn(f"{file} is left out of the documents: {error}")


def _file(file: Path, name: str) -> Iterator[_Document]:
    title, kind = Path(file.name.removesuffix(".gz")).stem, _CONVERTERS.get(file.suffix.lower())
    if not kind:
        yield _Document(name, title, "".join(text_lines(file)), suffix_of(file) in _MARKDOWN)
        return
    results = _converted(file, kind)
    if empty := sum(not result.markdown.strip() for result in results):
        fault = f"{empty:,} of its {len(results):,} pages have no text" if kind == "Pdf" else "it has no text"
        warn(f"{file}: {fault}. A scan needs OCR first.")
    for number, result in enumerate(results, 1):
        place = f"{name}, page {number}" if kind == "Pdf" else name
        yield _Document(place, title, result.markdown, True, result.title)


def _converted(file: Path, kind: str) -> list[Any]:
    """Return markitdown's result for the file, or for each page of a PDF."""
    logging.getLogger("pdfminer").setLevel(logging.ERROR)  # it warns of every flaw that it works around
    with warnings.catch_warnings(action="ignore"):
        from markitdown import StreamInfo, converters  # slow to import

        convert = getattr(converters, f"{kind}Converter")().convert
        try:
            if kind not in ("Pdf", "Html"):
                check_archive(file)
            parts = _pages(file) if kind == "Pdf" else [_as_shown(file) if kind == "Html" else file.read_bytes()]
            return [convert(io.BytesIO(part), StreamInfo(), **_CONVERSION) for part in parts]
        except InputError:
            raise
        except Exception as error:  # these libraries raise many kinds for a damaged file
            cause = str(error).rstrip(".") or repr(error)
            raise InputError(f"{file} cannot be read as a {kind.upper()} file: {cause}.") from None


def _as_shown(file: Path) -> bytes:
    """Return a page without what a reader never sees, and with a merged cell's text in each row that it spans."""
    from bs4 import BeautifulSoup

    page: Any = BeautifulSoup(file.read_bytes(), "lxml")  # this parser knows which end tags may be left out
    for tag in page.select("nav, template, [hidden]"):
        tag.extract()
    for tag in page.select("summary, details, aside, header, footer, address"):
        tag.name = "div"  # markitdown would run their words together
    for cell in page.select("tr > [rowspan]"):
        span, place = cell.attrs.pop("rowspan"), len(cell.find_previous_siblings(["td", "th"]))
        below = cell.parent.find_next_siblings("tr", limit=_LONGEST_SPAN)
        for row in below[: int(span) - 1] if span.isdecimal() else ():
            row.insert(row.index(later[0]) if (later := row(["td", "th"])[place:]) else len(row), copy.copy(cell))
    return bytes(page.encode())


def _pages(file: Path) -> Iterator[bytes]:
    """Yield each page as a file of its own, because markitdown does not say where a page ends."""
    from pypdfium2 import PdfDocument

    with closing(PdfDocument(file)) as whole:
        for number in range(len(whole)):
            with closing(PdfDocument.new()) as page:
                page.import_pages(whole, [number])
                page.save(saved := io.BytesIO())
            yield saved.getvalue()


def _table(path: Path, name: str, settings: Documents, is_among_documents: bool = False) -> Iterator[_Document]:
    """Yield the texts of a column. Among other documents, a table without one holds a fact in each row."""
    if is_among_documents and format_of(path) == ".xlsx":
        yield _Document(name, path.stem, _converted(path, "Xlsx")[0].markdown, True)
        return
    wanted = [column_key(settings.column)] if settings.column else TEXTS
    rows = source_rows(path, settings, lambda keys: bool(first_of(wanted, keys)))
    column = first_of(wanted, keys := filled_columns(rows))
    if column is None and is_among_documents and first_of(QUESTIONS, keys):
        raise InputError("it has questions, which may be your test's. To train on it, give its texts a column text.")
    if column is None and not is_among_documents:
        raise lacking(path, keys, "text", [settings.column] if settings.column else [], TEXTS)
    for number, row in enumerate(rows, 1):
        texts = [(path.stem, as_sentences(row.written, row.written.values()))]
        if column:
            texts = list(_texts(row.cells.get(column), row, column, row.cells.get("title")))
        for part, (title, text) in enumerate(texts, 1):
            yield _Document(f"{name}, row {number}" + f".{part}" * (len(texts) > 1), title, text)
    rows.warn_of_left_out()


def _texts(cell: Any, row: Row, column: str, title: object) -> Iterator[tuple[str, str]]:
    """Go down through lists, and through records by their text. SQuAD's also hold questions, which are not read."""
    if type(cell) is list:
        for item in cell:
            yield from _texts(item, row, column, title)
    elif isinstance(cell, dict) and (name := first_of(TEXTS, cell)):
        yield from _texts(cell[name], row, column, cell.get("title", title))
    else:
        yield str(title or ""), cell if isinstance(cell, str) else text_in(cell, row, column)
