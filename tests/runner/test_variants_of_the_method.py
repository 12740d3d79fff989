"""The ablations, baselines and options beyond the paper, as whole runs of the stored tiny model."""

import json
import random
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from helpers import (
    REPOSITORY,
    draw_targets,
    largest_change,
    memory_of,
    proposal_of,
    read_details,
    rule_of,
    stage_stats,
)

import diagevo
from diagevo import Task
from diagevo.cli import main
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.filtering import Filter
from diagevo.method.protocols import Completion, Sampling
from diagevo.method.records import Target
from diagevo.method.targeting import Targeting
from diagevo.method.verification import Verification, Verifier
from diagevo.method.voting import Tally
from diagevo.recipe.changes import differences
from diagevo.recipe.reading import load_recipe

ONE_UPDATE = ["rounds=1", "challenger.max_updates=0", "solver.max_updates=1", "diagnosis.max_failures=2"]


def rows(root, name, number=1):
    return pq.read_table(Path(root, f"round-00{number}", f"{name}.parquet")).to_pylist()


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("recipes/ablations/*.yaml")), ids=lambda path: path.stem)
def test_an_ablation_changes_one_section_of_the_papers_recipe(path):
    changes = differences(*(load_recipe(source).model_dump() for source in ("qwen3-8b", path)))
    assert len({line.partition(".")[0] for line in changes}) == 1


BATCHES = [
    f"{role}.{key}"
    for role in ("challenger", "solver")
    for key in ("max_updates", "prompts_per_update", "optimizer_steps_per_update")
]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("r-zero", ("challenger.max_completion_tokens", "solver.max_passes", "curriculum.enough_questions", *BATCHES)),
        ("shuffled-labels", ()),
    ],
)
def test_a_cpu_baseline_is_the_same_method_as_its_large_form(name, sizes):
    def changed(parent, child):
        return {line.partition(":")[0] for line in differences(parent.model_dump(), child.model_dump())}

    large, small = load_recipe(f"baselines/{name}"), load_recipe(f"baselines/cpu-{name}")
    method = changed(load_recipe("qwen3-8b"), large) - set(sizes)
    assert method
    assert not method & changed(large, small)
    assert changed(load_recipe("cpu-study"), small) <= method


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("only-free", {()}),
        ("only-targeted", {("C1", "C2"), ("C3",)}),
        ("no-stitching", {(), ("C1",), ("C3",)}),
        ("random-stitching", {(), *((active, mastered) for active in ("C1", "C3") for mastered in ("C2", "C4"))}),
    ],
)
def test_what_each_ablation_aims_at(name, expected):
    settings = load_recipe(f"ablations/{name}").targeting
    targets = draw_targets(memory_of([3, 0], [2], [0]), settings, 300, random.Random(0))
    assert {target.cause_ids for target in targets} == expected
    assert set(draw_targets(memory_of([0]), Targeting(epsilon=0.0), 9, random.Random(0))) == {Target()}


def test_the_ablated_filters_and_states():
    tie, lone = Tally((("1", 6), ("2", 6)), 12), Tally((("1", 1),), 12)
    filters = [load_recipe(f"ablations/{name}").filter for name in ("no-filter", "window-only")]
    assert [[rule.rejection(votes) for votes in (tie, lone)] for rule in filters] == [[None, None], [None, "too_hard"]]
    drafts = (
        MemoryDraft(memory_of([3]), load_recipe(name).memory) for name in ("qwen3-8b", "ablations/no-state-changes")
    )
    assert [draft.commit({"C1": [1]}, {}).causes[0].frequency for draft in drafts] == [0, 3]


def test_r_zeros_reward_has_no_floor_and_punishes_the_wrong_format():
    batch = ["a b c d", "a b c d", "w x y z", None], [*(Tally((("1", votes),), 4) for votes in (3, 4, 2)), None]
    assert diagevo.r_zero_reward(*batch, SimpleNamespace(settings=load_recipe("baselines/r-zero"))) == [
        0.25 - 0.5,
        0 - 0.5,
        0.5 - 0.25,
        -1,
    ]


def test_a_run_without_a_memory_needs_no_diagnostician_and_gets_r_zeros_reward(stored_run):
    settings = [
        "memory.enabled=false",
        "diagnostician.name=./absent",
        "embedder.name=./absent",
        "challenger.reward=r_zero",
    ]
    root = diagevo.run("tiny.yaml", overrides=[*settings, "rounds=1", "solver.max_updates=1"])
    stats = stage_stats(root, 1)
    assert (diagevo.load_memory(root).causes, stats["diagnose"]["usage"]["completions"]) == ((), 0)
    # The same first questions as in the stored run, whose reward is twice as steep.
    assert (
        stats["train_challenger"]["updates"][0]["reward"]
        < stage_stats(stored_run, 1)["train_challenger"]["updates"][0]["reward"] / 2
    )


