import json

import pytest
from helpers import memory_of, proposal_of

from diagevo import InputError, load_curriculum, load_memory
from diagevo.method.candidates import Candidate
from diagevo.method.records import Target
from diagevo.method.voting import Tally
from diagevo.store import tables
from diagevo.store.run_directory import RunDirectory

KEPT = Candidate(
    proposal_of("a", Target(("C1", "C2")), "out", "π?"), "kept", Tally((("3", 2), ("4", 1)), 4), ("r",) * 4
)


def test_candidates_come_back_as_they_were_written(tmp_path):
    candidates = [
        KEPT,
        Candidate(proposal_of("b", Target(), "junk", None), "malformed"),
        Candidate(proposal_of("c", Target(), "out", "Why?"), "no_answer", Tally((), 2), ("", "")),
        Candidate(proposal_of("d", Target(), "out", "π?"), "duplicate", KEPT.tally, duplicate_of="a"),
    ]
    tables.write_candidates(tmp_path / "candidates.parquet", candidates)
    assert tables.read_candidates(tmp_path / "candidates.parquet") == candidates


@pytest.mark.parametrize("prompt", ["User: π?", [{"role": "user", "content": "π?"}]])
def test_a_curriculum_loads_as_a_dataset(tmp_path, prompt):
    (tmp_path / "round-001").mkdir()
    tables.write_curriculum(
        tmp_path / "round-001/curriculum.parquet", [tables.candidate_row(KEPT) | {"prompt": prompt}]
    )
    labels = {"pseudo_label": "3", "p1": 0.5, "p2": 0.25}
    targets = {"mode": "stitched", "cause_ids": ["C1", "C2"]}
    assert load_curriculum(tmp_path).to_list() == [{"id": "a", "question": "π?", "prompt": prompt, **labels, **targets}]


def test_the_latest_round_is_the_last_that_has_the_file(tmp_path):
    memory_of([1]).save(tmp_path / "round-001/memory.json")
    memory_of([2]).save(tmp_path / "round-002/memory.json")
    (tmp_path / "round-003").mkdir()
    assert (load_memory(tmp_path), load_memory(str(tmp_path), round=1)) == (memory_of([2]), memory_of([1]))
    with pytest.raises(InputError, match=r"Round 3 .* \[1, 2\]"):
        load_memory(tmp_path, round=3)
    with pytest.raises(InputError, match="No round"):
        load_curriculum(tmp_path)
    with pytest.raises(InputError, match="not a directory"):
        load_memory(tmp_path / "elsewhere")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:40], "cannot be read"),
        (lambda text: json.dumps({**json.loads(text), "format_version": 2}), "Upgrade diagevo"),
        (lambda text: json.dumps({**json.loads(text), "nodes": []}), "C1 belongs to N1"),
        (lambda text: text.replace('"active"', '"mastered"'), "mastered with frequency 1"),
        (lambda text: "[]", "format_version"),
    ],
)
def test_a_damaged_memory_is_named(tmp_path, damage, message):
    path = tmp_path / "round-001/memory.json"
    memory_of([1]).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=rf"memory\.json.*{message}"):
        load_memory(tmp_path)


def test_two_runs_cannot_share_a_directory(tmp_path):
    with RunDirectory(tmp_path).claim(), pytest.raises(InputError, match="Another run"), RunDirectory(tmp_path).claim():
        pass


def test_a_users_own_recipe_is_not_overwritten(tmp_path):
    (tmp_path / "recipe.yaml").write_text("mine")
    with pytest.raises(InputError, match="not a run directory"), RunDirectory(tmp_path).claim():
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.yaml"]
