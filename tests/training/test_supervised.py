"""The supervised step: its loss, what it imitates, and whole runs of the tiny model."""

import json
import random
from itertools import product
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from helpers import INSTRUCT_MODEL, STORED, largest_change, stage_stats, write_rows
from transformers import AutoModelForCausalLM, get_linear_schedule_with_warmup
from trl import SFTConfig, SFTTrainer

import diagevo
from diagevo.base.files import sha256
from diagevo.cli import main
from diagevo.method.batching import supervised_updates
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.loading import load_format
from diagevo.recipe.models import LanguageModel
from diagevo.recipe.reading import load_recipe
from diagevo.training import supervised
from diagevo.training.job import Training
from diagevo.training.monitor import Monitor

QUESTIONS = [f"Ana has {a} figs and gets {b}. How many?" for a, b in product(range(5, 10), range(1, 5))]
GOLD = ["labels.rule=gold", "questions.data=mine.jsonl", "questions.share=1", "diagnosis.max_failures=2"]
GOLD += ["curriculum.candidates=10", "solver.supervised.problems_per_step=2", "solver.supervised.learning_rate=3e-3"]


def table(root, name, number=1):
    return pq.read_table(Path(root, f"round-{number:03d}", f"{name}.parquet")).to_pylist()


@pytest.fixture
def unheard_of(stored_run):
    """Every answer is one that the tiny model never gives."""
    write_rows(Path("mine.jsonl"), [{"question": question, "answer": "77"} for question in QUESTIONS])