@pytest.mark.parametrize("lora", [[], pytest.param(["lora.rank=2"], marks=pytest.mark.slow)])
def test_a_frozen_challenger_stays_and_shuffled_labels_change_only_the_rewards(stored_run, lora):
    root = diagevo.run("tiny.yaml", overrides=[*ONE_UPDATE, "rounds=2", "solver.shuffle_labels=true", *lora])
    first, second = root.glob("round-*/challenger/*.safetensors")
    assert largest_change(first, second) == 0
    assert lora or largest_change("tiny-model/model.safetensors", first) == 0
    labels, attempts = {row["id"]: row["pseudo_label"] for row in rows(root, "curriculum")}, rows(root, "attempts")
    order = [row["question_id"] for row in attempts[::4]]
    given = dict(zip(order, (labels[other] for other in [*order[1:], order[0]]), strict=True))
    own, shuffled = (
        diagevo.solver_reward([row["response"] for row in attempts], [by[row["question_id"]] for row in attempts])
        for by in (labels, given)
    )
    assert [row["reward"] for row in attempts] == shuffled != own
    assert stage_stats(root, 1)["diagnose"]["failures"] == own.count(-1)


def test_an_option_of_a_later_release_is_a_change_to_a_stored_run(stored_run, capsys):
    assert main(["run", "v1/recipe.yaml", "--set", "solver.shuffle_labels=true", "answers.equality=text"]) == 2
    message = capsys.readouterr().err
    assert "solver.shuffle_labels: was False, is now True" in message
    assert "answers.equality: was 'math'" in message


def test_checks_drop_what_the_solver_doubts_and_voting_goes_on_until_enough_pass():
    class Checker:
        def sample(self, prompts, sampling, n):
            texts = [prompt.messages[-1]["content"] for prompt in prompts]
            doubts = [("ill" in text, "bad" in text and "Proposed answer: 1" in text) for text in texts]
            replies = [["yes", "no", "no"] if any(doubt) else ["yes", "yes", "no"] for doubt in doubts]
            return [
                [Completion('{"reason' if "cut" in text else json.dumps({"verdict": word})) for word in words]
                for text, words in zip(texts, replies, strict=True)
            ]

    verifier = Verifier(Task(), Verification(), Checker(), Sampling(9, 1, 1), "sums", 0)
    solve = lambda wanted: [Completion(f"\\boxed{{{1 + (index == 0)}}}") for _, index in wanted]  # noqa: E731
    pool, names = (
        EarlyStoppingPool(Task(), solve, rule_of(Filter()), 4, checks=[verifier]),
        [*["ill"] * 7, "bad", "cut", "good"],
    )
    pool.add_until_full([proposal_of(str(n), Target(), "", f"{name} {n}") for n, name in enumerate(names)], full=1)
    assert [each.reason for each in pool.candidates] == [*["ill_posed"] * 7, "unverified", "ill_posed", "kept"]
    assert verifier.unusable_replies == 3


def test_a_real_solver_answers_the_checks(stored_run, capsys):
    checks = ["verification.max_completion_tokens=30", "verification.min_share=1", "curriculum.candidates=8"]
    assert main(["run", "tiny.yaml", "--set", *ONE_UPDATE, *checks, "curriculum.max_candidates=8"]) == 1
    assert "ill_posed: lower verification.min_share" in capsys.readouterr().err  # this model never learned to check


@pytest.mark.slow
def test_a_users_format_and_equality_decide_votes_rewards_failures_and_scores(stored_run, capsys):
    Path("rules.py").write_text(
        "def same(a, b):\n    return int(a) % 2 == int(b) % 2\ndef fail(a, b):\n    raise OSError"
    )
    own = [*ONE_UPDATE, r"answers.pattern=is \D*(\d+)", "filter.p_high=1.0"]
    assert main(["run", "tiny.yaml", "--set", *own, "answers.equality=rules.py:absent"]) == 2
    assert main(["run", "tiny.yaml", "--output-dir", "other", "--set", *own, "answers.equality=rules.py:fail"]) == 1
    assert "rules.py:fail (answers.equality) raised OSError()" in capsys.readouterr().err

    root = diagevo.run("tiny.yaml", overrides=[*own, "answers.equality=rules.py:same"])
    parity = lambda text: int(diagevo.extract_answer(text)) % 2  # noqa: E731
    kept = {row["id"]: row for row in rows(root, "candidates") if row["kept"]}
    for row in kept.values():
        assert [vote["count"] for vote in row["votes"]] == sorted(Counter(map(parity, row["responses"])).values())[::-1]
    for row in rows(root, "attempts"):
        assert (row["reward"] == 1) == (parity(row["response"]) == int(kept[row["question_id"]]["pseudo_label"]) % 2)
    assert (
        main(["eval", str(root), "--round", "1", "--data", "sums.jsonl", "--prompts", str(root), "--responses", "8"])
        == 0
    )
    for row in read_details(root / "eval/round-001", "sums"):
        assert row["correct"] == [parity(text) == int(row["answer"]) % 2 for text in row["responses"]]


@pytest.mark.models
@pytest.mark.slow
def test_the_grammar_recipe_runs(tmp_path):
    root = diagevo.run(
        "cpu-grammar", tmp_path, overrides=["rounds=1", "challenger.max_updates=0", "diagnosis.max_failures=1"]
    )
    assert all(row["pseudo_label"][0].isalpha() and '"' in row["question"] for row in diagevo.load_curriculum(root))
    assert {row["reward"] for row in rows(root, "attempts")} == {1, -1}
    assert diagevo.load_memory(root).causes
