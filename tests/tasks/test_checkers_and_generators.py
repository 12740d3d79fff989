"""Gold answers, a user's checker and a user's generator, in whole runs of the tiny model and in the commands."""

import json
import re
import runpy
from itertools import product
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import REPOSITORY, boxed, read_details, read_scores, stage_stats, write_rows

import diagevo
from diagevo import InputError, Problem
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.task import task_of
from diagevo.runner.material import read_source

SHORT = ["challenger.max_updates=1", "solver.max_updates=1", "diagnosis.max_failures=3", "curriculum.candidates=16"]
SUMS = [(f"Ana has {a} figs and gets {b}. How many?", a + b) for a, b in product(range(5, 10), range(1, 5))]
TASKS = """
import diagevo

class Even(diagevo.Task):
    def score(self, problem, response):
        answer = self.extract_answer(response) or ""
        return 1.0 if answer.isdigit() and int(answer) % 2 == problem.info["Wanted"].pop() else 0.5

class Sums(diagevo.Task):
    def __init__(self, most=4):
        self.most = most

    def draw(self, count, rng):
        terms = [(rng.randint(5, 9), rng.randint(1, self.most), rng.choice(["Bo", "Cy", "Di"])) for _ in range(count)]
        return [diagevo.Problem(f"{who} has {a} hats and gets {b}. How many?", a + b) for a, b, who in terms]

def brief(completions, pseudo_label, **_):
    return [reward / 2 for reward in diagevo.solver_reward(completions, pseudo_label)]
"""


@pytest.fixture(autouse=True)
def mine(stored_run):
    Path("mine.py").write_text(TASKS)


def table(root, name, number=1):
    return pq.read_table(root / f"round-{number:03d}" / f"{name}.parquet").to_pylist()


def number_in(response):
    answer = diagevo.extract_answer(response) or ""
    return int(answer) if answer.isdigit() else None


def recipe_of(*overrides):
    return load_recipe("tiny.yaml", overrides)


def test_gold_trains_on_a_rows_own_answer_and_votes_on_the_rest(capsys):
    # One more than the truth, so that a label can only have come from the file.
    gold = {question: str(answer + 1) for question, answer in SUMS[::2]}
    rows = [{"question": question, "answer": gold.get(question)} for question, _ in SUMS]
    write_rows(Path("mine.jsonl"), rows)
    settings = [*SHORT, "labels.rule=gold", "questions.data=mine.jsonl", "questions.share=1", "filter.p_low=0.1"]
    root = diagevo.run("tiny.yaml", overrides=settings)
    for number in (1, 2):
        candidates = table(root, "candidates", number)
        for row in (row for row in candidates if row["question"] in gold and row["votes"]):
            assert row["pseudo_label"] == gold[row["question"]]
            assert row["p1"] == [str(number_in(text)) for text in row["responses"]].count(row["pseudo_label"]) / 6
            assert row["reason"] != "ambiguous"
        voted = [row for row in candidates if row["question"] not in gold and row["votes"]]
        assert voted
        assert all(row["p1"] >= (1.6 if row["kept"] else 1) * row["p2"] for row in voted)
        assert stage_stats(root, number)["vote"]["with_own_answer"] > 0
    labels = {row["id"]: row["pseudo_label"] for row in table(root, "curriculum")}
    attempts = table(root, "attempts")
    assert [row["reward"] > 0 for row in attempts] == [
        str(number_in(row["response"])) == labels[row["question_id"]] for row in attempts
    ]
    assert stage_stats(root, 1)["diagnose"]["failures"] == sum(row["reward"] < 0 for row in attempts) > 0
    assert diagevo.load_memory(root).causes

    write_rows(Path("mine.jsonl"), [rows[0] | {"answer": "0"}, *rows[1:]])
    with pytest.raises(InputError, match="has changed since this run began"):
        diagevo.run("tiny.yaml", overrides=[*settings, "rounds=3"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "1 + 1?"}], "no row of .* has an answer"),
        ([{"question": "1 + 1?", "answer": "2"}, {"question": "1 + 1?", "answer": "3"}], "two answers"),
        ([{"question": "1 + 1?", "answer": "2"}, {"question": "1 + 2?", "answer": "#REF!"}], "line 2"),
    ],
)
def test_gold_refuses_answers_that_it_cannot_trust(rows, message):
    write_rows(Path("mine.jsonl"), rows)
    with pytest.raises(InputError, match=message):
        read_source(recipe_of("labels.rule=gold", "questions.data=mine.jsonl"), "questions")


