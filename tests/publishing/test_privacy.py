"""What comes from a user's file is not released, whichever way it has travelled."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import write_rows

import diagevo
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe

pytestmark = pytest.mark.usefixtures("stored_material", "marks")
SHORT = ["challenger.max_updates=0", "solver.max_updates=1"]


def release(root):
    """Return the last round's folder, and all the release's text with its tables unpacked."""
    out = Path(f"{root}-out")
    shutil.rmtree(out, ignore_errors=True)
    assert main(["publish", str(root), "--to-dir", str(out), "--license", "mit", "--weights", "adapter"]) == 0
    files = [file for file in out.rglob("*.*") if file.suffix != ".safetensors" and file.name != "tokenizer.json"]
    texts = (str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text() for file in files)
    return max(out.glob("round-*")), "\n".join(texts)


def run(name, *settings):
    return diagevo.run("lora.yaml", name, overrides=[*SHORT, *settings])


def private_causes(root, source):
    """The causes of `root` that it took over from `source`."""
    taken = {cause.id for cause in diagevo.load_memory(source).causes}
    assert taken
    return [cause for cause in diagevo.load_memory(root).causes if cause.id in taken]


def assert_withheld(root, causes):
    folder, _ = release(root)
    ids, memory = {cause.id for cause in causes}, diagevo.load_memory(folder / "memory")
    assert not ids & {cause.id for cause in memory.causes}
    assert not ids & set(pq.read_table(folder / "memory/causes.parquet")["id"].to_pylist())
    assert not any(ids & set(row["cause_ids"]) for row in diagevo.load_curriculum(folder / "curriculum"))
    assert "The weights learned from private material" in (folder / "solver/README.md").read_text()


@pytest.mark.parametrize(("stored", "source"), [("from-diagnosis", "diagnosis"), ("from-documents", "documents")])
def test_a_stored_run_without_a_mark_releases_nothing_of_what_it_started_from(stored, source):
    assert_withheld(stored, private_causes(stored, source))


def test_a_diagnosis_stays_private_through_two_runs_until_its_owner_allows_it():
    secret = "Zed has 5 hats and gets 2. How many?"
    write_rows(Path("log.jsonl"), [{"question": secret, "answer": 7, "response": r"5 + 2 is \boxed{8}."}] * 4)
    assert main(["diagnose", "log.jsonl", "--recipe", "lora.yaml", "--output", "found"]) == 0
    first = run("first", "start.memory=found", "rounds=1")
    second = run("second", "start.run=first", "rounds=2")
    for root in (first, second):
        assert secret in (max(root.glob("round-*")) / "memory.json").read_text()
        assert_withheld(root, private_causes(root, "found"))
        assert secret not in release(root)[1]
    run("first", "start.memory=found", "rounds=1", "start.publish_text=true")
    folder, text = release(first)
    assert (secret in text, "private material" in text) == (True, False)
    assert not load_recipe(folder / "solver/recipe.yaml").start.publish_text


@pytest.mark.parametrize("source", ["documents", "documents-release"])
def test_documents_stay_private_in_a_run_that_goes_on_without_them(source):
    root = run("more", f"start.run={source}", "start.round=1", "rounds=2")
    assert_withheld(root, diagevo.load_memory(source, 1).causes)


def test_what_was_written_from_documents_is_withheld_and_the_release_still_continues(capsys):
    folder, text = release("documents")
    written = [
        *diagevo.load_curriculum("documents")["question"],
        *(c.description for c in diagevo.load_memory("documents").causes),
    ]
    assert written and [each for each in written if each in text] == []
    assert "private material:** the owner's documents" in (folder / "challenger/README.md").read_text()
    assert "private material:** the owner's documents" in release(run("more", "start.run=documents-out", "rounds=3"))[1]
    assert "private entries" in capsys.readouterr().err


def test_only_what_depends_on_private_questions_is_withheld():
    folder, _ = release("questions")
    rows = diagevo.load_curriculum("questions", 1).to_list()
    released = diagevo.load_curriculum("questions-out", 1).to_list()
    assert released and released == [row for row in rows if row in released and row["mode"] == "free"]
    diagnoses = pq.read_table("questions/round-001/diagnoses.parquet").to_pylist()
    private = {row["cause_id"] for row in diagnoses if "-g" in row["question_id"]} - {None}
    public = {cause.id for cause in diagevo.load_memory("questions", 1).causes} - private
    assert private and {cause.id for cause in diagevo.load_memory("questions-out", 1).causes} == public
    assert "about_hats" not in (folder / "curriculum/README.md").read_text().replace("&#95;", "_")


def test_a_public_source_stays_public():
    root = run("more", "start.memory=v1-release", "rounds=1")
    folder, text = release(root)
    assert diagevo.load_memory(folder / "memory") == diagevo.load_memory(root)
    assert "private material" not in text


def test_tokens_paths_and_file_names_are_in_no_released_file(stored_material):
    secrets = ["hf_" + "x" * 34, "/data/acme/plans.txt", str(stored_material), "layoffs"]
    shutil.copy("sums.jsonl", "layoffs.jsonl")
    settings = ["rounds=1", "evaluation.data=layoffs.jsonl", "memory.enabled=false", "questions.data=mine.jsonl"]
    settings += ["questions.share=1", "questions.publish_text=true", "filter.p_low=0", "filter.tau=1"]
    Path("always.py").write_text(
        "def seven(question, tally):\n    return '7'\n"
    )  # the tiny model cannot read this prompt
    system = f"See {secrets[0]} {secrets[1]} {secrets[2]}/a"
    root = run("run", *settings, f"solver.prompts.system={system}", "labels.rule=always.py:seven")
    assert secrets[0] in str(diagevo.load_curriculum(root)[0]["prompt"])
    folder, text = release(root)
    assert [secret for secret in secrets if secret in text] == []
    assert "See [token] local-folder local-folder" in str(diagevo.load_curriculum(folder / "curriculum")[0]["prompt"])
    assert "| own-test-1 |" in text


def test_a_card_says_what_the_run_did():
    write_rows(Path("labelled.jsonl"), [{"question": "Ana has 5 figs and gets 2. How many?", "pseudo_label": "7"}])
    cards = {
        root: (release(root)[0] / "solver/README.md").read_text()
        for root in (run("labelled", "start.curriculum=labelled.jsonl"), "programs", "signals")
    }
    labelled, programs, plain = cards.values()
    for claim in ("majority", "model-generated", "model-written", "synthetic"):
        assert (claim in labelled, claim in programs, claim in plain) == (False, False, True), claim
    assert "the labels that came with it" in labelled
    assert all(words in programs for words in ("of its owner's questions.", "that the question's program returns"))
