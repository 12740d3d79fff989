"""The user's questions, documents and programs, in whole runs of the stored tiny model and of the CPU recipes."""

import json
from itertools import product
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import EMBEDDER, INSTRUCT_MODEL, launch, stage_stats, write_rows

import diagevo
from diagevo.base.files import sha256
from diagevo.cli import main
from diagevo.method.verification import Verifier
from diagevo.models.embedding import load_embedder
from diagevo.models.passage_index import nearest_passages
from diagevo.recipe.models import EmbeddingModel
from diagevo.runner.material import locate_source

SHORT = ["challenger.max_updates=1", "solver.max_updates=1", "diagnosis.max_failures=2"]
SUMS = {f"Ana has {a} figs and gets {b}. How many?": a + b for a, b in product(range(5, 10), range(1, 5))}
GIVEN = [*SHORT, "questions.data=mine.jsonl", "questions.examples_per_prompt=0"]
# The tiny model can read only its own words before a request.
PASSAGES = [
    f"{verb} the {noun} with care when the story asks how many are left"
    for verb, noun in product(("Add", "Take", "Count"), ("amounts", "items"))
]
DOCUMENTS = [
    *SHORT,
    "documents.data=secret-plans.jsonl",
    "documents.challenger_template='{{passage}} {{request}}'",
    "documents.solver_template='{{passage}} {{question}}'",
    "filter.p_low=0.1",
    "filter.tau=1",
    "solver.max_completion_tokens=24",
]


@pytest.fixture(autouse=True)
def material(stored_run):
    write_rows(Path("mine.jsonl"), [{"question": text, "answer": value} for text, value in SUMS.items()])
    write_rows(Path("secret-plans.jsonl"), [{"text": text} for text in PASSAGES])


def run(name, *settings):
    diagevo.run("tiny.yaml", output_dir=name, overrides=settings)
    return Path(name)


def table(root, number, name):
    return pq.read_table(root / f"round-00{number}/{name}.parquet").to_pylist()


def released_text(root):
    """Everything but the weights, with the tables unpacked."""
    assert main(["publish", str(root), "--to-dir", f"{root}-release"]) == 0
    files = [file for file in Path(f"{root}-release").rglob("*.*") if file.suffix != ".safetensors"]
    return "\n".join(str(pq.read_table(f).to_pylist()) if f.suffix == ".parquet" else f.read_text() for f in files)


def test_given_questions_fill_their_share_feed_the_memory_and_stay_private():
    root = run("mine", *GIVEN, "questions.share=0.25", "diagnosis.max_failures=12", "solver.max_updates=2")
    pools = [[row["question"] for row in table(root, n, "candidates") if row["mode"] == "given"] for n in (1, 2)]
    assert ([len(pool) for pool in pools], {*pools[0], *pools[1]}) == ([10, 10], set(SUMS))
    kept = [row for row in table(root, 1, "curriculum") if row["mode"] == "given"]
    right = sum(row["pseudo_label"] == str(SUMS[row["question"]]) for row in kept)
    assert stage_stats(root, 1)["vote"]["given_labels"] == {"measured": len(kept), "right": right}
    assert any(each.question in SUMS for cause in diagevo.load_memory(root).causes for each in cause.evidence)
    report = (root / "report.html").read_text()
    assert "10 of your questions entered the pool" in report
    assert kept[0]["question"] in report

    text = released_text(root)
    assert [secret for secret in (*SUMS, "mine.jsonl") if secret in text] == []
    assert "The weights learned from private material" in text
    run("more", *GIVEN, "questions.share=0.25", "start.run=mine-release", "rounds=3")
    assert table(Path("more"), 3, "curriculum")


def test_at_a_share_of_one_no_challenger_is_asked_and_answers_change_nothing():
    write_rows(Path("wrong.jsonl"), [{"question": text, "answer": 77} for text in SUMS])
    settings = [*GIVEN, "questions.share=1", "rounds=1", "questions.publish_text=true"]
    root, other = run("right", *settings), run("wrong", *settings, "questions.data=wrong.jsonl")
    stages = stage_stats(root, 1)
    assert [stages[name]["usage"]["completions"] for name in ("train_challenger", "generate")] == [0, 0]
    assert {row["mode"] for row in table(root, 1, "candidates")} == {"given"}
    for name in ("curriculum.parquet", "solver/model.safetensors", "memory.json"):
        assert sha256(root / "round-001" / name) == sha256(other / "round-001" / name)
    assert stages["vote"]["given_labels"]["right"] > stage_stats(other, 1)["vote"]["given_labels"]["right"] == 0
    assert table(root, 1, "curriculum")[0]["question"] in released_text(root)


