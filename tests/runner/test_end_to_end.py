"""Whole runs on real models."""

import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest
from helpers import BASE_MODEL, INSTRUCT_MODEL, largest_change, read_scores, stage_stats, write_rows
from huggingface_hub import hf_hub_download
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

import diagevo
from diagevo.cli import main
from diagevo.method.filtering import Filter
from diagevo.method.partial_votes import is_hopeless
from diagevo.recipe.reading import load_recipe

pytestmark = pytest.mark.models


def rows(root, number, table):
    return pq.read_table(root / f"round-{number:03d}" / f"{table}.parquet").to_pylist()


@pytest.mark.parametrize("role", ["challenger", "solver"])
def test_each_round_trains_both_models_further(smoke_run, role):
    root, _ = smoke_run
    weights = [hf_hub_download(INSTRUCT_MODEL, "model.safetensors")]
    for number in (1, 2):
        weights.append(root / f"round-00{number}" / role / "model.safetensors")
        # One Adam step moves a weight by the learning rate at most; weight decay alone would move it far less.
        assert largest_change(*weights[-2:]) == pytest.approx(5e-6, rel=0.5)
        assert stage_stats(root, number)[f"train_{role}"]["updates"][0]["grad_norm"] > 0.01
    assert largest_change(weights[0], weights[2]) > 9e-6
    assert AutoModelForCausalLM.from_pretrained(weights[2].parent).config.use_cache
    assert AutoTokenizer.from_pretrained(weights[2].parent).chat_template


@pytest.mark.parametrize("number", [1, 2])
def test_the_curriculum_is_what_the_stored_votes_and_the_filter_give(smoke_run, number):
    root, _ = smoke_run
    candidates, curriculum = rows(root, number, "candidates"), diagevo.load_curriculum(root, number)
    for row in (row for row in candidates if row["responses"]):
        result = diagevo.tally(row["responses"])
        assert (result.label, result.p1, result.p2) == (row["pseudo_label"], row["p1"], row["p2"])
        answers = list(map(diagevo.extract_answer, row["responses"]))
        assert result.total == 6 or (row["mode"] == "free" and is_hopeless(Filter(), answers, 6, diagevo.answers_equal))
        assert row["reason"] in ((Filter().rejection(result),) if Filter().rejection(result) else ("kept", "surplus"))
    assert list(curriculum["id"]) == [row["id"] for row in candidates if row["kept"]] != []
    assert len(set(curriculum["question"])) == len(curriculum)
    assert all(row["prompt"][-1]["content"] == row["question"] for row in curriculum)


def test_round_two_is_targeted_by_round_ones_memory(smoke_run):
    root, _ = smoke_run
    assert {row["mode"] for row in rows(root, 1, "candidates")} == {"free"}
    targeted = {cause_id for row in rows(root, 2, "candidates") for cause_id in row["cause_ids"]}
    assert set() < targeted <= {cause.id for cause in diagevo.load_memory(root, 1).causes}
    first, second = (stage_stats(root, number)["generate"]["epsilon"] for number in (1, 2))
    assert first == 1 > second > 0
    voted = [row for row in rows(root, 2, "candidates") if row["p1"] is not None]
    for cause in diagevo.load_memory(root).causes:
        questions = {row["duplicate_of"] or row["id"] for row in voted if cause.id in row["cause_ids"]}
        assert cause.history[-1].candidates == len(questions)
        assert not load_recipe("smoke").diagnostician.prompts.shows(cause.description)


@pytest.mark.parametrize("number", [1, 2])
def test_the_memory_holds_the_trainers_own_failures(smoke_run, number):
    root, _ = smoke_run
    attempts, stats = rows(root, number, "attempts"), stage_stats(root, number)
    assert len(attempts) == stats["train_solver"]["usage"]["completions"] == 16
    assert sum(a["reward"] for a in attempts) / 16 == pytest.approx(stats["train_solver"]["updates"][0]["reward"])
    failed = {(a["question_id"], a["response"]) for a in attempts if a["reward"] == -1}
    causes = diagevo.load_memory(root, number).causes
    evidence = [example for cause in causes for example in cause.evidence if example.round == number]
    assert set() < {(example.question_id, example.failed_response) for example in evidence} <= failed
    assert all(diagevo.solver_reward([e.agreeing_response], [e.pseudo_label]) == [1] for e in evidence)
    assigned = Counter(row["cause_id"] for row in rows(root, number, "diagnoses"))
    assert all(cause.history[-1].failures == assigned[cause.id] for cause in causes)
    assert stats["diagnose"]["unusable_replies"] == {}


def test_the_user_sees_progress_and_a_summary_and_gets_no_pickle_or_tracker_log(smoke_run):
    root, result = smoke_run
    assert "round 2 vote: done in" in result.stdout + result.stderr  # lines within a stage need a slow machine
    summary = result.stdout.partition("Round 2 of 2")[2]
    assert all(
        word in summary for word in ("candidates", "kept", "dropped", "epsilon", "mastered", "completion tokens")
    )
    suffixes = {path.suffix for path in root.rglob("*") if path.is_file() and path.name != ".lock"}
    assert suffixes == {".json", ".yaml", ".parquet", ".safetensors", ".jinja", ".html", ".txt"}
    assert diagevo.load_memory(root).causes[0].id in (root / "report.html").read_text()


