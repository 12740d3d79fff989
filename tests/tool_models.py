"""The stored tiny model with real chat templates, and a task whose answers only a tool knows."""

import re
from pathlib import Path

from helpers import STORED, other_steps
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import chat_template_utils

_ENDS = {"llama3_1": "<|eot_id|>", "glm4moe": "<|user|>", "phi3": "<|end|>"}
TASK = '''
from pathlib import Path

import diagevo

def code_of(name: str) -> str:
    """Find a code.

    Args:
        name: Whose.
    """
    return {"X": "4", "Y": "7"}[name]

class Codes(diagevo.Task):
    tools = [code_of]

    def draw(self, count, rng):
        asked = [("XY"[day % 2], day) for day in range(min(count, 8))]
        steps = "<call>code_of(name={0!r})</call>\\n<result>{1}</result>\\n\\\\boxed{{{1}}}"
        return [
            diagevo.Problem(f"{day}: {name}?", code_of(name), solution=steps.format(name, code_of(name)))
            for name, day in asked
        ]

class Steps:
    def extract(self, failures):
        with Path("failures.txt").open("a") as file:
            file.writelines(each.failed_response for each in failures)
        return ["Ask for the right name"] * len(failures)
''' + other_steps("Use tools")
# The supervised step teaches the calls, so that GRPO's responses have some.
SETTINGS = [
    *("task=codes.py:Codes", "diagnosis.steps=codes.py:Steps", "memory.nearness=words", "rounds=1", "stopping=null"),
    *("curriculum.candidates=8", "voting.responses_per_question=2", "filter.p_high=1", "solver.max_updates=2"),
    "solver.temperature=0.7",
    *("solver.supervised={epochs: 30, problems_per_step: 2, learning_rate: 8e-3}", "solver.max_completion_tokens=128"),
    *("runtime.completions_per_sampling_batch=16", "runtime.completions_per_backward_pass=8"),
]


def tokenizer_with(template):
    tokenizer = AutoTokenizer.from_pretrained(STORED / "tiny-model")
    if template:
        tokenizer.chat_template = getattr(chat_template_utils, f"{template}_chat_template")
        special = sorted(set(re.findall(r"<\|\w+\|>", tokenizer.chat_template)))
        end = _ENDS.get(template, "<|im_end|>")
        tokenizer.add_special_tokens({"extra_special_tokens": special, "eos_token": end, "bos_token": "<end>"})
        tokenizer.add_tokens(sorted(set(re.findall(r"</?(?:think|tool_call|tool_response)>", tokenizer.chat_template))))
    return tokenizer


def model_with(template, folder):
    tokenizer, model = tokenizer_with(template), AutoModelForCausalLM.from_pretrained(STORED / "tiny-model")
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_task():
    Path("codes.py").write_text(TASK)
