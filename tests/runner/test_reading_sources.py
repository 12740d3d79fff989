"""The user's questions and documents, as they are read before any model loads."""

import gzip
import re

import pytest
from helpers import diagevo_command, shared_file, write_rows
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from diagevo import InputError, Task
from diagevo.cli import main
from diagevo.evaluation.marking import mark
from diagevo.evaluation.tasks import resolve
from diagevo.method.given import given_at, given_order
from diagevo.recipe.reading import load_recipe
from diagevo.runner import material
from diagevo.tasks.documents import needs_passage


def read(section, data, *settings):
    return material.read_source(load_recipe("smoke", [f"{section}.data={data}", *settings]), section)


def write_pdf(path, *pages):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, font = PdfWriter(), dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(600, 200), DecodedStreamObject()
        content.set_data(f"BT /F 12 Tf 9 99 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        page.replace_contents(content)
    writer.write(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", "Is 1,5 é?\n\n  Why?\nwhy?\n".encode()),
        ("q.txt", "Is 1,5 é?\r\nWhy?".encode("utf-16")),
        ("q.txt.gz", gzip.compress("\ufeffIs 1,5 é?\rWhy?".encode(), mtime=0)),
        ("q.csv", 'Question,answer\n"Is 1,5 é?",\nWhy?,\n,\n'.encode()),
        ("q.jsonl", '{"text": "Is\xa01,5 é?"}\n{"text": "Why?"}'.encode()),
    ],
)
def test_questions_are_the_same_however_they_were_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [item.text for item in read("questions", tmp_path / name)] == ["Is 1,5 é?", "Why?"]


def test_a_question_that_is_left_out_and_an_answer_that_is_unreadable_are_counted(tmp_path, capsys):
    rows = [{"question": "A?", "answer": "#DIV/0!"}, {"question": "B?", "answer": 2}, {"question": "C" * 5000}]
    assert [item[1:3] for item in read("questions", write_rows(tmp_path / "q.jsonl", rows))] == [
        ("A?", None),
        ("B?", "2"),
    ]
    warnings = capsys.readouterr().err
    assert "1 answers cannot be read" in warnings
    assert "questions.max_characters" in warnings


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


@pytest.mark.parametrize(
    ("section", "name", "content", "message"),
    [
        ("questions", "q.txt", b" \n\n", "holds no questions"),
        ("questions", "q.txt", b"caf\xe9?", "UTF-8"),
        ("questions", "q.txt", b"abcd\0\0e", "not text"),
        ("questions", "q.csv", b"colour,size\nred,1\n", "questions.question_columns"),
        ("questions", "q.csv", b"question,answer\n,5\n", "no column for the question"),
        ("questions", "missing.jsonl", None, "missing.jsonl"),
        ("documents", "d.md", b"", "holds no text"),
        ("documents", "d.pdf", b"%PDF-1.4 and no more", "cannot be read as a PDF"),
        ("documents", "d.csv", b"colour,size\nred,1\n", "documents.column"),
        ("documents", "d.docx", b"PK", "Give .txt"),
    ],
)
def test_a_bad_source_is_named_with_its_cause(tmp_path, section, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{section}.data: .*{message}"):
        read(section, tmp_path / name)


@pytest.mark.parametrize(("section", "name"), [("questions", "q.jsonl"), ("documents", "d.txt")])
def test_a_huge_source_is_refused_before_torch_is_imported(tmp_path, monkeypatch, section, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(1 << 33)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = diagevo_command("run", "smoke", "--set", f"{section}.data={name}", cwd=tmp_path)
    assert (result.returncode, "larger than the limit of 512 MiB" in result.stderr) == (2, True)
    assert " torch\n" not in result.stderr


@pytest.mark.parametrize("share", [0, 0.1, 0.3, 0.5, 1])
def test_any_first_part_of_the_pool_has_its_share_and_the_rounds_go_through_all_questions(share):
    places = [given_at(place, share) for place in range(100)]
    for size in range(1, 101):
        taken = [number for number in places[:size] if number is not None]
        assert taken == list(range(len(taken)))
        assert abs(len(taken) - share * size) < 1
    size = round(100 * share)
    rounds = [given_order(3 * size or 1, share, 100, number, 0)[:size] for number in (1, 2, 3)]
    assert sorted(number for each in rounds for number in each) == list(range(3 * size))


@pytest.mark.parametrize(
    ("question", "needs"),
    [
        ("According to the passage, who won?", True),
        ("What does the author think of rain?", True),
        ("Which city is mentioned above?", True),
        ("When did he die?", True),
        ("When did Tesla leave his job?", False),
        ("Who is the author of Emma?", False),
        ("What does it take to boil an egg?", False),
    ],
)
def test_a_question_that_leans_on_its_passage_is_recognised(question, needs):
    assert needs_passage(question) is needs


def test_cruxeval_is_an_evaluation_file():
    recipe = load_recipe("smoke", [f"evaluation.data={shared_file('cruxeval_half.jsonl')}"])
    [task] = resolve(recipe.evaluation)
    assert len(task.questions) == 400
    for question in task.questions:
        assert list(mark(question, [f"\\boxed{{{question.answer}}}", "\\boxed{'?!'}"], Task()).correct) == [True, False]


def test_the_estimate_goes_by_the_questions_real_lengths_and_programs_are_tried(tmp_path, capsys):
    rows = [{"code": "def f(x):\n    return 1 // x", "input": str(number)} for number in range(3)]
    settings, peaks = ["run", "cpu-code", "--dry-run", "--gpus", "1xH100"], []
    for more in ([], ["--set", f"questions.data={write_rows(tmp_path / 'p.jsonl', rows)}"]):
        assert main([*settings, *more]) == 0
        printed = capsys.readouterr()
        peaks.append(float(re.search(r"in training +([\d.]+) GB", printed.out)[1]))
    assert peaks[0] <= peaks[1] < 1.5 * peaks[0]
    assert "1 will get no label: program_failed 1" in printed.err
