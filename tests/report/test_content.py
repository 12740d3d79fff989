import random
import re
import shutil
from itertools import combinations, pairwise
from statistics import fmean

import pytest
from helpers import edit_rows, editing
from hypothesis import given
from hypothesis import strategies as st

from diagevo.cli import main
from diagevo.method.filtering import Filter
from diagevo.method.voting import Tally
from diagevo.recipe.evaluation import MATH
from diagevo.report.causes import skills_of
from diagevo.report.charts import kept_area
from diagevo.report.facts import read_facts
from diagevo.report.health import symptoms
from diagevo.report.measures import bigram_diversity, commonest_label, principal_components
from diagevo.report.page import refresh_report
from diagevo.store.schedule import Schedule


def page_of(run):
    assert main(["report", str(run)]) == 0
    return (run / "report.html").read_text().partition("<main>")[2].partition("</main>")[0]


@pytest.mark.parametrize("complete", [0, 1, 3, 5, 8])
def test_an_unfinished_run_has_a_report(stored_run, complete):
    for number, stage in Schedule().steps(2)[complete:]:
        (stored_run / f"round-00{number}/stages/{stage}.json").unlink()
    page, (number, stage) = page_of(stored_run), Schedule().steps(2)[complete]
    assert f"next is round {number} {stage}" in page
    assert ("chart-funnel" in page) == (complete >= 3)
    assert ("No failure has been diagnosed yet" in page) == (complete < 5)
    assert ("The round is unfinished" in page) == (complete == 8)
    assert ("Not measured" in page) == (complete < 5)


def test_what_cannot_be_read_is_named_and_the_rest_is_shown(stored_run, capsys):
    (stored_run / "round-001/candidates.parquet").write_text("cut")
    (stored_run / "round-002/memory.json").unlink()
    with editing(stored_run / "eval/round-002/scores.json") as scores:
        scores["checkpoint"] = "an earlier attempt at this round"
    page, warnings = page_of(stored_run), capsys.readouterr().err
    for name in ("round-001/candidates.parquet", "round-002/memory.json", "another checkpoint"):
        assert name in page
        assert name in warnings
    assert "8 Active causes" in page
    assert "after round 1" in page
    assert str(stored_run) not in page


def test_a_report_that_fails_does_not_stop_a_run(stored_run, capsys):
    (stored_run / "report.html").mkdir()
    assert refresh_report(stored_run)
    assert "was not refreshed" in capsys.readouterr().err


def test_a_folder_that_is_no_run_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == main(["status", str(tmp_path)]) == 2
    assert capsys.readouterr().err.count("run.json") == 2


def test_runs_with_one_name_are_told_apart(stored_run):
    other = shutil.copytree(stored_run, stored_run.parent / "seed-1/v1")
    assert main(["report", str(stored_run), str(other), "v1"]) == 0
    page = (stored_run / "overlay.html").read_text()
    assert (page.count("<h1>work/v1</h1>"), page.count("<h1>seed-1/v1</h1>")) == (1, 1)


@pytest.mark.parametrize(("before", "after", "verdict"), [(0, 1, "Yes"), (1, 0, "No, it got"), (1, 1, "No measurable")])
def test_only_an_interval_clear_of_zero_is_a_change(stored_run, before, after, verdict):
    for name, mark in (("untrained", before), ("round-002", after)):
        [details] = stored_run.glob(f"eval/{name}/details/*")
        edit_rows(details, lambda row, mark=mark: {"correct": [bool(mark)] * 4})
    assert f'<p class="verdict">{verdict}' in page_of(stored_run)


def test_an_average_does_not_hide_a_task_that_fell(stored_run):
    for name, mark in (("untrained", False), ("round-002", True)):
        folder = stored_run / "eval" / name
        [details] = folder.glob("details/*")
        edit_rows(
            shutil.copy(details, folder / "details/other.parquet"), lambda row, mark=mark: {"correct": [mark] * 4}
        )
        edit_rows(details, lambda row, mark=mark: {"correct": [not mark] * 4})
        with editing(folder / "scores.json") as scores:
            scores["tasks"] |= dict.fromkeys(MATH, scores["tasks"]["sums"] | {"details": "details/other.parquet"})
    page = page_of(stored_run)
    assert re.findall(r'class="verdict">(.*?):', page) == ["No, it got worse on sums", "Better on math average"]
    assert re.search(r"What is the solver bad at.*?\(frequency \d+\)", page, re.DOTALL)


def test_scores_of_another_prompt_or_of_a_failed_judge_are_no_verdict(stored_run):
    with editing(stored_run / "eval/round-002/scores.json") as scores:
        task = scores["tasks"]["sums"]
        task["protocol"]["prompts"] = "protocol"
        task.update(judge="j", judged_accuracy={"value": 0.987, "low": 0, "high": 1}, unjudged_responses=3)
    assert '<p class="verdict">Not measured' in page_of(stored_run)
    assert "(judged)" not in (stored_run / "report.html").read_text()
    assert main(["publish", "v1", "--to-dir", "out", "--license", "mit"]) == 0
    card = (stored_run.parent / "out/round-002/solver/README.md").read_text()
    assert ("98.7" in card, "not measured" in card.partition("## Scores")[2]) == (False, True)


