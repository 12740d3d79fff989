"""A small run of the planted world, which fails when the memory does not aim the questions."""

import random
from statistics import fmean

import pytest
from helpers import REPOSITORY

from diagevo.store.tables import read_table


@pytest.fixture
def world(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from planted_world import arms, skills

    return arms, skills


def test_the_majority_is_right_on_scattered_errors_and_wrong_on_the_misconception(world):
    (_, skills), rng = world, random.Random(0)
    for skill in skills.SKILLS:
        question = skills.random_question(rng, skill)
        assert skills.parse(str(question)) == question
        answers = [skills.planted_response(question, rng).split()[-2] for _ in range(300)]
        assert (max(set(answers), key=answers.count) == question.answer) == (skill != skills.MISCONCEPTION)


def test_the_memory_finds_the_planted_weaknesses_and_aims_the_questions_at_them(world, tmp_path):
    arms, skills = world
    # A frozen challenger cannot find the weak skills by its reward, so only targeting can.
    settings = ("challenger.max_updates=0", "memory.contested_above=0.5", "curriculum.candidates=200")
    result = arms.run_arm("diagevo", 1, tmp_path, budget=20_000, more=settings)
    assert result["frequency_on_planted"] > 0.8
    assert result["weak_accuracy"] > result["rounds"][0]["weak_accuracy"] + 0.05

    first, second = (
        read_table(tmp_path / f"diagevo/seed-1/round-00{n}/candidates.parquet").to_pylist() for n in (1, 2)
    )

    def skills_of(row):
        return set((row["question"] or "").split())

    assert fmean(bool(skills_of(row) & set(skills.WEAK)) for row in first) < 0.35
    assert fmean(bool(skills_of(row) & set(skills.WEAK)) for row in second) > 0.6
    contested = [row for row in second if row["reason"] == "contested"]
    assert contested
    assert all(skills.MISCONCEPTION in skills_of(row) for row in contested)