def test_a_finished_run_is_left_alone_and_a_changed_recipe_is_refused(smoke_run, capsys):
    root, _ = smoke_run
    written = {path: path.stat().st_mtime_ns for path in root.glob("round-*/*/*")}
    assert main(["run", str(root / "recipe.yaml")]) == 0
    assert capsys.readouterr().out.count("already complete") == 10
    assert main(["run", "smoke", "--output-dir", str(root), "--set", "seed=1"]) == 2
    assert "seed: was 0, is now 1" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_a_pool_that_keeps_nothing_stops_with_advice_and_goes_on_with_a_top_up(stored_run, tmp_path, capsys):
    root = shutil.copytree(stored_run, tmp_path / "run", ignore=shutil.ignore_patterns("round-002", "solver"))
    for stage in ("vote", "train_solver", "diagnose"):
        (root / "round-001/stages" / f"{stage}.json").unlink()
    vote = ["stage", "vote", "tiny.yaml", "--round", "1", "--output-dir", str(root), "--set"]
    first_pool = [row["id"] for row in rows(root, 1, "proposals")]

    # This filter passes only a question that five of six responses leave unanswered.
    assert main([*vote, "filter.p_low=0", "filter.p_high=0.2", "filter.tau=9", "curriculum.max_candidates=44"]) == 1
    message = capsys.readouterr().err
    assert "none of its 44 candidates was kept" in message
    assert "too_easy: raise filter.p_high" in message

    assert main([*vote, "curriculum.min_questions=48", "curriculum.max_candidates=48"]) == 0
    assert "of the 48 questions in curriculum.min_questions survived" in capsys.readouterr().err
    ids = [row["id"] for row in rows(root, 1, "candidates")]
    assert (ids[: len(first_pool)], len(set(ids))) == (first_pool, 48)


def test_a_stock_trainer_trains_on_the_curriculum_with_the_solver_reward(smoke_run, tmp_path):
    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 1, "max_steps": 1}
    config = GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, logging_steps=1, save_strategy="no", **sizes)
    trainer = GRPOTrainer(INSTRUCT_MODEL, diagevo.solver_reward, config, diagevo.load_curriculum(smoke_run[0]))
    trainer.train()
    assert trainer.state.log_history[0]["rewards/solver_reward/mean"] == -1  # one token holds no box


@pytest.mark.slow
def test_a_base_model_trains_with_lora_and_is_scored_before_and_after(tmp_path, capfd):
    rows = [
        {"question": f"Ada has {n} pens and buys 2 more. How many has she now?", "answer": n + 2} for n in range(3, 7)
    ]
    data = [str(write_rows(tmp_path / "pens.jsonl", rows)), str(tmp_path / "absent.csv")]
    recipe = {
        "extends": "smoke",
        "rounds": 1,
        "model": {"name": BASE_MODEL},
        "lora": {"rank": 2},
        "challenger": {"completions_per_prompt": 4, "learning_rate": 1e-4},
        "solver": {"prompts_per_update": 2, "learning_rate": 1e-4},
        "curriculum": {"candidates": 6, "min_questions": 2},
        "diagnosis": {"max_failures": 1},
        "evaluation": {"data": data, "prompts": "solver", "max_completion_tokens": 24},
    }
    root = diagevo.run(recipe, output_dir=tmp_path / "run")
    stages = stage_stats(root, 1)
    had_spread = {
        role: stages[f"train_{role}"]["updates"][0]["no_spread_ratio"] < 1 for role in ("challenger", "solver")
    }
    assert any(had_spread.values())
    for role, learns in had_spread.items():
        model = AutoPeftModelForCausalLM.from_pretrained(root / "round-001" / role)
        # These start at zero.
        assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name) == learns
        assert model.peft_config["default"].r == 2
    first = diagevo.load_curriculum(root)[0]
    assert first["prompt"].endswith(f"User: {first['question']}\n\nAssistant:")
    assert diagevo.load_memory(root).causes

    # A task that cannot be read costs neither the round nor the other task.
    warnings = capfd.readouterr().err
    assert "Training goes on, but the task absent was not scored" in warnings
    assert "the same command catches up" in warnings
    untrained, trained = (read_scores(root / "eval" / name) for name in ("untrained", "round-001"))
    assert trained["checkpoint"].startswith(untrained["checkpoint"] + "+")
    assert all(scores["tasks"]["pens"]["no_answer"] < 1 for scores in (untrained, trained))
    assert main(["compare", str(root / "eval/untrained"), str(root / "round-001")]) == 0
    assert main(["eval", str(root), "--data", data[0], "--prompts", str(root), "--max-tokens", "24"]) == 0
    assert capfd.readouterr().out.count("1 of 1 tasks have stored responses") == 2