def test_two_runs_are_compared_at_the_same_round_and_never_a_model_with_itself(stored_run, capsys):
    shutil.rmtree(shutil.copytree("v1", "behind") + "/eval/round-002")
    assert main(["report", "v1", "behind"]) == main(["compare", "v1", "behind"]) == 0
    assert "A: v1/eval/round-001\nB: behind/eval/round-001" in capsys.readouterr().out
    overlay = (stored_run / "overlay.html").read_text().partition('id="differences"')[2].partition("</table>")[0]
    assert ("after round 1" in overlay, "after round 2" in overlay, "+0.0 (" in overlay) == (True, False, True)
    shutil.rmtree("behind/eval/round-001")
    for a, b in (("behind/eval/untrained", "behind"), ("v1", "behind"), ("v1", "v1/round-002")):
        assert main(["compare", a, b]) == 2


def test_a_causes_story_agrees_with_its_history(stored_run):
    stories = [story for skill in skills_of(read_facts(stored_run)) for story in skill.stories]
    assert sum(story.trained_on for story in stories) == 6
    for step in (step for story in stories for step in story.steps):
        assert step.record.candidates == sum(row["p1"] is not None for row in step.targeted)


def _each_candidate(**changes):
    def spoil(each):
        for number, row in enumerate(each.candidates):
            row.update({key: change(row, number) for key, change in changes.items()} if row["question"] else {})

    return spoil


SPOILERS = {
    "Questions are growing longer": _each_candidate(
        question=lambda row, n: row["question"] + "".join(f" w{n}x{i}" for i in range(9))
    ),
    "Diversity is collapsing": _each_candidate(question=lambda row, n: "Ana has 1 pens and gets 2. How many?"),
    "One answer dominates the labels": _each_candidate(pseudo_label=lambda row, n: ("1", "1.0", r"\text{1}")[n % 3]),
    "Few candidates survive": lambda each: each.stats("vote").update(kept=2),
    "Responses are truncated": lambda each: each.stats("vote")["usage"].update(truncated=60),
    "Groups have no reward spread": lambda each: each.stats("train_solver").update(updates=[{"no_spread_ratio": 0.9}]),
    "Diagnoses are unusable": lambda each: each.stats("diagnose")["outcomes"].update(unusable=5),
}


@pytest.mark.parametrize("title", SPOILERS)
def test_each_way_to_go_bad_gets_its_warning_and_no_other(stored_run, title):
    facts = read_facts(stored_run)
    for each in facts.rounds:
        each.stats("train_solver").update(updates=[{"no_spread_ratio": 0.1}])
        _each_candidate(pseudo_label=lambda row, n: str(n))(each)
    assert symptoms(facts) == []
    SPOILERS[title](facts.rounds[1])
    assert [(symptom.round, symptom.title) for symptom in symptoms(facts)] == [(2, title)]


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=3, max_size=3).map(" ".join), min_size=3, max_size=6))
def test_diversity_is_the_mean_over_all_samples_of_its_size(questions):
    distinct = [len({pair for q in three for pair in pairwise(q.split())}) for three in combinations(questions, 3)]
    assert bigram_diversity(questions, 3) == pytest.approx(fmean(distinct) / 6)


def test_the_drawn_boundary_is_the_filters():
    rng = random.Random(0)
    for _ in range(500):
        low, high = sorted(rng.randrange(1, 20) / 20 for _ in range(2))
        rule, first = Filter(p_low=low, p_high=high, tau=rng.choice([1.0, 1.6, 3.0])), rng.randint(1, 23)
        votes = Tally((("a", first), ("b", rng.randint(0, min(first, 23 - first)))), 23)
        edges = [edge for edge in pairwise(kept_area(low, high, rule.tau)[1:4]) if edge[0][0] < votes.p1 < edge[1][0]]
        inside = any(votes.p2 <= y0 + (y1 - y0) * (votes.p1 - x0) / (x1 - x0) + 1e-9 for (x0, y0), (x1, y1) in edges)
        assert inside == (rule.rejection(votes) is None)


def test_the_map_parts_topics_and_needs_three_different_questions():
    questions = [f"Add {n} {thing}" for n, thing in enumerate("pq")] + [f"Find the area of a {s}" for s in "xy"]
    (a, _), (b, _), (c, _), (d, _) = principal_components(questions)
    assert a * b > 0 < c * d
    assert a * c < 0
    assert principal_components(["Add 1", "Add 22", "Add 3"]) == principal_components([]) == []
    assert commonest_label(["x", "2.0", "2"]) == ("2.0", 2)
