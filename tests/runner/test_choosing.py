"""A run's memory chooses among given and drawn problems."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import write_rows

import diagevo

TASK = """
import diagevo

def question(number):
    return f"Ana has {number} figs. How many?" if number % 4 == 0 else f"Bo packs {number} pens into a box."

class Checked(diagevo.Task):
    def score(self, problem, response):
        return float("pens" in problem.question or len(response) % 2)

class Drawn(Checked):
    def draw(self, count, rng):
        return [diagevo.Problem(question(number)) for number in rng.sample(range(400), count)]

class Steps:
    extract = staticmethod(lambda failures: ["Count the figs"] * len(failures))
    deduplicate = staticmethod(lambda comparisons: [next(iter(each.similar), None) for each in comparisons])
    place = staticmethod(lambda placements: ["Counting"] * len(placements))
    merge = staticmethod(lambda pairs: [None] * len(pairs))
"""


@pytest.mark.parametrize("source", [["task=figs.py:Drawn"], ["task=figs.py:Checked", "questions.data=mine.jsonl"]])
def test_the_second_round_has_more_of_what_the_solver_fails_on(stored_run, source):
    Path("figs.py").write_text(TASK)
    exec(TASK, names := {})
    write_rows(Path("mine.jsonl"), [{"question": names["question"](number)} for number in range(400)])
    settings = ["diagnosis.steps=figs.py:Steps", "memory.nearness=words", "stopping=null", "solver.max_updates=1"]
    root = diagevo.run("tiny.yaml", overrides=[*source, *settings, "runtime.completions_per_sampling_batch=240"])
    first, second = (pq.read_table(root / f"round-00{n}/candidates.parquet").to_pylist() for n in (1, 2))
    assert not any(row["cause_ids"] for row in first)
    assert sum("figs" in row["question"] for row in second) > 0.65 * len(second)  # the source has a quarter
    chosen = [row["question"] for row in second if row["cause_ids"]]
    assert len(chosen) > 20
    assert all("figs" in question for question in chosen)
