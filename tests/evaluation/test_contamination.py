import json
import re

import pyarrow as pa
import pytest
from helpers import shared_file, shared_rows

from diagevo.base.files import write_json, write_text
from diagevo.cli import main
from diagevo.evaluation.contamination import overlaps
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.evaluation import Evaluation
from diagevo.recipe.reading import load_recipe
from diagevo.store.tables import write_table


def test_copies_are_found_with_other_numbers_case_or_company(tmp_path, capsys):
    gsm8k = [row["question"] for row in shared_rows("benchmarks/gsm8k.jsonl")]
    questions = [
        "A wholly new question about seven purple giraffes and how many of them can juggle?",
        gsm8k[0].upper(),
        re.sub(r"\d+", "77", gsm8k[10]),
        f"Think carefully.\x1b[2J {gsm8k[20]} Then double your result and subtract the number of days in a week.",
        "How many are there?",
    ]
    write_json(tmp_path / "run.json", {})
    write_text(tmp_path / "recipe.yaml", "extends: smoke\n")
    (tmp_path / "round-002").mkdir()
    rows = [{"id": f"q{n}", "question": text} for n, text in enumerate(questions)]
    write_table(tmp_path / "round-002/curriculum.parquet", dict.fromkeys(rows[0], pa.string()), rows)
    data, output = str(shared_file("benchmarks")), tmp_path / "overlaps.jsonl"
    assert main(["contamination", str(tmp_path), "--tasks", "math", "--data", data, "--output", str(output)]) == 0
    found = [json.loads(line) for line in output.read_text().splitlines()]
    assert [(row["round"], row["id"], row["task"], row["benchmark_id"], row["same_numbers"]) for row in found] == [
        (2, "q1", "gsm8k", 0, True),
        (2, "q2", "gsm8k", 10, False),
        (2, "q3", "gsm8k", 20, True),
    ]
    printed = capsys.readouterr().out
    assert "gsm8k: 3 of 5 curriculum questions overlap" in printed
    assert "\x1b" not in printed


def test_unrelated_benchmarks_do_not_overlap():
    gsm8k = [row["question"] for row in shared_rows("benchmarks/gsm8k.jsonl")]
    assert list(overlaps(gsm8k, [row["problem"] for row in shared_rows("benchmarks/math500.jsonl")], 0.5)) == []


@pytest.mark.parametrize("name", ["cpu-study", "cpu-expressions"])
def test_no_prompt_of_a_study_holds_a_benchmark_question(name):
    recipe = load_recipe(name)
    shown = [example.question for role in (recipe.challenger, recipe.solver) for example in role.prompts.examples]
    shown += [example.user for example in recipe.diagnostician.prompts.examples.extract]
    files = [str(shared_file(f"benchmarks/{name}.jsonl")) for name in ("mawps", "asdiv", "svamp")]
    benchmark = [question.text for task in resolve(Evaluation(data=files)) for question in task.questions]
    assert [match.position for match in overlaps([*shown, benchmark[0]], benchmark, 0.5)] == [len(shown)]


def test_a_short_question_must_match_whole():
    assert [match.position for match in overlaps(["What is 2 + 2?", "What is 3 + 9?", "?"], ["what is 2+2"], 0.5)] == [
        0
    ]