@pytest.mark.parametrize(("repeats", "as_trees"), [(False, True), (True, True), (False, False)])
def test_it_learns_what_a_plain_loop_on_the_responses_tokens_does(tmp_path, monkeypatch, repeats, as_trees):
    monkeypatch.setattr("diagevo.training.passes.can_be_trees", lambda _: as_trees)
    rng, base = random.Random(0), STORED / "tiny-model"
    prompts = [[5, 6, 7, *rng.choices(range(8, 99), k=rng.randint(2, 6))] for _ in range(12)]
    prompts[1] = prompts[0] if repeats else prompts[1]
    responses = [[9, *rng.choices(range(8, 99), k=rng.randint(0, 5))] for _ in prompts]
    settings = {"solver": {"learning_rate": 1e-3, "weight_decay": 0}, "runtime": {"completions_per_backward_pass": 2}}
    recipe = load_recipe({"model": {"name": str(base)}, **settings}, ["runtime.precision=fp32"])
    masks = [[1, *rng.choices((0, 1, 1), k=len(each) - 1)] for each in responses]  # 0 is a tool's result
    columns = {"prompt_ids": prompts, "completion_ids": responses, "env_mask": masks}
    job = Training("", recipe.solver, None, prompts, columns, 3, None, 0, Usage(), tmp_path)
    updates = supervised.train(recipe, job, tmp_path / "ours")

    model = AutoModelForCausalLM.from_pretrained(base)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0)
    schedule = get_linear_schedule_with_warmup(optimizer, 0, 3)
    for step, update in enumerate(updates):
        rows = list(zip(prompts, responses, masks, strict=True))[4 * step : 4 * step + 4]
        losses = [
            torch.nn.functional.cross_entropy(
                model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1],
                torch.tensor(response),
                reduction="none",
            )[torch.tensor(mask).bool()]
            for prompt, response, mask in rows
        ]
        loss = torch.cat(losses).mean()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        assert (update["loss"], update["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-3)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path / "plain")
    weights = [folder / "model.safetensors" for folder in (base, tmp_path / "plain", tmp_path / "ours")]
    assert largest_change(*weights[:2]) > 1e-3 > 10 * largest_change(*weights[1:])


def test_the_steps_cover_every_epoch_and_suit_the_ranks():
    rng = random.Random(0)
    for _ in range(300):
        problems, ranks, epochs = rng.randint(1, 500), rng.randint(1, 4), rng.randint(1, 4)
        per_step = ranks * rng.randint(1, 8)
        updates, steps, each = supervised_updates(problems, per_step, epochs, ranks)
        assert (each % ranks, each <= per_step, steps <= 10) == (0, True, True)
        assert epochs * problems <= updates * steps * each < 1.2 * epochs * problems + 2 * per_step


@pytest.mark.models
@pytest.mark.parametrize(
    ("layout", "prefill", "text", "stop"),
    list(product(("chat", "plain"), ("", "Answer:"), ("12 figs", "Answer: 3 ="), ((), ("=",)))),
)
def test_a_responses_tokens_are_read_back_as_that_response(layout, prefill, text, stop):
    prompt_format = load_format(LanguageModel(name=INSTRUCT_MODEL, prompt_format=layout))
    prompt = Prompt(conversation("", [], "How many?"), prefill)
    response = prompt_format.as_reply(prompt, text)
    tokens, _ = prompt_format.reply_tokens(prompt, response, stop)
    assert prompt_format.reply(prompt, tokens, stop) == response
    assert (response.startswith(prefill), response.endswith(text), response.count("Answer") <= 1) == (True,) * 3
    assert (tokens[-1] in prompt_format.end_tokens(None)) != (bool(stop) and text.endswith("="))


def test_it_teaches_what_the_solver_never_gets_right_and_replays_it(unheard_of, capsys):
    root = diagevo.run(
        "tiny.yaml", overrides=[*GOLD, "solver.max_updates=0", "solver.supervised.epochs=8", "filter.p_high=1"]
    )
    first, second = (table(root, "curriculum", number) for number in (1, 2))
    assert [(row["p1"], row["solution"]) for row in first] == [(0, "\\boxed{77}")] * 10
    assert not {row["question"] for row in first} & {row["question"] for row in second}
    assert sum(row["p1"] for row in table(root, "candidates", 2)) > 5  # on questions that it was not trained on
    stats = [stage_stats(root, number) for number in (1, 2)]
    assert [each["train_solver"]["supervised"]["problems"] for each in stats] == [10, 2 * len(second)]
    assert (table(root, "attempts"), stats[0]["diagnose"]["failures"]) == ([], 60)
    assert "supervised  problems 10, steps 40, loss from" in capsys.readouterr().out
    assert "imitated right responses to 10 problems" in (root / "report.html").read_text()

    assert main(["run", f"{root}/recipe.yaml", "--set", "questions.publish_text=true"]) == 0
    assert main(["publish", str(root), "--to-dir", "release"]) == 0
    assert "trained with supervised fine-tuning on" in Path("release/round-001/solver/README.md").read_text()
    config = SFTConfig("stock", max_steps=1, use_cpu=True, bf16=False, report_to=[], save_strategy="no")
    stock = SFTTrainer("tiny-model", config, train_dataset=diagevo.load_curriculum("release", round=1))
    learned = [token for token in stock.train_dataset[0]["labels"] if token != -100]
    assert stock.processing_class.decode(learned) == " \\boxed{77}<end>"
    assert stock.train().training_loss > 0


def test_it_imitates_the_best_response_at_hand(stored_run, capsys):
    rows = [
        {"answer": "6", "solution": "5 + 1 is \\boxed{6}."},
        {"answer": "7", "solution": "5 + 2 is 7."},
        {"answer": "8"},
        {"answer": "99", "solution": "It is long. " * 9 + "\\boxed{99}"},
        {"answer": "1234567890" * 5},
    ]
    write_rows(Path("mine.jsonl"), [row | {"question": text} for row, text in zip(rows, QUESTIONS, strict=False)])
    settings = [*GOLD, "rounds=1", "solver.max_updates=0", "filter.p_high=1", "solver.max_completion_tokens=24"]
    root = diagevo.run("tiny.yaml", overrides=[*settings, "memory.enabled=false", "voting.responses_per_question=16"])
    found = {row["pseudo_label"]: row["solution"] for row in table(root, "curriculum")}
    [votes] = [row["responses"] for row in table(root, "candidates") if row["pseudo_label"] == "8"]
    right_vote = next(text for text in votes if diagevo.extract_answer(text) == "8")
    # The last row's label does not fit into a response, so it stays too hard.
    assert found == {"6": rows[0]["solution"], "7": "5 + 2 is 7.\n\\boxed{7}", "8": right_vote, "99": "\\boxed{99}"}


def test_a_killed_stage_resumes_exactly_in_either_kind_of_training(unheard_of, monkeypatch):
    settings = [*GOLD, "rounds=1", "memory.enabled=false", "lora.rank=2", "solver.supervised.epochs=4"]
    whole = diagevo.run("tiny.yaml", "whole", overrides=settings)
    finish, finished = Monitor._finish_update, []

    def finish_and_die(monitor):
        finish(monitor)
        finished.append("grpo" if monitor._job.reward else "supervised")
        if len(monitor.updates) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "_finish_update", finish_and_die)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            diagevo.run("tiny.yaml", "parts", overrides=settings)
    parts = diagevo.run("tiny.yaml", "parts", overrides=settings)
    assert finished == ["supervised"] * 2 + ["grpo"] * 3
    for name in ("solver/adapter_model.safetensors", "attempts.parquet"):
        assert sha256(parts / "round-001" / name) == sha256(whole / "round-001" / name)
    assert json.dumps(stage_stats(parts, 1)["train_solver"]["supervised"]) == json.dumps(
        stage_stats(whole, 1)["train_solver"]["supervised"]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["solver.max_updates=0"], "unless solver.supervised"),
        (["solver.supervised.epochs=1", "solver.shuffle_labels=true"], "this control withholds"),
        (["solver.supervised.answer_template=It is 4."], "must contain {{answer}}"),
    ],
)
def test_a_recipe_that_cannot_learn_as_it_says_is_refused(settings, message):
    with pytest.raises(diagevo.InputError, match=message):
        load_recipe("smoke", settings)
