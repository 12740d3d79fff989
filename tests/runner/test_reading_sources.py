"""The user's questions and documents, as they are read before any model loads."""

import gzip
import re
import resource
from functools import partial

import pytest
from helpers import diagevo_command, shared_file, write_rows

from diagevo import InputError, Problem, Task
from diagevo.cli import main
from diagevo.evaluation.marking import mark
from diagevo.evaluation.tasks import resolve
from diagevo.method.given import given_at, given_order
from diagevo.method.voting import labelled_votes
from diagevo.recipe.evaluation import Evaluation
from diagevo.recipe.reading import load_recipe
from diagevo.runner import material
from diagevo.tasks.answers import TextAnswers
from diagevo.tasks.documents import needs_passage
from diagevo.tasks.programs.running import label_of


def read(section, data, *settings):
    return material.read_source(load_recipe("smoke", [f"{section}.data={data}", *settings]), section)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", "Is 1,5 é?\n\n  Why?\nIs  1,5 é? \n".encode()),
        ("q.txt", "Is 1,5 é?\r\nWhy?".encode("utf-16")),
        ("q.txt.gz", gzip.compress("\ufeffIs 1,5 é?\rWhy?".encode(), mtime=0)),
        ("q.csv", 'Question,answer\n"Is 1,5 é?",\nWhy?,\n,\n'.encode()),
        ("q.json", '["Is 1,5 é?", "Why?"]'.encode()),
        ("q.json", '{"version": 2, "questions": [{"question": "Is 1,5 é?"}, {"question": "Why?"}]}'.encode()),
        ("q.jsonl", '{"text": "Is\xa01,5 é?"}\n{"text": "Why?"}'.encode()),
    ],
)
def test_questions_are_the_same_however_they_were_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [item.text for item in read("questions", tmp_path / name)] == ["Is 1,5 é?", "Why?"]


def chat(*texts, system="Be brief."):
    turns = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
    return {"prompt": [{"role": "system", "content": system}, *turns]}


@pytest.mark.parametrize(
    "rows",
    [
        [{"question": "What is the molar mass of CO?"}, {"question": "What is the molar mass of Co?"}],
        [{"code": "def f(s): return s", "input": text} for text in ("'a b'", "'a  b'", "'A b'")],
        [{"code": f"def f(x):\n  if x:\n    pass\n{indent}return 1", "input": "0"} for indent in ("  ", "    ")],
        [chat("2 + 2?", "4", "Double it."), chat("3 + 3?", "6", "Double it.")],
        [chat("Who is it?", system="It is Ida."), chat("Who is it?", system="It is Bo.")],
        [{"article": text, "question": "Who built it?"} for text in ("Ida built it.", "Bo built it.")],
        [{"context": {"title": ["A"], "sentences": [[text]]}, "question": "Who?"} for text in ("Ida.", "Bo.")],
    ],
)
def test_different_questions_stay_different(tmp_path, rows):
    assert len(read("questions", write_rows(tmp_path / "q.jsonl", rows * 2))) == len(rows)


@pytest.mark.parametrize(
    ("row", "call"),
    [
        ({"code": "def f(x): return max(x)", "input": [9, 10]}, "f([9, 10])"),
        ({"code": "def f(x): return x", "input": {"a": None}, "answer": "1"}, "f({'a': None})"),
        ({"code": "def top(n): return low(n)\ndef low(n): return n", "input": 4}, "top(4)"),
        ({"code": "def a(n): return 1\ndef b(n): return 2", "input": "a(n = 5)", "function_name": "a"}, "a(n = 5)"),
        ({"code": "def g(x): return min(inf, Counter(x)[1])", "input": "g([1])", "function_name": "g"}, "g([1])"),
        ({"snippet": "def f(x): return floor(x)", "input": "2.5", "imports": ["from math import floor"]}, "f(2.5)"),
    ],
)
def test_a_row_with_a_program_asks_for_the_call_that_it_means(tmp_path, row, call):
    [item] = read("questions", write_rows(tmp_path / "q.jsonl", [row]))
    assert item.text.endswith(f"What does `{call}` return?")
    assert label_of(item.text).value