def test_a_checker_decides_the_vote_the_reward_the_failures_and_the_evaluation(capsys):
    rows = [{"question": question, "Wanted": [wanted]} for (question, _), wanted in product(SUMS[:8], (0, 1))]
    write_rows(Path("mine.jsonl"), rows)
    write_rows(Path("test.jsonl"), [{"question": question, "Wanted": [total % 2]} for question, total in SUMS[8:]])
    settings = ["task=mine.py:Even", "questions.data=mine.jsonl", "solver.reward=mine.py:brief", "rounds=1"]
    root = diagevo.run("tiny.yaml", overrides=[*SHORT, *settings, "questions.publish_text=true"])

    def is_right(wanted, response):
        return number_in(response) is not None and number_in(response) % 2 == wanted

    candidates = table(root, "candidates")
    assert (len(candidates), {row["mode"] for row in candidates}) == (16, {"given"})
    assert not any(row["duplicate_of"] or row["pseudo_label"] for row in candidates)
    wanted = {row["id"]: json.loads(row["info"])["Wanted"][0] for row in candidates}
    voted = [row for row in candidates if row["votes"]]
    assert [row["p1"] for row in voted] == [
        sum(is_right(wanted[r["id"]], t) for t in r["responses"]) / 6 for r in voted
    ]
    attempts = table(root, "attempts")
    rewards = [0.5 if is_right(wanted[row["question_id"]], row["response"]) else -0.5 for row in attempts]
    assert [row["reward"] for row in attempts] == rewards
    assert stage_stats(root, 1)["diagnose"]["failures"] == rewards.count(-0.5) > 0

    # The run's copy stands in for the file.
    Path("mine.py").rename("moved.py")
    assert main(["eval", str(root), "--round", "1", "--data", "test.jsonl", "--max-tokens", "16"]) == 0
    details = read_details(root / "eval/round-001", "test")
    marks = [is_right(total % 2, row["responses"][0]) for row, (_, total) in zip(details, SUMS[8:], strict=True)]
    assert [row["correct"][0] for row in details] == marks
    assert 0 < read_scores(root / "eval/round-001")["tasks"]["test"]["accuracy"]["value"] == sum(marks) / len(marks)

    capsys.readouterr()
    assert main(["show", str(root), "--reason", "kept"]) == 0
    assert re.search(r'Info: {"Wanted": \[\d\]}\n.*\d of 6 pass the check', capsys.readouterr().out)
    assert main(["publish", str(root), "--to-dir", "release"]) == 0
    cards = "".join(card.read_text() for card in Path("release").rglob("README.md"))
    assert "checker" in cards
    assert "majority" not in cards

    Path("moved.py").rename("mine.py")
    again = diagevo.run("tiny.yaml", "again", overrides=[*SHORT, "task=mine.py:Even", f"start.curriculum={root}"])
    attempts = table(again, "attempts")
    assert [r["reward"] > 0 for r in attempts] == [is_right(wanted[r["question_id"]], r["response"]) for r in attempts]


def test_a_generators_problems_enter_the_pool_with_their_answers_and_stay_private():
    root = diagevo.run("tiny.yaml", overrides=[*SHORT, "task=mine.py:Sums", "questions.share=0.5", "stopping=null"])
    rounds = [[row for row in table(root, "candidates", n) if row["mode"] == "given"] for n in (1, 2)]
    assert all(2 * len(drawn) in (n := len(table(root, "candidates", i)), n + 1) for i, drawn in enumerate(rounds, 1))
    assert [row["question"] for row in rounds[0]] != [row["question"] for row in rounds[1]]
    voted = [row for drawn in rounds for row in drawn if row["votes"]]
    assert [int(r["pseudo_label"]) for r in voted] == [sum(map(int, re.findall(r"\d", r["question"]))) for r in voted]
    assert main(["publish", str(root), "--to-dir", "release"]) == 0
    assert {pq.read_table(file).num_rows for file in Path("release").rglob("curriculum.parquet")} == {0}


def test_try_draws_the_whole_pool_with_the_tasks_options(capsys):
    settings = ["task=mine.py:Sums", "task_options.most=1", "memory.enabled=false"]
    assert main(["try", "tiny.yaml", "--count", "6", "--json", "--set", *settings]) == 0
    candidates = json.loads(capsys.readouterr().out)["candidates"]
    assert [(row["mode"], "gets 1." in row["question"]) for row in candidates] == [("given", True)] * 6
    for row in candidates:
        assert row["right"] == [str(number_in(text)) == row["pseudo_label"] for text in row["responses"]]


def test_try_stops_votes_as_the_run_does(capsys):
    settings = ["voting.responses_per_question=12", "voting.min_chance_to_keep=0.6", "memory.enabled=false"]
    assert main(["try", "tiny.yaml", "--count", "12", "--json", "--set", *settings]) == 0
    assert min(row["response_count"] or 12 for row in json.loads(capsys.readouterr().out)["candidates"]) < 12