def test_a_run_resumes_from_its_copy_and_refuses_changed_questions(capsys):
    whole, root = run("whole", *GIVEN), run("parts", *GIVEN, "rounds=1")
    write_rows(Path("mine.jsonl"), [{"question": "Another?"}])
    with pytest.raises(diagevo.InputError, match="has changed since this run began"):
        run("parts", *GIVEN)
    Path("mine.jsonl").unlink()
    run("parts", *GIVEN)
    assert "goes on with its copy" in capsys.readouterr().err
    assert sha256(root / "round-002/candidates.parquet") == sha256(whole / "round-002/candidates.parquet")


@pytest.mark.parametrize("shown", [False, True])
def test_the_solver_votes_with_the_passage_and_trains_as_the_recipe_says(monkeypatch, shown):
    asked, build = {}, diagevo.Task.solver_prompt

    def watched(self, problem):
        stage = json.loads(progress.read_text())["stage"] if (progress := Path("docs/progress.json")).exists() else None
        asked.setdefault(stage, set()).add(bool(problem.passage))
        return build(self, problem)

    monkeypatch.setattr(diagevo.Task, "solver_prompt", watched)
    root = run("docs", *DOCUMENTS, f"documents.shown_in_training={str(shown).lower()}")
    assert (asked["train_challenger"], True in asked["vote"], asked["train_solver"]) == ({True}, True, {shown})
    candidates, curriculum = table(root, 2, "candidates"), table(root, 2, "curriculum")
    assert {row["document_id"] for row in candidates} <= {f"secret-plans.jsonl, row {n} #1" for n in range(1, 7)}
    assert {"with care" in str(row["prompt"]) for row in curriculum} == {shown}
    assert curriculum[0]["document_id"] in (root / "report.html").read_text()
    text = released_text(root)
    assert [secret for secret in (*PASSAGES, "secret-plans") if secret in text] == []
    assert "The weights learned from private material" in text


def test_a_question_that_needs_its_passage_is_dropped_only_where_that_is_hidden(monkeypatch):
    monkeypatch.setattr("diagevo.tasks.documents.needs_passage", lambda question: "figs" in question)
    for shown in ("false", "true"):
        root = run(shown, *DOCUMENTS, "rounds=1", "memory.enabled=false", f"documents.shown_in_training={shown}")
        reasons = {row["reason"] for row in table(root, 1, "candidates") if "figs" in (row["question"] or "")}
        assert reasons == {"needs_passage"} if shown == "false" else "needs_passage" not in reasons


@pytest.mark.models
def test_a_cause_finds_the_passage_that_suits_it_and_passages_are_embedded_once(tmp_path, monkeypatch):
    monkeypatch.setattr("diagevo.models.passage_index._PASSAGES_PER_PART", 4)
    passages = locate_source("solar_system").read_text().split("## ")[1:]
    embedder, causes = (
        load_embedder(EmbeddingModel(name=EMBEDDER), "cpu"),
        ["Recall the rings and Titan", "Know the dwarf planets"],
    )
    found = nearest_passages(causes, passages, 5, embedder, tmp_path / "vectors")
    assert [passages[places[0]].split("\n")[0] for places in found] == ["Saturn", "Pluto"]
    encode, seen = embedder.unit_vectors, []
    monkeypatch.setattr(embedder, "unit_vectors", lambda texts: seen.extend(texts) or encode(texts))
    assert (nearest_passages(causes, passages, 5, embedder, tmp_path / "vectors"), seen) == (found, causes)


def test_a_programs_label_is_its_value_whatever_the_votes_say():
    programs = {f"def f():\n    return {value} * 1\nf()\n# {text}": value for text, value in SUMS.items()}
    questions = [*(f"```python\n{code}\n```\n{code.split('# ')[1]}" for code in programs), "def f(): return 1 / 0\nf()"]
    write_rows(Path("mine.jsonl"), [{"question": text} for text in questions])
    settings = ["labels.rule=execute", "questions.share=1", "filter.p_low=0", "filter.p_high=1", "rounds=1"]
    root = run("code", *GIVEN, *settings, "solver.max_updates=6")
    rows = {row["question"]: row for row in table(root, 1, "candidates")}
    assert [rows[text]["pseudo_label"] for text in questions[:-1]] == [str(value) for value in programs.values()]
    assert rows[questions[-1]]["reason"] == "program_failed"
    for row in map(rows.get, questions[:-1]):
        right = sum(diagevo.extract_answer(text) == row["pseudo_label"] for text in row["responses"])
        assert row["p1"] == pytest.approx(right / 6)


