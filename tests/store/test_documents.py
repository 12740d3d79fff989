"""Documents as companies have them become passages, and no fact is lost."""

import re
import zipfile

import pytest
from helpers import shared_file
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pptx import Presentation
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from diagevo import InputError
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.sources import Documents
from diagevo.runner import material
from diagevo.store.user_files.documents import read_passages
from diagevo.store.user_files.passages import passages_of

FACT = "The first lock_2 opened in 1931."


def read(section, data, *settings):
    return material.read_source(load_recipe("smoke", [f"{section}.data={data}", *settings]), section)


def passages(path, **settings):
    return [text for _, text in read_passages(path, Documents(**settings))]


def write_pdf(path, *pages, password=None):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, font = PdfWriter(), dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(600, 200), DecodedStreamObject()
        content.set_data(f"BT /F 12 Tf 9 99 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(path)


def write_word(path, text, rows=()):
    def paragraph(words):
        return f"<w:p><w:r><w:t>{words}</w:t></w:r></w:p>"

    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    table = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in cells) + "</w:tbl>" if rows else ""
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(path, "w") as archive:
        body = f"<w:body>{paragraph(text)}{table}</w:body>"
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{space}">{body}</w:document>')


def write_slides(path, text):
    slides = Presentation()
    slides.slides.add_slide(slides.slide_layouts[6]).shapes.add_textbox(0, 0, 9, 9).text = text
    slides.save(path)


