"""Run directories with real records and formats, whose checkpoints are random models of a few megabytes."""

import shutil

import torch
from helpers import EVIDENCE, INSTRUCT_MODEL, memory_of, proposal_of, responses_with
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from diagevo import tally
from diagevo.base.files import write_json
from diagevo.method.candidates import Candidate
from diagevo.method.records import Target
from diagevo.recipe.reading import dump_recipe, load_recipe
from diagevo.runner.resume import verified_inputs
from diagevo.stages import settings_of
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule
from diagevo.store.tables import candidate_row, write_curriculum

TRAINING = {"prompts": 1, "updates": [{"reward": 0.5, "no_spread_ratio": 0.0}]}
COUNTS = {"free": 1}
STATS = {
    "train_challenger": TRAINING,
    "generate": {"epsilon": 1.0},
    "vote": {
        "candidates": 1,
        "kept": 1,
        "topped_up": 0,
        "candidates_by_mode": COUNTS,
        "kept_by_mode": COUNTS,
        "dropped": {},
    },
    "train_solver": TRAINING,
    "diagnose": {"failures": 1, "diagnosed": 1, "outcomes": {}, "nodes": 1, "causes": {"active": 1, "mastered": 0}},
}


def small_model(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 24, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=49152, tie_word_embeddings=True, **sizes))


def small_base(folder, card="---\nlicense: mit\n---\n"):
    small_model(0).save_pretrained(folder)
    AutoTokenizer.from_pretrained(INSTRUCT_MODEL).save_pretrained(folder)
    (folder / "README.md").write_text(card)
    return folder


def small_run(root, base, *overrides, rounds=2, text="What is 2 + 2?", causes=True):
    recipe, run = load_recipe("smoke", [f"model.name={base}", f"rounds={rounds}", *overrides]), RunDirectory(root)
    write_json(root / "run.json", {})
    (root / "recipe.yaml").write_text(dump_recipe(recipe), encoding="utf-8")
    for index, (number, stage) in enumerate(Schedule().steps(rounds)):
        inputs, partial = verified_inputs(run, number, stage), run.begin(number, stage)
        if stage.startswith("train_"):
            model = small_model(100 * recipe.seed + index + 1)
            if recipe.lora:
                lora = LoraConfig(r=recipe.lora.rank, target_modules="all-linear", init_lora_weights=False)
                model = get_peft_model(LlamaForCausalLM.from_pretrained(base), lora)
            model.save_pretrained(folder := partial / stage.removeprefix("train_"))
            for file in base.glob("tokenizer*") if recipe.lora else ():
                shutil.copy(file, folder)
        elif stage == "vote":
            proposal = proposal_of(f"r{number}", Target(), text, text)
            kept = Candidate(proposal, "kept", tally(responses_with(3, 1)), (), None)
            write_curriculum(partial / "curriculum.parquet", [candidate_row(kept) | {"prompt": text}])
        elif stage == "diagnose":
            memory = memory_of([number, 0]) if causes else memory_of()
            changed = [
                cause.model_copy(update={"description": text, "evidence": (EVIDENCE,)}) for cause in memory.causes
            ]
            memory.model_copy(update={"round": number, "causes": tuple(changed)}).save(partial / "memory.json")
        settings = settings_of(recipe, stage)
        run.commit(number, stage, settings=settings, inputs=inputs, versions={"trl": "1.20"}, stats=STATS[stage])
    return root
