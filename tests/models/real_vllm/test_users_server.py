"""What one shared server can show: the proof of the hand-over, the correction, and structured output."""

import json

import pytest
from helpers import STORED, largest_change, stage_stats
from jsonschema import validate
from safetensors.torch import load_file, save_file
from tool_models import SETTINGS, write_task

import diagevo
from diagevo import DiagevoError, InputError
from diagevo.method.diagnosis.prompts import extract_schema
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.models.vllm.client import VllmClient
from diagevo.models.vllm.use import VllmUse
from diagevo.recipe.reading import load_recipe
from diagevo.runner import preflight
from diagevo.store.run_directory import RunDirectory
from diagevo.training import grpo
from diagevo.training.job import Training

USE, ASK = VllmUse(on_users_server=True, reloads=True), Prompt(conversation("", [], "Ask."))


def recipe_of(server, *overrides):
    return load_recipe(STORED / "tiny.yaml", [*server, *overrides])


def sampler_of(recipe, use=USE):
    return load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label="", vllm=use)


def intercept(monkeypatch, route, change):
    """`change` gets the body of each request to that route, on its way to the real server."""
    call = VllmClient._call

    def changed(self, method, path, body=None, *more, **options):
        return call(self, method, path, change(body) if path == route else body, *more, **options)

    monkeypatch.setattr(VllmClient, "_call", changed)


@pytest.mark.parametrize("lora", [[], ["lora.rank=2"]])
def test_a_sound_server_passes_the_proof_and_is_left_with_its_own_weights(server, tmp_path, lora):
    recipe = recipe_of(server, *lora)
    assert preflight.check_vllm(recipe, RunDirectory(tmp_path))
    assert not list(tmp_path.iterdir())
    ours = sampler_of(recipe, None).sample([ASK], Sampling(24, 0, 1))
    assert sampler_of(recipe).sample([ASK], Sampling(24, 0, 1)) == ours


@pytest.mark.parametrize(
    ("stale", "fault"),
    [
        (("layers.", "model.norm"), "keeps its old layers"),
        (("embed_tokens",), "keeps its old embedding"),
        (("lm_head",), "keeps its old output head"),
        (("",), "keeps its old weights"),
        (("layers.1.mlp.down_proj",), "computes with other weights"),
    ],
)
def test_the_proof_names_a_part_that_stays_stale(server, untied, tmp_path, monkeypatch, stale, fault):
    def mixed(body):
        old, new = (load_file(f"{each}/model.safetensors") for each in (untied, body["kwargs"]["weights_path"]))
        kept = {name: weight for name, weight in old.items() if any(part in name for part in stale)}
        save_file(new | kept, tmp_path / "model.safetensors")
        return body | {"kwargs": {"weights_path": str(tmp_path)}}

    intercept(monkeypatch, "/collective_rpc", mixed)
    with pytest.raises(InputError, match=f"The server at runtime.vllm.url {fault}"):
        preflight.check_vllm(recipe_of(server), RunDirectory(tmp_path / "run"))


@pytest.mark.parametrize("fault", ["ignores the adapter", "keeps the old adapter"])
def test_the_proof_names_an_adapter_that_is_not_applied(server, untied, tmp_path, monkeypatch, fault):
    if fault == "ignores the adapter":
        intercept(monkeypatch, "/v1/completions", lambda body: body | {"model": str(untied)})
    else:
        first = {"lora_path": str(tmp_path / ".hand-over/first")}
        intercept(monkeypatch, "/v1/load_lora_adapter", lambda body: body | first)
    with pytest.raises(InputError, match=fault):
        preflight.check_vllm(recipe_of(server, "lora.rank=2"), RunDirectory(tmp_path))


def test_the_proof_sees_another_base_under_the_adapter(server, tmp_path, monkeypatch, untied):
    weights = load_file(untied / "model.safetensors")
    save_file({name: w * ("mlp" not in name) for name, w in weights.items()}, tmp_path / "model.safetensors")
    intercept(monkeypatch, "/collective_rpc", lambda body: body | {"kwargs": {"weights_path": str(tmp_path)}})
    with pytest.raises(InputError, match="does not compute this model as the trainer does"):
        preflight.check_vllm(recipe_of(server, "lora.rank=2"), RunDirectory(tmp_path / "run"))


