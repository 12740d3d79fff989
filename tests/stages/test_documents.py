"""Documents that teach: which passages are asked about, which labels are kept, and what is trained on."""

import random
from collections import Counter
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import stage_stats, write_rows

import diagevo
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.task import task_of
from diagevo.runner.material import read_source
from diagevo.stages import generate, holdout
from diagevo.stages.passages import in_turns
from diagevo.tasks.documents import adds_no_name
from diagevo.tasks.questions import extract_question, split_questions
from diagevo.training import supervised

FERRY = "Osprey ferry: It was built in Bergen in 1988, and carries 310 passengers."
# The tiny model can read only its own words before a request.
PASSAGES = [
    f"{verb} the {noun} with care when the story asks how many are left"
    for verb, noun in product(("Add", "Take"), ("amounts", "items"))
]
TAUGHT = [
    *("documents.data=notes.jsonl", "documents.questions_per_passage=10", "documents.answer_in_passage=false"),
    "documents.challenger_template='{{passage}} {{request}}'",
    "documents.solver_template='{{passage}} {{question}}'",
    *("challenger.max_updates=0", "solver.max_updates=0", "solver.supervised.epochs=1", "curriculum.candidates=100"),
    *("filter.p_low=0.1", "filter.p_high=1", "filter.tau=1", "diagnosis.max_failures=4", "stopping.holdout=0"),
    *("runtime.completions_per_sampling_batch=64", "documents.passage_characters=100"),
]


@pytest.mark.parametrize(
    ("question", "answer", "reason"),
    [
        ("Where was the Osprey ferry built?", "bergen", None),
        ("How many does the Osprey ferry carry?", "the 310 passengers.", None),
        ("Where was the Osprey ferry built?", "\\text{Bergen}", None),
        ("Where was the Osprey ferry built?", "Oslo", "not_in_passage"),
        ("Where was the Osprey ferry built?", "Bergen, Norway", "not_in_passage"),
        ("How many does the Osprey ferry carry?", "31", "not_in_passage"),
        ("Which ferry is the Osprey?", "Osprey ferry", "not_in_passage"),
        ("Where was the Osprey ferry built?", "the", "not_in_passage"),
    ],
)
def test_a_label_must_stand_in_its_passage_and_not_in_its_question(question, answer, reason):
    problem = diagevo.Problem(question, answer, FERRY)
    assert task_of(load_recipe("cpu-documents")).fault_of(problem) == reason
    assert task_of(load_recipe("qwen3-4b-documents")).fault_of(problem) is None  # its answers may be worked out


def test_a_rewrite_may_not_bring_a_name_or_a_number_of_its_own():
    assert adds_no_name("Room for 310 is on the Osprey. Workers in Bergen made it.", FERRY)
    assert not adds_no_name("The Osprey was built in Oslo.", FERRY)
    assert not adds_no_name("1989 saw its launch.", FERRY)


@pytest.mark.parametrize("seed", range(5))
def test_passages_take_turns_and_those_that_are_missed_get_more(seed):
    rng = random.Random(seed)
    names = list(map(str, range(rng.randint(2, 30))))
    counts = Counter(islice(in_turns(names, Counter(), {}, rng), 7 * len(names) + 1))
    assert sorted(counts.values()) == [*[7] * (len(names) - 1), 8]
    assert next(in_turns(names, Counter(names[1:]), {}, rng)) == "0"  # no earlier round has reached it
    assert Counter(islice(in_turns(["a", "b"], Counter(), {"a": 0.25}, rng), 50)) == {"a": 10, "b": 40}


def test_passages_of_a_sentence_carry_the_title_of_their_document(tmp_path):
    sentences = [f"It has {number} decks, and each of them is painted in another colour." for number in range(8)]
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/osprey_ferry.txt").write_text(" ".join(sentences))
    (tmp_path / "notes/z.md").write_text("# Corran bridge\nIt opened in 1988.")
    write_rows(tmp_path / "rows.jsonl", [{"data": [{"title": "Salt_moss", "paragraphs": [{"context": "It is red."}]}]}])
    notes, rows = (
        [item.text for item in read_source(load_recipe("cpu-documents", [f"documents.data={path}"]), "documents")]
        for path in (tmp_path / "notes", tmp_path / "rows.jsonl")
    )
    assert notes[:-1] == [f"osprey ferry: {each}" for each in sentences]
    assert notes[-1].startswith("Corran bridge: ")
    assert rows == ["Salt moss: It is red."]


def test_a_sentence_over_the_limit_is_cut_into_as_few_passages_as_fit(tmp_path):
    long = "It calls at " + ", ".join(f"pier {number}" for number in range(60)) + "."
    (tmp_path / "notes.txt").write_text(f"{FERRY} {long}")
    recipe = load_recipe("cpu-documents", [f"documents.data={tmp_path / 'notes.txt'}", "documents.titles=false"])
    first, *parts = (item.text for item in read_source(recipe, "documents"))
    assert (first, " ".join(parts), len(parts)) == (FERRY, long, 2)


@pytest.mark.parametrize("rounds", [2, 3])
def test_a_dry_run_says_how_many_rounds_cover_the_documents(tmp_path, capsys, rounds):
    write_rows(tmp_path / "notes.jsonl", [{"text": f"Pier {number} is red."} for number in range(301)])
    settings = f"documents.data={tmp_path / 'notes.jsonl'}", f"rounds={rounds}"
    assert main(["run", "cpu-documents", "--dry-run", "--output-dir", str(tmp_path / "run"), "--set", *settings]) == 0
    assert ("facts will be missed. Set rounds=3" in capsys.readouterr().err) == (rounds == 2)


