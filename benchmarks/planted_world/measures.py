"""Holds a run against the world's truth."""

import random
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from common import stage_metrics
from transformers import AutoModelForCausalLM, AutoTokenizer

import diagevo
from planted_world.skills import MISCONCEPTION, SCATTERED, SKILLS, STRONG, WEAK, parse, random_question

_RNG = random.Random("test questions")
TEST_QUESTIONS = [random_question(_RNG, skill) for skill in SKILLS for _ in range(50)]


def greedy_accuracy(folder: Path) -> dict[str, float]:
    """Return the accuracy on each skill, by transformers' own `generate`."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = tokenizer([f"User: {question} Assistant:" for question in TEST_QUESTIONS], return_tensors="pt")["input_ids"]
    written = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=4, do_sample=False)
    answers = map(diagevo.extract_answer, tokenizer.batch_decode(written[:, ids.shape[1] :]))
    marks = [
        (question.skills, answer == question.answer) for question, answer in zip(TEST_QUESTIONS, answers, strict=True)
    ]
    return {skill: fmean(mark for skills, mark in marks if skills == (skill,)) for skill in SKILLS}


def accuracies(by_skill: dict[str, float]) -> dict[str, float]:
    groups = {"weak": WEAK, "scattered": SCATTERED, "misconception": (MISCONCEPTION,), "strong": STRONG}
    return {f"{name}_accuracy": round(fmean(by_skill[skill] for skill in skills), 4) for name, skills in groups.items()}


def round_tokens(run: Path, number: int) -> int:
    return sum(stage["usage"]["completion_tokens"] for stage in stage_metrics(run, number).values())


def measure_round(run: Path, number: int) -> dict[str, Any]:
    by_skill = greedy_accuracy(run / f"round-{number:03d}/solver")
    labelled = [(parse(row["question"]), row["pseudo_label"]) for row in diagevo.load_curriculum(run, number).to_list()]
    causes = diagevo.load_memory(run, number).causes
    active = {cause.description: cause.frequency for cause in causes if cause.state == "active"}
    return {
        **accuracies(by_skill),
        "questions": len(labelled),
        "weak_questions": sum(bool(question and set(question.skills) & set(WEAK)) for question, _ in labelled),
        "right_labels": sum(bool(question and question.answer == label) for question, label in labelled),
        "active": active,
        # With the greedy accuracy on their skill. A cause that passed and then failed again is Active.
        "mastered": {cause.description: by_skill[cause.description] for cause in causes if cause.state == "mastered"},
        "promoted": {c.description: by_skill[c.description] for c in causes if c.history and c.history[-1].promoted},
    }
