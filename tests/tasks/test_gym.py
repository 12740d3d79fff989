import random
from pathlib import Path

import pytest

from diagevo import InputError
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.task import task_of
from diagevo.tasks.gym import ReasoningGym


def test_draws_are_seeded_and_distinct_and_neighbouring_seeds_share_none():
    task = ReasoningGym({"chain_sum": {"min_digits": 3}, "spell_backward": None})
    first, again, other = (task.draw(40, random.Random(seed)) for seed in (0, 0, 1))
    assert first == again
    assert len({problem.question for problem in first + other}) == 80
    assert {problem.info["metadata"]["source_dataset"] for problem in first} == {"chain_sum", "spell_backward"}


def test_an_easy_level_gives_fewer_problems_rather_than_repeats():
    easy = {"min_terms": 1, "max_terms": 1, "min_digits": 1, "max_digits": 1}
    assert len(ReasoningGym({"chain_sum": easy}).draw(50, random.Random(0))) == 10


def test_the_generators_own_scorer_decides_and_partial_credit_is_a_failure():
    task = ReasoningGym({"countdown": {}})
    [problem] = task.draw(1, random.Random(0))
    assert task.is_right(problem, f"\\boxed{{(({problem.answer}))}}")
    assert 0 < task.score(problem, r"\boxed{1 + 1}") < 1
    assert not task.is_right(problem, r"\boxed{1 + 1}")


@pytest.mark.parametrize("name", ["countdown", "spiral_matrix", "polynomial_multiplication", "n_queens"])
def test_an_answer_is_never_run_as_code(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = ReasoningGym({name: {"n": 5, "max_remove": 3} if name == "n_queens" else {}})
    task.check_before_run([])
    [problem] = task.draw(1, random.Random(0))
    for code in ("open('ran', 'w')", """sin("open('ran', 'w')")""", "9**9**9**9", "[open('ran', 'w')]"):
        assert task.score(problem, f"\\boxed{{{code}}}") == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "datasets", [{}, {"chain_sums": {}}, {"chain_sum": {"terms": 2}}, {"chain_sum": {"min_terms": 0}}]
)
def test_bad_options_are_refused_by_their_key(datasets):
    with pytest.raises(InputError, match=r"task_options\.datasets"):
        ReasoningGym(datasets)


def test_the_recipes_examples_have_the_form_that_its_task_reads():
    recipe = load_recipe("cpu-gym")
    task = task_of(recipe)
    task.check_before_run([])
    assert all(task.extract_answer(example.response) for example in recipe.solver.prompts.examples)
    assert recipe.plugins == {}
