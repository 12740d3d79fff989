import dataclasses
import math

import pytest
import torch
from datasets import Dataset
from helpers import INSTRUCT_MODEL, STORED, largest_change, responses_with, shared_rows
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TrainingArguments
from trl import GRPOConfig, GRPOTrainer

from diagevo import ChallengerReward, DiagevoError, InputError
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.recipe.reading import load_recipe
from diagevo.training import grpo, passes
from diagevo.training import trainer as shared
from diagevo.training.options import grpo_options
from diagevo.training.packed_trainer import PackedGRPOTrainer

# Options of features that the chosen ones switch off, and options that do not touch the result.
INERT_PREFIXES = ("vllm_", "sapo_", "vespo_", "entropy_", "ref_model_", "log_", "transformers_continuous_")
INERT = {
    "model_init_kwargs",
    "num_generations_eval",
    "ds3_gather_for_generation",
    "pad_to_multiple_of",
    "generation_batch_size",
    "generation_kwargs",
    "chat_template_kwargs",
    "cache_implementation",
    "reward_weights",
    "max_tool_calling_iterations",
    "num_completions_to_print",
    "use_transformers_paged",
}


def paper_options(*overrides, prompts=256):
    recipe = load_recipe("qwen3-4b", ["runtime.device=cpu", *overrides])
    return grpo_options(recipe, recipe.solver, updates=12, prompts_per_update=prompts, seed=0)


def test_no_grpo_option_is_left_to_trls_default():
    names = {f.name for f in dataclasses.fields(GRPOConfig)} - {f.name for f in dataclasses.fields(TrainingArguments)}
    assert {name for name in names - INERT - set(paper_options()) if not name.startswith(INERT_PREFIXES)} == set()


def test_trl_receives_the_papers_settings(tmp_path):
    config = GRPOConfig(output_dir=str(tmp_path), **paper_options())
    assert (config.generation_batch_size, config.num_generations, config.max_steps) == (256 * 8, 8, 12)
    assert (config.learning_rate, config.weight_decay, config.beta) == (1e-6, 1e-2, 1e-2)
    assert (config.loss_type, config.lr_scheduler_type, config.top_p) == ("grpo", "constant", 0.99)
    assert (config.use_bias_correction_kl, config.report_to) == (False, [])


def test_the_size_of_a_pass_never_changes_the_size_of_an_update():
    options = paper_options("runtime.completions_per_backward_pass=5", prompts=7)
    assert (options["per_device_train_batch_size"], options["gradient_accumulation_steps"]) == (4, 14)


def save_small_model(path, architecture="llama", **settings):
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(INSTRUCT_MODEL)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), num_hidden_layers=2, initializer_range=0.2, **sizes, **settings
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return str(path)


