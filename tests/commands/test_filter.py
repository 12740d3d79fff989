import csv
import json

import pandas as pd
import pytest
from helpers import boxed, shared_file, shared_rows, write_rows

import diagevo
from diagevo.cli import main
from diagevo.commands.samples import answer_patterns
from diagevo.tasks.grading.extraction import marked_answer

QUESTIONS = [
    {"question": 'Half of "one",\nas a number?', "answer": "0.5", "responses": [*boxed("1/2", 0.5, 3), ""]},
    {"question": "Two and two?", "answer": "4", "responses": boxed(4, 4, 4, 4)},
    {"question": "Prime?", "answer": "2", "responses": boxed(2, 2, 3, 3)},
]
FLAT = [{"question": q["question"], "answer": q["answer"], "response": r} for q in QUESTIONS for r in q["responses"]]
WIDE = [
    {"Problem": q["question"], "Gold": q["answer"], **dict(zip("abcd", q["responses"], strict=True))} for q in QUESTIONS
]
CHATS = [
    {"prompt": [{"role": "user", "content": row["question"]}], "answer": row["answer"]}
    | {"completion": [{"role": "assistant", "content": row["response"]}]}
    for row in FLAT
]
WRITERS = {
    "a.jsonl": write_rows,
    "a.json": lambda path, rows: path.write_text(json.dumps(rows, indent=1), encoding="utf-16"),
    "a.csv": lambda path, rows: pd.DataFrame(rows).to_csv(path, lineterminator="\r\n", encoding="utf-8-sig"),
    "a.tsv": lambda path, rows: path.write_text("My samples\n\n" + pd.DataFrame(rows).to_csv(sep="\t", index=False)),
    "a.parquet": lambda path, rows: pd.DataFrame(rows).to_parquet(path),
}


