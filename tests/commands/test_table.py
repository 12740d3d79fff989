import csv
import io
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import pytest
from helpers import editing, stage_stats
from markdown_it import MarkdownIt

from diagevo.cli import main
from diagevo.evaluation.details import read_details, write_details
from diagevo.method.statistics import over_seeds, paired_difference
from diagevo.recipe.reading import dump_recipe, load_recipe


def scored_run(path, seed, right, *overrides, questions=range(100)):
    """A copy of the stored run. Untrained it solves the first 20 questions, and in the end the first `right`."""
    run = Path(shutil.copytree("v1", path))
    (run / "recipe.yaml").write_text(dump_recipe(load_recipe(run / "recipe.yaml", [f"seed={seed}", *overrides])))
    for name, count in (("untrained", 20), ("round-001", 25), ("round-002", right)):
        [file] = run.glob(f"eval/{name}/details/*")
        first = read_details(file)[0]
        write_details(file, [replace(first, question=f"q{n}", correct=[n < count] * 4) for n in questions])
    return run


def table(capsys, *arguments):
    assert main(["table", *arguments, "--format", "csv"]) == 0
    out, err = capsys.readouterr()
    return {row["recipe"]: row for row in csv.DictReader(io.StringIO(out))}, err


def test_seeds_share_a_row_and_other_settings_get_their_own(stored_run, capsys):
    for seed, right in enumerate((40, 44, 51)):
        scored_run(f"ours/seed-{seed}", seed, right)
        scored_run(f"control-s{seed}", seed, 30 + seed, "memory.enabled=false")
    runs = ["ours", "control-s0", "control-s1", "control-s2", "ours/seed-1"]
    rows, warnings = table(capsys, *runs)
    assert list(rows) == ["untrained", "ours", "control"]
    assert "memory.enabled" in warnings
    ours = {key: float(value) for key, value in rows["ours"].items() if key != "recipe"}
    assert (ours["seeds"], ours["round"], ours["sums mean"], ours["sums difference"]) == (3, 2, 45, 25)
    assert ours["sums sd"] == pytest.approx(stdev((40, 44, 51)), abs=0.01)
    # Wider than the spread between seeds alone, which gives 13.8, and than that between questions, which gives 7.9.
    assert 15 < ours["sums high"] - 25 < 17
    stages = [stage for number in (1, 2) for stage in stage_stats(stored_run, number).values()]
    assert ours["tokens"] == sum(stage["usage"]["completion_tokens"] for stage in stages)

    for name in ("control", "control-s1"):
        rows, _ = table(capsys, *runs, "--against", name)
        assert [row["sums difference"] for row in rows.values()] == ["-11.00", "14.00", ""]
    assert table(capsys, "ours", "--round", "1")[0]["ours"]["sums mean"] == "25.00"
    assert main(["table", "ours", "--against", "nobody"]) == main(["table", "tiny-model"]) == 2


def test_one_seed_gives_the_interval_of_compare_and_a_warning(stored_run, capsys):
    rows, warnings = table(capsys, "v1")
    main(["compare", "v1/eval/untrained", "v1", "--json"])
    [change] = json.loads(capsys.readouterr().out)["differences"]
    assert float(rows["v1"]["sums low"]) == pytest.approx(100 * change["b_minus_a"]["low"], abs=0.01)
    assert "only one seed" in warnings


def test_whatever_makes_runs_unlike_is_said(stored_run, capsys):
    scored_run("a/seed-0", 0, 40)
    shutil.rmtree(scored_run("a/seed-1", 1, 50) / "eval/round-002")
    shutil.rmtree(scored_run("a/seed-2", 2, 50) / "eval")
    scored_run("copy", 0, 40)
    other = scored_run("b", 0, 60, "filter.tau=2", questions=range(10, 110))
    with editing(other / "eval/round-002/scores.json") as scores:
        scores["tasks"]["sums"]["protocol"]["max_tokens"] = 99
    rows, warnings = table(capsys, "a", "copy", "b", "--against", "a")
    assert (rows["a"]["seeds"], rows["a"]["round"]) == ("2", "1")
    assert rows["b"]["sums difference"] == f"{100 * 35 / 90:.2f}"
    for text in ("at round 1 of 2", "seed-2 is left out", "copy is left out", "different questions", ": max_tokens"):
        assert text in warnings


def test_a_name_stays_text_in_every_format(stored_run, capsys):
    name = r"=a_b|<i>*50%*&[x](y)\z$"
    scored_run(name, 0, 40)
    assert f"'{name}" in table(capsys, name)[0]
    main(["table", name])
    cells = [t for t in MarkdownIt().enable("table").parse(capsys.readouterr().out) if t.type == "inline"]
    assert [(child.type, child.content) for child in cells[10].children] == [("text", name)]
    main(["table", name, "--format", "latex"])
    assert (
        r"=a\_b\textbar{}\textless{}i\textgreater{}{*}50\%{*}\&{[}x{]}(y)\textbackslash{}z\$ &"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(("seeds", "spread"), [(2, 0.05), (3, 0.1), (5, 0.0)])
def test_the_interval_covers_the_truth_when_seeds_and_questions_both_vary(seeds, spread):
    rng, covered = random.Random(0), []
    for _ in range(300):
        rates = [rng.uniform(0.3, 0.5) for _ in range(60)]
        gains = [rng.choice([0, 0.2]) for _ in rates]
        before = [[rng.random() < rate for rate in rates]]
        lucks = [rng.gauss(0, spread) for _ in range(seeds)]
        after = [[rng.random() < rate + gain + luck for rate, gain in zip(rates, gains, strict=True)] for luck in lucks]
        by_question = paired_difference(before[0], list(map(fmean, zip(*after, strict=True))))
        change = over_seeds(by_question, list(map(fmean, after)))
        covered.append(change.low <= 0.1 <= change.high)
    assert fmean(covered) >= 0.94