def stock_config(tmp_path, **options):
    sizes = {"per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 8, "max_steps": 1}
    return GRPOConfig(output_dir=str(tmp_path), use_cpu=True, bf16=False, save_strategy="no", **sizes, **options)


@pytest.mark.models
@pytest.mark.parametrize(("architecture", "settings"), [("llama", {}), ("mistral", {"sliding_window": 2})])
def test_packing_gives_trls_log_probabilities_and_gradients(tmp_path, architecture, settings):
    trainer = PackedGRPOTrainer(
        save_small_model(tmp_path / "model", architecture, **settings),
        reward_funcs=lambda **_: [],
        args=stock_config(tmp_path, temperature=0.7),
        train_dataset=Dataset.from_dict({"prompt": ["a"]}),
    )
    ids = torch.tensor(
        [[5, 6, 7, 8, 20, 21, 22], [5, 6, 7, 8, 20, 30, 0], [0, 5, 6, 9, 40, 0, 0], [0, 0, 0, 5, 6, 7, 8]]
    )
    results = []
    for owner in (PackedGRPOTrainer, GRPOTrainer):
        trainer.model.zero_grad()
        log_probs, entropy, _ = owner._get_per_token_logps_and_entropies(
            trainer, trainer.model, ids, (ids > 0).long(), 3, batch_size=3, compute_entropy=True
        )
        (log_probs * torch.arange(1, 5)[:, None]).sum().backward()
        results.append([log_probs, entropy, *(weight.grad.clone() for weight in trainer.model.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.models
def test_the_challenger_reward_drops_into_a_stock_trainer(tmp_path):
    prompt = "<question>What is 2 + 2?</question>\n<question>What is 5 + 1?</question>\n<question>What is 3 + 4?"
    reward = ChallengerReward(
        lambda asked: [responses_with(1, 1)] * len(asked), repetition_weight=0.25, prefill="<question>What is 3 + 4?"
    )
    config = stock_config(tmp_path, temperature=0.1, logging_steps=1)
    config.max_completion_length = 3  # "</question>"
    trainer = GRPOTrainer(INSTRUCT_MODEL, reward, config, Dataset.from_dict({"prompt": [prompt]}))
    trainer.train()
    logged = trainer.state.log_history[0]
    # Four equal questions: the most uncertainty, less the weighted share of one cluster.
    assert (logged["malformed_ratio"], logged["rewards/challenger_reward/mean"]) == (0, 0.75)


def train(tmp_path, reward, *overrides, start=None, name="trained"):
    model = save_small_model(tmp_path / "model")
    settings = {"model": {"name": model}, "solver": {"completions_per_prompt": 4, "max_completion_tokens": 5}}
    recipe = load_recipe(settings, ["runtime.device=cpu", *overrides])
    prompts = [Prompt(conversation("", [], text), prefill=text) for text in "ABCD"]
    job = grpo.Training("test", recipe.solver, start, prompts, {"tag": list("ABCD")}, 2, reward, 0, Usage(), tmp_path)
    return grpo.train(recipe, job, tmp_path / name)


def alternating(completions, **_):
    return [float(index % 2) for index in range(len(completions))]


@pytest.mark.models
def test_each_update_rewards_fresh_completions_of_its_own_prompts(tmp_path):
    seen = []

    def reward(completions, tag, **_):
        seen.append(list(zip(tag, completions, strict=True)))
        return alternating(completions)

    updates = train(tmp_path, reward, "report_to=tensorboard")
    assert ["".join(tag for tag, _ in batch) for batch in seen] == ["AAAABBBB", "CCCCDDDD"]
    assert all(text.startswith(tag) for batch in seen for tag, text in batch)
    assert len({text for batch in seen for _, text in batch}) == 16
    assert [(update["reward"], update["truncated_ratio"]) for update in updates] == [(0.5, 1.0)] * 2
    assert list(tmp_path.rglob("events.out.tfevents*"))


@pytest.mark.models
def test_computing_in_bf16_keeps_a_step_of_one_millionth(tmp_path):
    train(tmp_path, alternating, "runtime.precision=bf16", "solver.weight_decay=0")
    change = largest_change(tmp_path / "model/model.safetensors", tmp_path / "trained/model.safetensors")
    assert 1e-6 <= change <= 2.5e-6


@pytest.mark.models
def test_an_adapter_is_continued_with_its_start_as_the_reference(tmp_path):
    lora = ("lora.rank=2", "solver.learning_rate=0.01")
    train(tmp_path, alternating, *lora)
    first, second = train(tmp_path, alternating, *lora, start=tmp_path / "trained", name="continued")
    assert first["kl"] == pytest.approx(0, abs=1e-6)
    assert second["kl"] > 1e-5
    assert (
        0 < largest_change(*(tmp_path / name / "adapter_model.safetensors" for name in ("trained", "continued"))) < 0.03
    )
    assert not [path for path in (tmp_path / "continued").iterdir() if path.is_dir()]


def test_saving_an_adapter_does_not_ask_the_hub(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("peft.utils.save_and_load.check_file_exists_on_hf_hub", lambda *names: asked.append(names))
    recipe = load_recipe({"model": {"name": str(STORED / "tiny-model")}, "lora": {"rank": 2}})
    model = shared._adapted(recipe, None, 0)
    model.peft_config["default"].base_model_name_or_path = "some/model"
    model.save_pretrained(tmp_path, **shared.saving_options(model))
    assert not asked
    with pytest.warns(UserWarning, match="vocabulary"):
        model.save_pretrained(tmp_path)
    assert asked


@pytest.mark.models
def test_lora_modules_that_the_model_lacks_are_named(tmp_path):
    with pytest.raises(InputError, match=r"lora\.target_modules"):
        train(tmp_path, alternating, "lora.target_modules=[nowhere]")


@pytest.mark.models
def test_a_ruined_model_is_not_saved(tmp_path, monkeypatch):
    loss = GRPOTrainer.compute_loss
    monkeypatch.setattr(GRPOTrainer, "compute_loss", lambda *args, **kwargs: loss(*args, **kwargs) * math.nan)
    with pytest.raises(DiagevoError, match="not finite at update 1"):
        train(tmp_path, alternating)
    assert not (tmp_path / "trained").exists()


@pytest.mark.parametrize("as_trees", [True, False])
@pytest.mark.parametrize(("loss_type", "beta"), [("grpo", 0.0), ("dapo", 0.0), ("dr_grpo", 0.0), ("grpo", 0.1)])
def test_regrouped_passes_give_trls_gradients_and_skip_what_teaches_nothing(
    tmp_path, monkeypatch, as_trees, loss_type, beta
):
    monkeypatch.setattr(passes, "can_be_trees", lambda _: as_trees)
    prompts = ["Ana has 5 pens and gets 2. " * (1 + n) + "How many?" for n in range(4)]

    def rollout(prompts, trainer):
        ids = [trainer.processing_class.encode(prompt) for prompt in prompts]
        # In a group, some completions start alike, and the last repeats the one before it.
        written = [[7 + n // 2, *[7 + n] * (n * n % 7)] for n in (*range(15), 14)]
        return {"prompt_ids": ids, "completion_ids": written, "logprobs": None}

    def reward(completions, **_):
        return [1.0] * 8 + alternating(completions[8:])

    weights, rows = [], []
    for kind in (PackedGRPOTrainer, GRPOTrainer):
        config = stock_config(
            tmp_path, gradient_accumulation_steps=4, loss_type=loss_type, beta=beta, optim="sgd", learning_rate=1.0
        )
        trainer = kind(
            str(STORED / "tiny-model"), reward, config, Dataset.from_dict({"prompt": prompts}), rollout_func=rollout
        )
        scored = []
        trainer.model.model.register_forward_hook(lambda _, __, output, scored=scored: scored.append(output[0].shape))
        trainer.train()
        weights.append([weight.detach() for weight in trainer.model.parameters()])
        rows.append(sum(shape[0] for shape in scored))
    torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-5)
    assert (
        weights[0][0] - AutoModelForCausalLM.from_pretrained(STORED / "tiny-model").lm_head.weight
    ).abs().max() > 1e-3
    assert rows == [4 if as_trees else 16 if beta else 8, 16]


def test_passes_of_real_lengths_have_little_padding_and_never_take_more_memory():
    lengths = torch.tensor(
        [
            len(row["question"] + text) // 4
            for row in shared_rows("samples/math_8_responses.jsonl")
            for text in row["responses"]
        ]
    )
    for part in lengths.split(256)[:3]:
        mask = (torch.arange(part.max()) < part[:, None]).long()
        groups = passes.grouped(mask, mask, 64, as_trees=False)
        tokens = [len(group) * part[group].max() for group in groups]
        assert (len(groups), sorted(row for group in groups for row in group)) == (64, list(range(256)))
        assert (part.sum() / sum(tokens) > 0.95, max(tokens) <= 4 * part.max()) == (True, True)
