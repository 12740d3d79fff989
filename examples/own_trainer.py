"""A plain TRL script that diagnoses its failures and targets its next questions at their causes.

    python examples/own_trainer.py MODEL QUESTIONS.jsonl RECIPE

The model needs a chat template. Each row has a `question` and an `answer`. The recipe names the diagnostician.
"""

import re
import sys

import torch
from datasets import Dataset
from transformers import pipeline
from trl import GRPOConfig, GRPOTrainer

import diagevo

model, path, recipe = sys.argv[1:]
INSTRUCTION = "Reason step by step, then put your final answer in \\boxed{}."
SAMPLING = {"do_sample": True, "max_new_tokens": 256, "return_full_text": False}
samples = []


def chat(question):
    return [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": question}]


def reward(completions, question, pseudo_label, **_):
    for asked, completion, label in zip(question, completions, pseudo_label, strict=True):
        samples.append({"question": asked, "response": completion, "answer": label})
    return diagevo.solver_reward(completions, pseudo_label)


# 1. Train with TRL as usual, and keep what the model wrote.
rows = Dataset.from_json(path).map(lambda row: {"prompt": chat(row["question"]), "pseudo_label": str(row["answer"])})
sizes = {"max_steps": 4, "num_generations": 4, "max_completion_length": 256}
config = GRPOConfig("own-trainer", use_cpu=not torch.cuda.is_available(), bf16=False, save_strategy="no", **sizes)
trainer = GRPOTrainer(model, reward_funcs=reward, args=config, train_dataset=rows)
trainer.train()

# 2. Turn its failures into a memory of causes. `diagnose(proposed, recipe, memory)` adds the next round.
memory = diagevo.diagnose(samples, recipe)
memory.save("own-trainer/memory.json")
print(*(cause.description for cause in memory.causes), sep="\n")

# 3. Have the model write questions that target those causes.
generate = pipeline("text-generation", model=trainer.model.eval(), tokenizer=trainer.processing_class)
proposed = []
for request in diagevo.challenger_prompts(memory, 16, recipe):
    [output] = generate(request["prompt"], **SAMPLING)
    if found := re.search(r"<question>(.+?)</question>", output["generated_text"], re.DOTALL):
        votes = generate(chat(found[1]), num_return_sequences=6, **SAMPLING)
        responses = [vote["generated_text"] for vote in votes]
        proposed.append({"question": found[1], "responses": responses, "cause_ids": request["cause_ids"]})

# 4. Label them by their votes. What the filter keeps is the next `train_dataset`.
curriculum = diagevo.filter_samples(proposed)
curriculum.to_json("own-trainer/next.jsonl")
print(f"Kept {len(curriculum)} of {len(proposed)} new questions.")