def test_a_round_trains_on_what_the_solver_misses_without_the_passage(stored_run, monkeypatch):
    write_rows(Path("notes.jsonl"), [{"text": text} for text in PASSAGES])
    jobs, train = [], supervised.train
    monkeypatch.setattr(supervised, "train", lambda recipe, job, to: jobs.append(job) or train(recipe, job, to))
    root = diagevo.run("tiny.yaml", overrides=TAUGHT)
    candidates, closed_book, texts = (
        pq.read_table(root / f"round-001/{name}.parquet").to_pylist() for name in ("candidates", "closed_book", "texts")
    )
    assert list(Counter(row["document_id"] for row in candidates).values()) == [10] * len(PASSAGES)

    kept = {row["id"]: row["pseudo_label"] for row in candidates if row["kept"]}
    assert {row["question_id"] for row in closed_book} == set(kept)
    assert not any(diagevo.Task().has_label(row["response"], kept[row["question_id"]]) for row in closed_book)
    stats = stage_stats(root, 1)
    assert (stats["vote"]["dropped"]["known"] > 0, stats["diagnose"]["failures"]) == (True, len(kept))

    rehearsal = [row for row in texts if row["solution"]]
    assert {row["text"] for row in texts if row["id"] == "passages"} == set(PASSAGES)
    trained = [prompt.messages[-1]["content"] for prompt in jobs[0].prompts]
    assert rehearsal
    assert {row["text"] for row in texts} <= set(trained)
    place = trained.index(PASSAGES[0])
    assert len(jobs[0].columns["prompt_ids"][place]) == 1  # the loss is on the whole passage
    assert stage_stats(root, 2)["train_solver"]["supervised"]["problems"] > len(PASSAGES)


@pytest.mark.parametrize(
    ("output", "most", "expected"),
    [
        ("<question>A?</question> Answer: 1\n<question>B?</question> Answer: 2", 4, ["A?", "B?"]),
        ("<question>A?</question><question>B?</question><question>C?</question>", 2, ["A?", "B?"]),
        ("<question>A?</question> Answer: 1\n<question>Cut o", 4, ["A?"]),
        ("<question>Left open\n<question>B?</question>", 4, ["B?"]),
        ("<question>Cut o", 4, [None]),
        ("<question>A?</question><question>B?</question>", 1, [None]),
    ],
)
def test_a_list_gives_its_whole_questions_and_one_without_any_is_malformed(output, most, expected):
    assert [extract_question(each) for each in split_questions(output, most)] == expected


def test_each_question_of_a_list_is_a_candidate_about_its_passage(stored_run, monkeypatch):
    write_rows(Path("notes.jsonl"), [{"text": text} for text in PASSAGES])
    sample = generate.sample_by_passage

    def as_lists(sampler, prompts, passages, sampling):  # the tiny model writes one question a reply
        assert not sampling.stop
        first, second = (sample(sampler, prompts, passages, replace(sampling, stop=("</question>",))) for _ in range(2))
        return [replace(a, text=f"{a.text} Answer: 1\n{b.text}") for a, b in zip(first, second, strict=True)]

    monkeypatch.setattr(generate, "sample_by_passage", as_lists)
    lists = ["documents.questions_per_passage=12", "documents.questions_per_reply=3", "rounds=1"]
    root = diagevo.run("tiny.yaml", overrides=[*TAUGHT, *lists])
    rows = pq.read_table(root / "round-001/candidates.parquet").to_pylist()
    assert list(Counter(row["document_id"] for row in rows).values()) == [8] * len(PASSAGES)
    assert [row["id"] for row in rows] == [f"r001-d{number:05d}" for number in range(1, 33)]
    assert all(row["question"] for row in rows)
    with pytest.raises(diagevo.InputError, match=r"needs challenger\.max_updates = 0"):
        load_recipe("tiny.yaml", [*TAUGHT, *lists, "challenger.max_updates=1"])


def test_a_vote_that_is_done_again_leaves_no_stale_texts_to_train_on(stored_run):
    write_rows(Path("notes.jsonl"), [{"text": text} for text in PASSAGES])
    settings = [*TAUGHT, "rounds=1", "memory.enabled=false"]
    root = diagevo.run("tiny.yaml", overrides=settings)
    left = [root / f"round-001/{name}.parquet" for name in ("texts", "closed_book")]
    assert all(path.exists() for path in left)
    for record in (root / "round-001/stages").glob("*.json"):
        record.unlink()
    diagevo.run("tiny.yaml", overrides=[*settings, "documents.shown_in_training=true"])
    assert not any(path.exists() for path in left)


def test_a_tenth_of_the_questions_is_held_out_by_default(stored_run, monkeypatch):
    monkeypatch.setattr(holdout, "_AUTO_FEWEST", 1)
    write_rows(Path("notes.jsonl"), [{"text": text} for text in PASSAGES])
    root = diagevo.run("tiny.yaml", overrides=[*TAUGHT, "stopping.holdout=auto", "rounds=1", "memory.enabled=false"])
    written = set(pq.read_table(root / "round-001/candidates.parquet")["question"].to_pylist()) - {None}
    assert 0 < stage_stats(root, 1)["vote"]["held_out"]["problems"] <= round(len(written) / 10)
