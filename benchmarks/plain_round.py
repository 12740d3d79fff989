"""Round 2 as a competent user would write it: stock `GRPOTrainer`, batched `generate`, and Math-Verify on pairs.

It shares the prompts, the formulas and the JSON grammar with diagevo, and nothing that is there for speed.
Usage: python benchmarks/plain_round.py RUN OUTPUT, where RUN has round 1.
"""

import gc
import json
import logging
import random
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import torch
from datasets import Dataset
from llguidance.hf import from_tokenizer
from math_verify import parse, verify
from transformers import AutoModelForCausalLM, set_seed
from trl import GRPOConfig, GRPOTrainer

import diagevo
from diagevo.method.diagnosis.diagnoser import Diagnoser
from diagevo.method.diagnosis.diagnostician import Diagnostician
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.protocols import Completion, Prompt
from diagevo.method.records import Failure
from diagevo.models.embedding import load_embedder
from diagevo.models.json_constraint import JsonConstraint
from diagevo.models.loading import compute_dtype, device, load_format
from diagevo.recipe.reading import load_recipe
from diagevo.tasks.questions import extract_question

RUN, OUTPUT = map(Path, sys.argv[1:])
RECIPE, MEMORY, RNG = load_recipe(RUN / "recipe.yaml"), diagevo.load_memory(RUN), random.Random(0)
DEVICE, DTYPE, FORMAT = device(RECIPE.runtime), compute_dtype(RECIPE.runtime), load_format(RECIPE.model)
TOKENIZER, VOTES = FORMAT.tokenizer, RECIPE.voting.responses_per_question
TOKENIZER.pad_token, TOKENIZER.padding_side = TOKENIZER.pad_token or TOKENIZER.eos_token, "left"
usage, stages = Counter(), {}
parsed = cache(parse)


@contextmanager
def stage(name: str) -> Iterator[None]:
    (OUTPUT / "progress.json").write_text(json.dumps({"stage": name}))
    usage.clear()
    yield
    gc.collect()
    stages[name] = {"usage": dict(usage)}


def load(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=DTYPE).to(DEVICE).eval()