def test_filter_and_diagnose_go_by_the_checker():
    samples = [
        {"question": "Say a number.", "Wanted": [wanted], "response": text}
        for wanted, text in product((0, 1), boxed(1, 3, 5, 7, 2, 4))
    ]
    recipe = {"extends": "tiny.yaml", "task": "mine.py:Even", "diagnosis": {"max_failures": 6}}
    rows = diagevo.filter_samples(samples, recipe, p_high=0.5, all=True)
    assert [(round(6 * row["p1"]), row["reason"], row["pseudo_label"]) for row in rows] == [
        (2, "kept", None),
        (4, "too_easy", None),
    ]
    evidence = [each for cause in diagevo.diagnose(samples, recipe).causes for each in cause.evidence]
    assert evidence
    for each in evidence:
        wanted = int(each.question_id[-1]) - 1
        assert (number_in(each.agreeing_response) % 2, number_in(each.failed_response) % 2) == (wanted, 1 - wanted)


def test_a_checker_gets_the_same_columns_from_a_spreadsheet_as_from_json():
    rows = [
        {"question": "Reach it.", "a": 1, "b": 2.5, "c": True, "target": [[1, "x"]], "Name": "42", "answer": "3"},
        {"question": "Reach it.", "a": None, "b": -1, "c": False, "target": [], "Name": "Bo", "answer": "4"},
    ]
    write_rows(Path("mine.jsonl"), rows)
    Path("mine.csv").write_text(
        "question,a,b,c,target,Name,answer\nReach it.,1,2.5,TRUE,\"[[1, 'x']]\",42,3\nReach it.,,-1,False,[],Bo,4\n"
    )
    others = [{key: value for key, value in row.items() if key not in ("question", "answer")} for row in rows]
    for file in ("mine.jsonl", "mine.csv"):
        items = read_source(recipe_of("task=mine.py:Even", f"questions.data={file}"), "questions")
        assert [item.problem(trusts_answer=False) for item in items] == [Problem("Reach it.", info=e) for e in others]


def test_a_stray_text_among_a_checkers_numbers_is_refused():
    Path("mine.csv").write_text("question;total\nA?;4\nB?;2,5\nC?;12\n")
    with pytest.raises(InputError, match="line 3: 'total' is '2,5'"):
        read_source(recipe_of("task=mine.py:Even", "questions.data=mine.csv"), "questions")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def score(self, problem, response): return None", "must return a number"),
        ("def score(self, problem, response): return 100", "1.0 for a right response"),
        ("def score(self, problem, response): return problem.info['db']", "(?s)KeyError.*questions.share=1"),
        ("def draw(self, count, rng): return ['What?']", "list of diagevo.Problem"),
        ("def draw(self, count, rng): return [diagevo.Problem('What?', info={'a': {1}})]", "JSON"),
        ("def __init__(self, path): ...", "cannot be made"),
    ],
)
def test_a_faulty_task_is_named_with_its_fault(body, message):
    Path("bad.py").write_text(f"import diagevo\nclass Bad(diagevo.Task):\n    {body}")
    with pytest.raises(diagevo.DiagevoError, match=message) as caught:
        task = task_of(recipe_of("task=bad.py:Bad"))
        task.draw(1, None)
        task.is_right(Problem("What?"), "")
    assert "bad.py:Bad" in str(caught.value)


def test_a_task_compares_answers_as_its_recipe_says():
    problem = Problem("Which?", "CO")
    assert task_of(recipe_of("task=mine.py:Sums")).score(problem, r"\boxed{OC}") == 1
    as_text = task_of(recipe_of("task=mine.py:Sums", "answers.equality=text", "answers.pattern=is (.*)"))
    assert [as_text.score(problem, text) for text in ("It is OC", "It is co")] == [0, 1]


def test_the_sql_example_compares_rows_and_lets_a_query_only_read(tmp_path):
    task = runpy.run_path(str(REPOSITORY / "examples/sql_task.py"))["Sql"]()
    settings = ["task=mine.py:Even", f"questions.data={REPOSITORY}/examples/sql_questions.jsonl"]
    problem = read_source(recipe_of(*settings), "questions")[2].problem(trusts_answer=False)
    right = [
        "SELECT DISTINCT kind FROM pets;",
        "With pleasure:\n```sql\nselect kind from pets group by 1 order by 1\n```",
    ]
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) FROM n"
    wrong = ["SELECT kind FROM pets", "SELECT FROM", "", endless, "WITH a AS (SELECT 1) DELETE FROM pets"]
    assert [task.score(problem, text) for text in right + wrong] == [1, 1, 0, 0, 0, 0, 0]