def test_the_two_options_lower_the_challengers_reward_and_the_report_shows_their_shares():
    settings = [*SHORT, "memory.enabled=false", "challenger.repetition_weight=0", "curriculum.candidates=12"]
    checks = ["verification.max_completion_tokens=2", "verification.label_check=null", "verification.min_share=0"]
    arms = {"same": [], "repeats": ["challenger.earlier_rounds_weight=1"], "checks": ["challenger.validity_check=true"]}
    arms["checks"] += checks
    updates = {}
    for name, more in arms.items():
        root = run(name, *settings, *more)
        [updates[name]] = stage_stats(root, 2)["train_challenger"]["updates"]
    assert updates["repeats"]["reward"] < updates["same"]["reward"]
    assert updates["checks"]["ill_posed_ratio"] == 0  # at a min_share of 0, every question passes
    assert stage_stats(root, 2)["vote"]["repeated_share"] > 0
    assert all(name in (root / "report.html").read_text() for name in ('"ill-posed"', '"repeats of earlier rounds"'))


def test_a_question_that_fails_the_validity_check_earns_nothing(monkeypatch):
    monkeypatch.setattr(Verifier, "well_posed", lambda self, problems: [False] * len(problems))
    root = run("run", *SHORT, "memory.enabled=false", "rounds=1", "challenger.validity_check=true")
    [update] = stage_stats(root, 1)["train_challenger"]["updates"]
    assert (update["reward"], update["ill_posed_ratio"]) == (0, 1)


@pytest.mark.slow
def test_all_sources_work_together_on_two_processes():
    settings = [*GIVEN, *DOCUMENTS, "curriculum.reuse_scored_questions=true", "challenger.earlier_rounds_weight=0.5"]
    settings += ["labels.rule=teacher", "teacher.name=tiny-model", "solver.supervised.epochs=1"]
    result = launch("cpu", "run", "tiny.yaml", "--output-dir", "two", "--set", *settings)
    assert result.returncode == 0, result.stderr
    stats = stage_stats(Path("two"), 2)
    assert stats["train_solver"]["supervised"]["problems"] >= stats["vote"]["by_teacher"] == stats["vote"]["kept"]
    rows = table(Path("two"), 2, "candidates")
    assert {(row["mode"] == "given", row["document_id"] is None) for row in rows} == {(True, True), (False, False)}


@pytest.mark.slow
@pytest.mark.models
@pytest.mark.parametrize("recipe", ["cpu-questions", "cpu-documents", "cpu-code"])
def test_a_tiny_version_of_each_cpu_recipe_trains(recipe):
    sizes = ["curriculum.candidates=4", "curriculum.min_questions=1", "solver.max_updates=1", "rounds=1"]
    sizes += ["challenger.max_updates=0", "solver.prompts_per_update=1", "memory.enabled=false"]
    sizes += ["solver.completions_per_prompt=2", "filter.p_low=0.1", "filter.tau=1"]
    if recipe == "cpu-documents":
        sizes += ["curriculum.candidates=8", "solver.supervised.epochs=1", "lora.peft.layers_to_transform=[29]"]
    diagevo.run(recipe, output_dir="run", overrides=[f"model.name={INSTRUCT_MODEL}", *sizes])
    rows = table(Path("run"), 1, "candidates")
    assert stage_stats(Path("run"), 1)["train_solver"]["updates"]
    assert any(row["mode"] == "given" for row in rows) == (recipe == "cpu-questions")
    assert all(row.get("document_id") for row in rows) == (recipe == "cpu-documents")
    if recipe == "cpu-code":
        for row in table(Path("run"), 1, "curriculum"):
            code, call = (
                row["question"].removeprefix("```python\n").removesuffix("` return?").split("\n```\nWhat does `")
            )
            assert row["pseudo_label"] == diagevo.run_program(code, call)