def test_a_server_of_another_model_or_with_too_short_a_context_is_refused(server, tied, tmp_path):
    with pytest.raises(InputError, match="Start it with this model"):
        preflight.check_vllm(recipe_of(server, f"model.name={tied}"), RunDirectory(tmp_path))
    long = recipe_of(server, "solver.max_completion_tokens=600")
    with pytest.raises(InputError, match=r"context of only 512 tokens.*--max-model-len"):
        preflight.check_vllm(long, RunDirectory(tmp_path))
    with pytest.raises(DiagevoError, match="context of only 512 tokens"):
        sampler_of(long).sample([ASK], long.solver.sampling)


@pytest.mark.parametrize(
    "settings",
    [
        ["solver.top_p=0.8"],
        ["solver.top_p=0.8", "solver.temperature=1.7", "solver.optimizer_steps_per_update=2"],
        ["solver.top_p=0.9", "solver.temperature=0.7", "lora.rank=2", "runtime.activation_checkpointing=true"],
    ],
)
def test_identical_weights_give_ratios_of_one_at_every_update(server, untied, tmp_path, settings):
    recipe = recipe_of(server, "solver.learning_rate=0.01", "solver.stop=[' has']", *settings)

    def reward(completions, **_):
        return [float(index % 2) for index in range(len(completions))]

    job = Training("", recipe.solver, None, [ASK] * 6, {}, 3, reward, 0, Usage(), tmp_path)
    updates = grpo.train(recipe, job, tmp_path / "out/model", USE)
    assert max(update["log_prob_gap"] for update in updates) < 1e-4
    assert [update["importance_weight"] for update in updates] == pytest.approx([1, 1, 1], abs=1e-4)
    assert updates[-1]["kl"] > 1e-3  # so that stale weights would have shown
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model"]


def test_replies_keep_to_their_schema_their_stops_and_their_seeds(server):
    sampler, schema = sampler_of(recipe_of(server)), extract_schema(["C1"])
    asked = Prompt(conversation("", [], "none Extract."), schema=schema)
    whole = [each.text for each in sampler.sample([asked], Sampling(200, 0.7, 1), 8)[0] if each.finish == "stop"]
    assert len(whole) > 4
    for text in whole:
        validate(json.loads(text), schema)
    first, again = sampler.sample([Prompt(ASK.messages, seed=1)] * 2, Sampling(24, 1, 1, ("?",)), 8)
    assert (first, len(set(first)) > 4) == (again, True)
    assert sum(each.text.endswith("?") for each in first) > 4


def test_a_lora_run_samples_every_stage_on_the_server(server, tmp_path):
    settings = ["lora.rank=4", "solver.learning_rate=1e-2", "memory.enabled=false"]
    root = diagevo.run(STORED / "tiny.yaml", tmp_path, overrides=[*server, *settings])
    for stage in ("train_challenger", "train_solver"):
        assert max(update["log_prob_gap"] for update in stage_stats(root, 2)[stage]["updates"]) < 1e-4
    assert {stage["backend"] for stage in stage_stats(root, 2).values()} == {"vllm"}
    assert largest_change(*(root / f"round-00{n}/solver/adapter_model.safetensors" for n in (1, 2))) > 1e-3
    assert not (root / "logs").exists()  # it started no server of its own


def test_a_run_with_tools_trains_on_the_tokens_that_vllm_sampled(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task()
    root = diagevo.run(STORED / "tiny.yaml", overrides=[*SETTINGS, *server, "rounds=2"])
    for stage in ("vote", "train_solver"):
        usage = stage_stats(root, 2)[stage]["usage"]
        assert usage["tool_calls"] - usage["tool_errors"] > 8
    assert max(update["log_prob_gap"] for update in stage_stats(root, 2)["train_solver"]["updates"]) < 1e-3