def filtered(path, *flags):
    assert main(["filter", str(path), "--output", str(path.with_name("out.jsonl")), *flags]) == 0
    return [json.loads(line) for line in path.with_name("out.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("rows", [QUESTIONS, FLAT, CHATS], ids=["by question", "by response", "messages"])
def test_every_format_and_shape_gives_the_same_result(tmp_path, name, rows):
    WRITERS[name](tmp_path / name, rows)
    found = filtered(tmp_path / name, "--all")
    assert [(row["question"], row["responses"]) for row in found] == [
        (q["question"], q["responses"]) for q in QUESTIONS
    ]
    assert [(row["reason"], row["p1"], row["p2"], row["label_correct"]) for row in found] == [
        ("kept", 0.5, 0.25, True),
        ("too_easy", 1, 0, True),
        ("ambiguous", 0.5, 0.5, True),
    ]


def test_a_total_row_is_named_and_a_fence_is_no_row(tmp_path, capsys):
    table = pd.DataFrame(FLAT).to_csv(index=False)
    (tmp_path / "a.csv").write_text(f"```csv\n{table}```\n")
    assert len(filtered(tmp_path / "a.csv", "--all")) == 3
    (tmp_path / "a.csv").write_text(pd.DataFrame([{"topic": "sum"} | row for row in FLAT]).to_csv(index=False))
    assert len(filtered(tmp_path / "a.csv", "--all")) == 3
    (tmp_path / "a.csv").write_text(f"{table}Total,26,\n")
    assert main(["filter", str(tmp_path / "a.csv"), "--output", str(tmp_path / "out.csv")]) == 2
    assert "line 18: this is a spreadsheet's total" in capsys.readouterr().err


def test_columns_and_the_filter_can_be_named(tmp_path):
    rows = filtered(
        write_rows(tmp_path / "a.jsonl", WIDE), "--response-column", *"abcd", "--tau", "1", "--p-high", "0.6"
    )
    assert [(row["pseudo_label"], row["p1"]) for row in rows] == [("2", 0.5)]
    numbered = [{"question": "?", "Response 1": boxed(1)[0], "Response 2": "[1, 2]"}]
    assert filtered(write_rows(tmp_path / "a.jsonl", numbered))[0]["responses"] == [*boxed(1), "[1, 2]"]


@pytest.mark.parametrize("suffix", ["json", "csv", "tsv", "parquet"])
def test_the_output_can_be_read_again(tmp_path, suffix):
    source, output = write_rows(tmp_path / "a.jsonl", QUESTIONS), tmp_path / f"kept.{suffix}"
    assert main(["filter", str(source), "--output", str(output)]) == 0
    assert filtered(output) == filtered(source) != []
    if suffix == "parquet":
        assert diagevo.load_curriculum(output)[0]["prompt"][-1]["content"] == QUESTIONS[0]["question"]


def test_options_are_part_of_a_question_and_letters_are_voted_on(tmp_path):
    rows = [
        {"question": "Which?", "options": [x, "b"], "responses": [*boxed("A", "(a)"), "The answer is B"]} for x in "xy"
    ]
    assert [(row["question"], row["pseudo_label"]) for row in filtered(write_rows(tmp_path / "a.jsonl", rows))] == [
        (f"Which?\n\nA. {x}\nB. b", "A") for x in "xy"
    ]


@pytest.mark.parametrize(
    ("marker", "response", "answer"),
    [
        ("Final answer:", "Final answer: 3. No: **final answer:** 1,000.\nDone.", "1,000"),
        ("The answer is", "So the answer is:\n$\\boxed{7}$.", "7"),
        ("A:", "A: 4\nDNA: 5\na: 6", "4"),
        ("=>", "x => None", None),
        ("=>", "\\boxed{3}", None),
    ],
)
def test_the_answer_follows_the_last_marker(marker, response, answer):
    assert marked_answer(response, answer_patterns([marker], None)) == answer


def test_a_pattern_finds_tagged_answers(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", [{"question": "?", "responses": [f"<a>\n{n}</a>" for n in (1, 1, 2)]}])
    assert filtered(source, "--answer-pattern", "<a>(.*?)</a>")[0]["pseudo_label"] == "1"


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (WIDE, "", "Its filled columns are: problem, gold, a, b, c, d. Name the right one with --response-column"),
        ([*FLAT, FLAT[-1] | {"answer": "3"}], "", "line 13: 'answer' is '3', but"),
        ([*FLAT, {"response": "x"}], "", "line 13: 'question' is empty"),
        ([*QUESTIONS, {"question": "?", "responses": "['a' 'b']"}], "", "line 4: 'responses' must be a list"),
        ([{"question": "?", "responses": ["It is 3.", "It is 4."]}], "", "--answer-marker"),
        ([QUESTIONS[0] | {"answer": "#DIV/0!"}], "", "line 1: 'answer' is '#DIV/0!', which is no answer"),
        (FLAT[::4], "", "a vote needs several"),
        (FLAT, "--id-column answer_id", "no column 'answer_id'"),
        (FLAT, "--p-low 0.9", "p_low (0.9) is above p_high"),
        (FLAT, "--tau nan", "--tau"),
        (FLAT, "--answer-pattern (", "not a regular expression"),
        (FLAT, "--output {source}", "is the file that is read"),
    ],
)
def test_bad_input_is_named_and_overwrites_nothing(tmp_path, capsys, rows, flags, message):
    source, output = write_rows(tmp_path / "a.jsonl", rows), write_rows(tmp_path / "out.jsonl", ["earlier"])
    assert main(["filter", str(source), "--output", str(output), *flags.format(source=source).split()]) == 2
    assert message in capsys.readouterr().err
    assert output.read_text() == '"earlier"\n'


@pytest.mark.parametrize("name", ["math_8_responses", "gsm8k_one_response_per_row"])
def test_real_outputs_are_voted_on_as_in_a_run(tmp_path, name):
    output, groups = tmp_path / "all.csv", {}
    for row in shared_rows(f"samples/{name}.jsonl"):
        groups.setdefault(row["question"].strip(), []).extend(row.get("responses") or [row["response"]])
    assert main(["filter", str(shared_file(f"samples/{name}.jsonl")), "--output", str(output), "--all"]) == 0
    with output.open(newline="", encoding="utf-8") as file:
        found = {row["question"]: float(row["p1"]) for row in csv.DictReader(file)}
    assert found == {question: diagevo.tally(responses).p1 for question, responses in groups.items()}
