"""A run's models are asked the user's own questions as they were in training."""

import shutil
from pathlib import Path

from helpers import read_scores, write_rows

from diagevo.cli import main


def test_own_files_get_the_runs_prompt_and_benchmarks_the_papers(stored_run, in_process):
    questions = [{"question": f"Bo has 5 pens and gets {n}. How many?", "answer": 5 + n} for n in range(1, 5)]
    data = ["--data", str(write_rows(Path("mine.jsonl"), questions)), "gsm8k=mine.jsonl", "--max-tokens", "16"]
    assert main(["eval", "v1", "--round", "2", *data]) == 0
    assert main(["eval", "v1/round-002/solver", *data, "--output-dir", "inside"]) == 0
    assert main(["eval", shutil.copytree("v1/round-002/solver", "moved"), *data, "--output-dir", "outside"]) == 0
    assert main(["eval", "v1", "--round", "2", *data, "--prompts", "protocol", "--output-dir", "asked"]) == 0
    folders = ("v1/eval/round-002", "inside", "outside", "asked/round-002")
    scores = [read_scores(Path(folder))["tasks"] for folder in folders]
    assert [tasks["mine"]["protocol"]["prompts"] for tasks in scores] == ["solver", "solver", "protocol", "protocol"]
    assert {tasks["gsm8k"]["protocol"]["prompts"] for tasks in scores} == {"protocol"}
    assert scores[0]["mine"]["no_answer"] == 0
    assert scores[0]["mine"]["accuracy"]["value"] > scores[3]["mine"]["accuracy"]["value"]