@pytest.mark.parametrize(
    "cells",
    [
        {"answer": {"value": "Edda Lind", "aliases": ["Lind"]}},
        {"answer": "Edda Lind", "answer_aliases": ["Lind"]},
        {"answers": {"text": ["Edda Lind", "Lind"], "answer_start": [0, 5]}},
        {"reward_model": {"ground_truth": {"target": ["Edda Lind", "Lind"]}}},
    ],
)
def test_any_alias_of_an_answer_is_right_and_none_reaches_training_unasked(tmp_path, cells):
    file, responses = (
        write_rows(tmp_path / "q.jsonl", [{"question": "Who?", **cells}]),
        [r"\boxed{Lind}", r"\boxed{Bo}"],
    )
    [item] = read("questions", file)
    assert item.problem(trusts_answer=False) == Problem("Who?")
    problem, task = item.problem(trusts_answer=True), TextAnswers()
    assert [task.is_right(problem, each) for each in responses] == [True, False]
    assert labelled_votes(task, problem, ["Lind", "Edda Lind", "Bo"]).votes == (("Edda Lind", 2), ("Bo", 1))
    [question] = resolve(Evaluation(data=[str(file)]))[0].questions
    assert mark(question, responses, task).correct == [True, False]


def test_a_row_with_one_right_and_three_wrong_answers_is_asked_with_all_four(tmp_path):
    wrong = {f"Incorrect Answer {number}": name for number, name in enumerate(["Bergen", "Bodø", "Molde"], 1)}
    file = write_rows(tmp_path / "q.jsonl", [{"Question": "Which is the capital?", "Correct Answer": "Oslo", **wrong}])
    [item] = read("questions", file)
    assert f"{item.answer}. Oslo" in item.text
    assert all(name in item.text for name in wrong.values())


def test_twenty_million_questions_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "q.txt").write_text("Why?\n" * 20_000_000)
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (1 << 30,) * 2)
    result = diagevo_command("run", "smoke", "--set", "questions.data=q.txt", cwd=tmp_path, preexec_fn=cap)
    assert (result.returncode, "limit of 1,000,000 questions" in result.stderr) == (2, True)


def test_a_question_that_is_left_out_and_an_answer_that_is_unreadable_are_counted(tmp_path, capsys):
    rows = [{"question": "A?", "answer": "#DIV/0!"}, {"question": "B?", "answer": 2}, {"question": "C" * 5000}]
    assert [item[1:3] for item in read("questions", write_rows(tmp_path / "q.jsonl", rows))] == [
        ("A?", None),
        ("B?", "2"),
    ]
    warnings = capsys.readouterr().err
    assert "1 answers cannot be read" in warnings
    assert "questions.max_characters" in warnings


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
        ("documents", "d.docx", b"PK", "cannot be read as a DOCX"),
        ("documents", "d.doc", b"PK", "Give .txt"),
        ("questions", "q.jsonl", b'{"code": "def a(x): 1\\ndef b(x): 2", "input": "1"}', "which of .* function_name"),
        ("questions", "q.jsonl", b'{"code": "def f(x, y): 1", "input": [1, 2]}', "takes several"),
        ("questions", "q.jsonl", b'{"code": "def g(x): 1", "input": "g(1)"}', "the whole call or an argument"),
        ("questions", "--split.csv", b"--split,size\nred,1\n", "/--split.csv has no column"),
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
        ("When did it open?", True),
        ("When was it sold to Norway?", True),
        ("According to the report, how many ferries sank?", True),
        ("What is the main finding of the study?", True),
        ("How far is it from Oslo to Bergen?", False),
        ("Why does it rain so often in Bergen?", False),
        ("Is it legal to fish in the Tarn?", False),
        ("Who wrote the text editor Vim?", False),
        ("Who is the hero of the essay Walden?", False),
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
