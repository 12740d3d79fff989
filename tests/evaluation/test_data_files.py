import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_rows
from hypothesis import given
from hypothesis import strategies as st

from diagevo import InputError
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.evaluation import Evaluation
from diagevo.store.user_files.questions import Question

EXPECTED = [Question('Café: 1, 2; "3"\nWhat next?', "4"), Question("Half of 0.2?", "0.1"), Question("Say NA", "NA")]
ROWS = [{"question": question.text, "answer": question.answer} for question in EXPECTED]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def as_csv(rows=ROWS, header=("question", "answer"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


def questions(path, content=None, **settings):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    [task] = resolve(Evaluation(data=[str(path)], **settings))
    return task.questions


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.jsonl", JSONL),
        ("q.JSONL", ("\n" + JSONL.replace("\n", "\r\n\r\n")).encode("utf-8-sig")),
        ("q.jsonl", JSONL.encode("utf-16")),
        ("q.jsonl", JSONL.replace('"4"', "4.0").replace('"0.1"', "0.1")),
        ("q.json", json.dumps(ROWS, indent=2)),
        ("q.json", "[" + JSONL.replace("\n", ",\n") + "]"),
        ("q.csv", as_csv()),
        ("q.csv", as_csv().replace("\n", "\r\n").encode("utf-8-sig")),
        ("q.csv", as_csv(delimiter=";", quoting=csv.QUOTE_ALL)),
        ("q.csv", as_csv(delimiter="\t").encode("utf-16")),
        ("q.tsv", as_csv(delimiter="\t", header=(" Problem ", "Final Answer"))),
        ("q.csv", "My questions, autumn term\n\n" + as_csv() + ",\n\n"),
        ("q.csv", "sep=;\n" + as_csv(delimiter=";")),
        ("q.csv", as_csv(ROWS[:1]) + as_csv(ROWS[1:])),
    ],
    ids=lambda value: repr(value[:14]),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, content):
    assert questions(tmp_path / name, content) == EXPECTED


@pytest.mark.parametrize("name", ["q.csv", "q.jsonl"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_undecodable_bytes_far_into_a_file_are_refused_with_their_line(tmp_path, name, newline, encoding):
    line = "question,answer" if name == "q.csv" else '{"question": "\u010a", "answer": 1}'
    text = (line + newline) * 5000 + "\udc00" + newline + line
    with pytest.raises(InputError, match="line 5001: the text is neither UTF-8 nor UTF-16"):
        questions(tmp_path / name, text.encode(encoding, "surrogatepass"))


def test_numbers_in_parquet_keep_their_digits(tmp_path):
    table = pa.table({"Question": ["a", "b"], "Answer": pa.array([0.1, 27], pa.float32())})
    pq.write_table(table, tmp_path / "q.parquet")
    assert [question.answer for question in questions(tmp_path / "q.parquet")] == ["0.1", "27"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"question": "Q", "answer": "2 + 2 = 4\n#### 1,004"}, Question("Q", "1,004")),
        ({"problem": "Q", "solution": r"So $\boxed{\frac{1}{2}}$ m."}, Question("Q", r"\frac{1}{2}")),
        ({"question": "Q", "solution": ["Long."], "final_answer": ["$2$"], "context": None}, Question("Q", "$2$")),
        ({"question": "Q", "final_answer": "['$2$']"}, Question("Q", "$2$")),
        ({"question": "Q", "answer": "[1, 2]"}, Question("Q", "[1, 2]")),
        ({"question": "Q", "answer": 0}, Question("Q", "0")),
        ({"Body": "Ten cats.", "Question": "How many?", "Answer": 10.0}, Question("Ten cats. How many?", "10")),
        ({"question": "Q", "options": ["x", "y"], "answer": "(b)"}, Question("Q", "B", "choice", ("x", "y"))),
        ({"question": "Q", "choices": "['x', 'y']", "answer": "y"}, Question("Q", "B", "choice", ("x", "y"))),
    ],
)
def test_the_shapes_of_rows(tmp_path, row, expected):
    assert questions(write_rows(tmp_path / "q.jsonl", [row])) == [expected]