IMAGE = "data:image/png;base64," + "QUJD" * 500
WRITERS = {
    "locked.pdf": lambda path: write_pdf(path, FACT, password=""),
    "word.docx": lambda path: write_word(path, FACT),
    "slides.pptx": lambda path: write_slides(path, FACT),
    "page.html": lambda path: path.write_text(f"<style>p {{}}</style><script>x</script><p>{FACT}<img src='{IMAGE}'>"),
    "typeset.txt": lambda path: path.write_text(FACT.replace("fi", "\ufb01").replace("ope", "o\xad\npe")),
    "matter.md": lambda path: path.write_text(f"---\nlayout: post\n---\n{FACT}"),
    "images.md": lambda path: path.write_text(f'{FACT}\n\n![]({IMAGE}) <img src="{IMAGE}">![][a]\n\n[a]: <{IMAGE}>'),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_its_text_and_nothing_else(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert passages(tmp_path / name) == [FACT]


def test_a_pdf_that_needs_a_password_says_so(tmp_path):
    write_pdf(tmp_path / "a.pdf", FACT, password="secret")
    with pytest.raises(InputError, match=r"a\.pdf .*password"):
        passages(tmp_path / "a.pdf")


@pytest.mark.parametrize("name", ["a.md", "a.docx"])
def test_each_row_of_a_long_table_keeps_its_header(tmp_path, name):
    rows = [("Pump", "Flow"), *((f"P-{number}", str(number * 7)) for number in range(40))]
    lines = [" | ".join(row) for row in (rows[0], ("---", ":-:"), *rows[1:])]
    (tmp_path / "a.md").write_text("Pumps.\n" + "\n".join(lines))
    write_word(tmp_path / "a.docx", "Pumps.", rows)
    found = passages(tmp_path / name, passage_characters=100, enough_characters=20)
    assert [row for text in found if "Pump | Flow" in text for row in re.findall(r"(P-\d+) \| (\d+)", text)] == rows[1:]


def test_a_page_reads_as_a_browser_shows_it(tmp_path):
    (tmp_path / "a.html").write_text(
        "<title>Pumps</title><nav>Home</nav><p hidden>Old.<p>It moves 10<sup>6</sup> <a href='/l'>litres</a>."
        "<details><summary>Warranty?</summary>Two years.</details>"
        "<table><tr><th>Make<th>Size<tr><td rowspan=2>Ax<td>3<tr><td>4</table>"
    )
    [found] = passages(tmp_path / "a.html", titles=True)
    assert " ".join(found.split()) == (
        "Pumps: It moves 10^6 litres. Warranty? Two years. | Make | Size | | --- | --- | | Ax | 3 | | Ax | 4 |"
    )


def test_each_sentence_of_markdown_is_a_passage_that_names_its_section(tmp_path):
    sections = (f"## {name}\n\nIt starts by itself. The port is {port}." for name, port in (("Linux", 80), ("Mac", 90)))
    (tmp_path / "a.md").write_text("# Widget\n\n" + "\n\n".join(sections))
    found = passages(tmp_path / "a.md", titles=True, enough_characters=15, passage_characters=60)
    assert {"Widget, Linux: The port is 80.", "Widget, Mac: The port is 90."} < set(found)


def test_a_heading_stays_with_the_text_under_it():
    found = list(
        passages_of("## Kestrel\n\n" + "It digs the river's bed. " * 8, True, Documents(passage_characters=100))
    )
    assert found[0].startswith("## Kestrel\n\nIt digs")


def test_a_sentence_is_not_cut_where_its_line_was_wrapped():
    sentences = ["The lock that the valley's own board of works built opened in 1931.", "Its gates are made of larch."]
    text = " ".join(sentences).replace(" built", "\nbuilt")
    assert list(passages_of(text, True, Documents(enough_characters=20))) == sentences


BLOCKS = st.sampled_from(["# Yard", "Key 12.", "- pumps", "Bees make wax. " * 9, "a | b\n-|-\n1 | 2", "> so", "x" * 30])


@given(st.lists(BLOCKS, max_size=12), st.booleans(), st.integers(40, 200), st.none() | st.integers(1, 60))
def test_passages_hold_every_word_in_order_and_within_the_limit(blocks, is_markdown, most, enough):
    settings = Documents(passage_characters=most, enough_characters=enough)
    found = list(passages_of(text := "\n\n".join(blocks), is_markdown, settings))
    assert re.findall(r"\w+", " ".join(found)) == re.findall(r"\w+", text)
    assert all(len(passage) <= most for passage in found)


def test_a_folder_gives_its_links_and_tables_but_not_a_file_of_questions(tmp_path, capsys):
    for name in ("docs", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.txt").write_text(FACT)
    (tmp_path / "docs/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "docs/loop").symlink_to(tmp_path / "docs")
    (tmp_path / "docs/notes.jsonl").write_text('{"text": "Owls hunt mice."}')
    (tmp_path / "docs/prices.csv").write_text("Part,Price\nValve,12\n")
    (tmp_path / "docs/test.csv").write_text("question,answer\nWhen?,1931\n")
    book = Workbook()
    for row in (["Crew", "Size"], ["Night", 4]):
        book.active.append(row)
    book.save(tmp_path / "docs/staff.xlsx")
    *found, sheet = passages(tmp_path / "docs")
    assert found == [FACT, "Owls hunt mice.", "Part: Valve; Price: 12"]
    assert "| Night | 4 |" in sheet
    assert "test.csv is left out" in capsys.readouterr().err


def test_each_passage_of_a_folder_names_its_place(tmp_path, capsys):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.md").write_text("# One\n\n" + "Owls hunt mice. " * 5 + "\n\n# Two\n\n" + "Bees make wax. " * 5)
    (tmp_path / "b.txt").write_text("Rivers run to the sea.", encoding="utf-16")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    write_pdf(tmp_path / "c.pdf", "", "Glass is made from sand.")
    passages = {item.id: item.text for item in read("documents", tmp_path, "documents.passage_characters=100")}
    assert list(passages) == ["b.txt #1", "c.pdf, page 2 #1", "notes/a.md #1", "notes/a.md #2"]
    assert passages["c.pdf, page 2 #1"] == "Glass is made from sand."
    assert passages["notes/a.md #2"].startswith("# Two")
    warnings = capsys.readouterr().err
    assert "1 of its 2 pages have no text" in warnings
    assert "photo.png" in warnings


def test_of_squad_only_the_paragraphs_are_read():
    passages = read("documents", shared_file("xquad.en.json"), "documents.passage_characters=5000")
    assert len(passages) == 240
    assert not any("answer_start" in item.text for item in passages)