def generate(model, prompts, sampling, n=1, **options):
    """Batches of like length, as large as diagevo's."""
    texts, size = (
        [FORMAT.text(prompt) for prompt in prompts],
        max(1, RECIPE.runtime.completions_per_sampling_batch // n),
    )
    order, replies = sorted(range(len(texts)), key=lambda place: len(texts[place])), {}
    options |= {"max_new_tokens": sampling.max_tokens, "do_sample": sampling.temperature > 0, "num_return_sequences": n}
    options |= (
        {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0} if sampling.temperature else {}
    )
    for places in (order[start : start + size] for start in range(0, len(order), size)):
        batch = TOKENIZER([texts[p] for p in places], padding=True, add_special_tokens=False, return_tensors="pt")
        rows = model.generate(**batch.to(DEVICE), pad_token_id=TOKENIZER.pad_token_id, **options)
        rows = rows[:, batch.input_ids.size(1) :]
        usage["completion_tokens"] += int(((rows != TOKENIZER.pad_token_id).sum(1) + 1).clamp(max=rows.size(1)).sum())
        decoded = TOKENIZER.batch_decode(rows, skip_special_tokens=True)
        replies |= {place: decoded[n * row : n * (row + 1)] for row, place in enumerate(places)}
    return [replies[place] for place in range(len(texts))]


def equal(a, b):
    return a == b or verify(parsed(f"\\boxed{{{a}}}"), parsed(f"\\boxed{{{b}}}"))


def agrees(response, label):
    return (answer := diagevo.extract_answer(response)) is not None and equal(answer, label)


def tally_of(responses):
    votes = Counter()
    for answer in filter(None, map(diagevo.extract_answer, responses)):
        votes[next((known for known in votes if equal(known, answer)), answer)] += 1
    return diagevo.Tally(tuple(votes.most_common()), len(responses))


def vote(solver, questions):
    """Return the responses and the tally of each distinct question."""
    questions = list(dict.fromkeys(filter(None, questions)))
    groups = generate(solver, list(map(RECIPE.solver_prompt, questions)), RECIPE.solver.sampling, VOTES)
    return {question: (group, tally_of(group)) for question, group in zip(questions, groups, strict=True)}


def requests(count):
    """Return the causes that each request targets, and its prompt."""
    rows = diagevo.challenger_prompts(MEMORY, count, RUN / "recipe.yaml", seed=RNG.getrandbits(32)).to_list()
    prompts = [Prompt(row["prompt"], prefill=RECIPE.challenger.prompts.prefill) for row in rows]
    return [tuple(row["cause_ids"]) for row in rows], prompts


def question_in(text):
    before, end, _ = (RECIPE.challenger.prompts.prefill + text).partition("</question>")
    return extract_question(before + end, RECIPE.challenger.question_pattern)


def train(name, prompts, reward, **columns):
    role = getattr(RECIPE, name)
    completions = role.prompts_per_update * role.completions_per_prompt
    per_pass = min(RECIPE.runtime.completions_per_backward_pass, completions)
    config = GRPOConfig(
        OUTPUT / "trainer",
        max_steps=role.max_updates,
        num_generations=role.completions_per_prompt,
        per_device_train_batch_size=per_pass,
        gradient_accumulation_steps=completions // per_pass,
        max_completion_length=role.max_completion_tokens,
        temperature=role.temperature,
        top_p=role.top_p,
        learning_rate=role.learning_rate,
        beta=role.kl_beta,
        loss_type="grpo",
        bf16=torch.bfloat16 == DTYPE,
        use_cpu=DEVICE == "cpu",
        gradient_checkpointing=RECIPE.runtime.activation_checkpointing,
        model_init_kwargs={"dtype": "float32"},
        save_strategy="no",
    )

    def counted(completions, completion_ids, **given):
        usage["completion_tokens"] += sum(map(len, completion_ids))
        return reward(completions, **given)

    rows = Dataset.from_dict({"prompt": list(map(FORMAT.text, prompts)), **columns})
    trainer = GRPOTrainer(str(RUN / "round-001" / name), counted, config, rows, processing_class=TOKENIZER)
    trainer.train()
    trainer.save_model(OUTPUT / "round-002" / name)


def train_challenger(solver):
    def reward(completions, **_):
        votes = vote(solver, questions := list(map(question_in, completions)))
        tallies = [votes[question][1] if question else None for question in questions]
        return diagevo.diagevo_reward(questions, tallies, SimpleNamespace(settings=RECIPE))

    count = RECIPE.challenger.max_updates * RECIPE.challenger.prompts_per_update
    train("challenger", requests(count)[1], reward)


def propose(challenger, count):
    targets, prompts = requests(count)
    replies = generate(challenger, prompts, RECIPE.challenger.sampling, stop_strings="</question>", tokenizer=TOKENIZER)
    return {
        question: target for target, [text] in zip(targets, replies, strict=True) if (question := question_in(text))
    }


class OneAtATime:
    def __init__(self, model):
        self.model, self.vocabulary = model, from_tokenizer(TOKENIZER)

    def sample(self, prompts, sampling):
        return [[Completion(self.reply(prompt, sampling))] for prompt in prompts]

    def reply(self, prompt, sampling):
        grammar = JsonConstraint(self.vocabulary, prompt.schema)
        options = {
            "logits_processor": [lambda _, s: torch.tensor(grammar.mask(s[0].cpu().numpy()), device=DEVICE)[None]],
            "stopping_criteria": [
                lambda ids, *_, **__: torch.tensor([grammar.consume(int(ids[0, -1]))], device=DEVICE)
            ],
        }
        return generate(self.model, [prompt], sampling, **options)[0][0]


def main():
    logging.disable()
    set_seed(0)
    (OUTPUT / "round-002").mkdir(parents=True)
    with stage("train_challenger"):
        train_challenger(solver := load(RUN / "round-001/solver"))
    with stage("generate"):
        targets = propose(challenger := load(OUTPUT / "round-002/challenger"), RECIPE.curriculum.candidates)
    with stage("vote"):
        votes, size = vote(solver, targets), RECIPE.full_curriculum
        while len(kept := [q for q, (_, tally) in votes.items() if not diagevo.confidence_filter(q, tally)]) < size:
            targets |= propose(challenger, (size - len(kept)) * len(votes) // max(len(kept), 1))
            votes |= vote(solver, [question for question in targets if question not in votes])
        del solver, challenger
    failures = []

    def reward(completions, question, **_):
        marks = [agrees(text, votes[asked][1].label) for text, asked in zip(completions, question, strict=True)]
        for text, asked, is_right in zip(completions, question, marks, strict=True):
            responses, tally = votes[asked]
            right = next((each for each in responses if agrees(each, tally.label)), "")
            failure = Failure("q", asked, tally.label, targets[asked], text, right, "construction")
            failures.extend([failure] * (not is_right))
        return [1.0 if mark else -1.0 for mark in marks]

    with stage("train_solver"):
        train("solver", list(map(RECIPE.solver_prompt, kept[:size])), reward, question=kept[:size])
    with stage("diagnose"):
        settings, draft = RECIPE.diagnostician, MemoryDraft(MEMORY, RECIPE.memory)
        steps = Diagnostician(OneAtATime(load(settings.name)), settings.prompts, settings.sampling, RECIPE.subject)
        chosen = RNG.sample(failures, len(failures))[: RECIPE.diagnosis.max_failures]
        Diagnoser(draft, steps, load_embedder(RECIPE.embedder, DEVICE), RECIPE.diagnosis).diagnose(chosen)
        p1s = {c.id: [Fraction(votes[q][1].p1) for q in votes if c.id in targets[q]] for c in MEMORY.causes}
        draft.commit({name: found for name, found in p1s.items() if found}, {}).save(OUTPUT / "memory.json")
    (OUTPUT / "progress.json").unlink()
    (OUTPUT / "round-002/metrics.json").write_text(json.dumps({"stages": stages}))


if __name__ == "__main__":
    main()