def test_columns_can_be_named(tmp_path):
    content = "Title\nA,B,answer,Key\nOne.,Two?,no,3\n"
    named = questions(tmp_path / "q.csv", content, question_columns=["A", "b"], answer_column="key")
    assert named == [Question("One. Two?", "3")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.xls", "x", "must end in one of"),
        ("q.xlsx", "x", "cannot be read as an Excel workbook"),
        ("q.csv.gz", gzip.compress(as_csv().encode(), mtime=0)[:-9], "cannot be read"),
        ("q.csv", "", "has no rows"),
        ("q.csv", "question,answer\n", "has no rows"),
        ("q.csv", "question,answer\nCafé,1\n".encode("cp1252"), "neither UTF-8 nor UTF-16"),
        ("q.csv", "text,answer\nQ,1\n", "no column for the question .* are: text, answer.*--question-column"),
        ("q.csv", "question,answer,Answer\nQ,1,2\n", "line 1: two columns are named 'answer'"),
        ("q.csv", 'question,answer\n"Q\nQ",1\nHow many?,1,000\n', "line 4: more cells than the header"),
        ("q.csv", 'question,answer\n"Q,1\nR,2\n', "line 2: not CSV"),
        ("q.csv", "question;answer\nQ;3,5\n", "line 2: .*may be a decimal comma"),
        ("q.csv", "question,answer,solution\nQ,1,s\nR,,s\n", "line 3: 'answer' is empty"),
        ("q.jsonl", '{"question": "Q", "answer": 1}\n\n{"question": "Q", "answer": NaN}', "line 3: 'answer' is empty"),
        ("q.jsonl", '{"question": "Q", "answer": 1}\n{"question": "Q", "ans', "line 2: not JSON"),
        ("q.jsonl", '{"question": "\\sqrt{4}", "answer": 2}', "backslash is written twice"),
        ("q.jsonl", '{"question": "Q", "answer": 1, "answer": 2}', "two columns are named 'answer'"),
        ("q.jsonl", '{"question": "Q", "answer": ["1", "2"]}', "is a list of 2"),
        ("q.jsonl", '{"question": {"a": 1}, "answer": 1}', "must be text or a number"),
        ("q.jsonl", '{"question": "Q", "options": ["1", "2"], "answer": 1}', "--first-option 0 or 1 or text"),
        ("q.jsonl", '{"question": "Q", "options": "[\'x\' \'y\' \'z\']", "answer": "A"}', "must be a list of 2 to 26"),
        ("q.json", "[1, 2]", "item 1: a row must be an object"),
        ("q.json", '[[{"question": "Q", "answer": 1}]]', "item 1: a row must be an object"),
        ("q.json", json.dumps(ROWS)[:-1], "line 1: .*Is it cut off"),
        ("q.json", '{"a":' + "[" * 100_000, "nested too deeply"),
        ("q.parquet", "PAR1", "not a whole Parquet file"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        questions(tmp_path / name, content)


@given(st.sampled_from([("q.csv", as_csv()), ("q.jsonl", JSONL)]), st.integers(0, 150), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, file, position, damage):
    name, content = file[0], file[1].encode()
    try:
        read = questions(tmp_path_factory.getbasetemp() / name, content[:position] + damage + content[position + 1 :])
    except InputError as error:
        assert name in str(error)
    else:
        assert read
        assert all(question.text and question.answer for question in read)


@pytest.mark.parametrize(
    ("tasks", "data", "expected"),
    [
        ("gsm8k", [], {"gsm8k": None}),
        ("GSM8K,MATH-500", ["copies"], {"gsm8k": "copies/gsm8k.jsonl", "math500": None}),
        ([], ["copies"], {"gsm8k": "copies/gsm8k.jsonl", "minerva": "copies/minerva_math.csv"}),
        ("bbeh", ["mine.csv"], {"bbeh": "mine.csv"}),
        ([], ["my file, v2.csv"], {"my_file_v2": "my file, v2.csv"}),
        (["bbeh", "gpqa"], ["gpqa=a.csv", "b.csv"], {"bbeh": None, "gpqa_diamond": "a.csv", "b": "b.csv"}),
        ("bbeh", ["mine=a.csv"], {"bbeh": None, "mine": "a.csv"}),
    ],
)
def test_tasks_and_data_find_each_other(tmp_path, monkeypatch, tasks, data, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("gsm8k.jsonl", "minerva_math.csv", "other.jsonl"):
        write_rows(tmp_path / "copies" / name, [])
    resolved = resolve(Evaluation(tasks=tasks, data=data))
    assert {task.name: task.file and task.file.as_posix() for task in resolved} == expected


def test_the_nine_benchmarks_read_their_rows_and_keep_the_protocol(nine_files):
    tasks = {task.name: task for task in resolve(Evaluation(tasks="all", data=[str(nine_files)]))}
    first = {name: task.questions[0].answer for name, task in tasks.items() if name != "gpqa_diamond"}
    assert list(first.values()) == [r"\left( 3, \frac{\pi}{2} \right)", "18", "2", "1.6", "27", "I", "B", "(F)"]
    iron = tasks["gpqa_diamond"].questions[0]
    assert (iron.options["ABCD".index(iron.answer)], sorted(iron.options)) == ("Iron", ["Iron", "Neon", "Tin", "Zinc"])
    protocols = [(t.protocol.max_tokens, t.protocol.responses, t.protocol.temperature) for t in tasks.values()]
    assert protocols == [(4096, 1, 0)] * 4 + [(4096, 32, 1)] + [(8192, 1, 0)] * 4


def test_the_right_option_of_gpqa_has_no_fixed_place(tmp_path):
    wrong = {f"Incorrect Answer {n}": f"w{n}" for n in (1, 2, 3)}
    file = write_rows(
        tmp_path / "gpqa.jsonl", [{"Question": f"Q{n}", "Correct Answer": "c", **wrong} for n in range(200)]
    )
    letters = [question.answer for question in questions(file)]
    assert all(35 < letters.count(letter) < 65 for letter in "ABCD")
    assert letters == [question.answer for question in questions(file)]


XYZ = ("x", "y", "z")


@pytest.mark.parametrize(
    ("cells", "answers", "first"),
    [
        ({"A": "x", "B": "y", "C": "z"}, ["A", "c"], None),
        ({"option_a": "x", "option_b": "y", "option_c": "z", "option_d": None}, ["x", "z"], None),
        ({"options": {"B": "y", "A": "x", "C": "z", "D": None}}, ["A", "C"], None),
        ({"options": "{'A': 'x', 'B': 'y', 'C': 'z'}"}, ["A", "C"], None),
        ({"choices": {"label": ["1", "2", "3"], "text": XYZ}}, ["1", "3"], None),
        ({"choices": XYZ}, [0, 2], None),
        ({"choices": XYZ}, [1, 3], None),
        ({"choices": XYZ}, [0.0, 2.0], 0),
    ],
)
def test_the_shapes_of_options(tmp_path, cells, answers, first):
    file = write_rows(tmp_path / "q.jsonl", [{"question": "Q", **cells, "answer": answer} for answer in answers])
    assert questions(file, first_option=first) == [Question("Q", letter, "choice", XYZ) for letter in "AC"]


def test_a_position_that_may_count_from_0_or_1_needs_the_flag(tmp_path):
    file = write_rows(tmp_path / "q.jsonl", [{"question": "Q", "choices": XYZ, "answer": n} for n in (1, 2)])
    with pytest.raises(InputError, match=r"counts from 0 or counts from 1.*--first-option"):
        questions(file)
    assert [[each.answer for each in questions(file, first_option=n)] for n in (0, 1)] == [["B", "C"], ["A", "B"]]


def test_columns_of_data_are_no_options_and_that_is_said(tmp_path, capsys):
    assert questions(tmp_path / "q.csv", "question,a,b,answer\nAdd 3 and 4,3,4,7\n") == [Question("Add 3 and 4", "7")]
    assert "a, b are not shown as options" in capsys.readouterr().err
