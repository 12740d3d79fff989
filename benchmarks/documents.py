"""Whether a model learns the facts in documents. docs/results.md has the method.

make bench CASES=documents DATA=FOLDER ARMS="documents plain-text" SEEDS="1 2"

A seed also names a set of XQuAD's articles. Set 0 has four of the first half, which is for tuning. Sets 1 to 3
have four of the second half each. It resumes where it stopped.
"""

import json
import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow.parquet as pq
from common import arms_and_seeds, command, data_file, print_table, write_rows

from diagevo.method.statistics import paired_difference
from diagevo.recipe.reading import load_recipe

RECIPE, FOLDER = "cpu-documents", Path("runs/documents")
ARMS = {"documents": [], "no-rehearsal": ["documents.rehearsal=0"], "plain-text": []}
SETS = {0: (3, 5, 6, 7), 1: range(24, 28), 2: range(28, 32), 3: range(32, 36)}
OTHERS = {"first-half": slice(12, 24), "second-half": slice(36, 48)}  # no set has any of these
_CHAT, _BRIEF = {"prompt_format": "chat"}, "Answer the question in a few words."
# The baseline is the untrained model under whichever of these changes to the recipe suits the sets' questions best.
PROMPTS: dict[str, dict[str, Any]] = {
    "recipe": {},
    "chat": {"model": _CHAT, "solver": {"prompts": {"system": _BRIEF}}},
    "chat-no-examples": {"model": _CHAT, "solver": {"prompts": {"system": _BRIEF, "examples": []}}},
    "quiz": {"solver": {"prompts": {"system": _BRIEF, "user": "Question: {{question}}"}}},
}

Articles = list[dict[str, Any]]
Marks = dict[str, list[float]]  # by test


def train(arm: str, seed: int, articles: Articles) -> Path:
    run, data = FOLDER / f"{arm}-{seed}", FOLDER / f"articles-{seed}.jsonl"
    rows = [{"title": each["title"], "text": part["context"]} for each in articles for part in each["paragraphs"]]
    write_rows(data, rows)
    if arm != "plain-text":
        command("run", RECIPE, "--output-dir", run, "--set", f"documents.data={data}", f"seed={seed}", *ARMS[arm])
        return run / "round-001/solver"  # also where the held-out questions prefer the untrained model
    if not (run / "adapter_config.json").exists():
        train_on_text(rows, seed, run)
    return run


def train_on_text(rows: list[dict[str, str]], seed: int, folder: Path) -> None:
    """The control is TRL's stock trainer on the paragraphs, with the recipe's adapter, epochs and learning rate."""
    import torch
    from datasets import Dataset
    from transformers import set_seed
    from trl import SFTConfig, SFTTrainer

    from diagevo.models.loading import load_model, with_new_adapter

    recipe = load_recipe(RECIPE)
    set_seed(seed)
    config = SFTConfig(
        str(folder),
        num_train_epochs=recipe.solver.supervised.epochs,
        learning_rate=recipe.solver.supervised.learning_rate,
        per_device_train_batch_size=1,
        gradient_checkpointing=False,
        bf16=False,
        save_strategy="no",
        disable_tqdm=True,
        seed=seed,
    )
    texts = Dataset.from_list([{"text": f"{row['title'].replace('_', ' ')}: {row['text']}"} for row in rows])
    trainer = SFTTrainer(with_new_adapter(load_model(recipe.model, None, torch.float32), recipe), config, None, texts)
    with redirect_stdout(sys.stderr):  # standard output holds only figures
        trainer.train()
    trainer.save_model()


def score(model: object, name: str, tests: dict[str, Articles], prompts: object = RECIPE) -> Marks:
    """Ask people's questions without the paragraphs, and mark each answer whose word F1 is at least 0.5."""
    folder, files = FOLDER / "scores" / name, [FOLDER / f"{test}.jsonl" for test in tests]
    for file, articles in zip(files, tests.values(), strict=True):
        asked = (row for each in articles for part in each["paragraphs"] for row in part["qas"])
        write_rows(file, [{"question": row["question"], "answer": row["answers"][0]["text"]} for row in asked])
    data = [word for file in files for word in ("--data", file)]
    command("eval", model, *data, "--prompts", prompts, "--max-tokens", 12, "--output-dir", folder)
    tasks = json.loads((folder / "scores.json").read_text())["tasks"]
    details = {test: pq.read_table(folder / tasks[test]["details"]).to_pylist() for test in tests}
    return {
        test: [float(word_f1(row["extracted"][0] or "", row["answer"]) >= 0.5) for row in rows]
        for test, rows in details.items()
    }


def word_f1(answer: str, gold: str) -> float:
    """As in SQuAD, case, punctuation and articles do not count."""
    ours, theirs = (
        Counter(word for word in re.sub(r"[^\w\s]", "", text.lower()).split() if word not in ("a", "an", "the"))
        for text in (answer, gold)
    )
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


def summary(before: list[float], after: list[float]) -> str:
    change = paired_difference(before, after)
    interval = f"{100 * change.value:+.1f} ({100 * change.low:+.1f} to {100 * change.high:+.1f})"
    return f"{100 * fmean(before):.1f} to {100 * fmean(after):.1f} of {len(after)}: {interval}"


def joined(marks: Marks) -> list[float]:
    return [mark for test in marks.values() for mark in test]


def baseline(sets: dict[str, Articles], others: dict[str, Articles]) -> Marks:
    """The other articles measure forgetting, so they keep the prompt that the trained model gets."""
    model, tried = load_recipe(RECIPE).model.name, {}
    for name, changes in PROMPTS.items():
        path = FOLDER / f"{name}.yaml"
        path.write_text(json.dumps({"extends": RECIPE, **changes}), encoding="utf-8")
        tried[name] = score(model, f"untrained-{name}" if changes else "untrained", sets, path)
    print_table(
        ["Prompt", "Untrained, %"], [[name, f"{100 * fmean(joined(each)):.1f}"] for name, each in tried.items()]
    )
    return max(tried.values(), key=lambda marks: sum(joined(marks))) | score(model, "untrained", others)


def main() -> None:
    arms, seeds = arms_and_seeds(ARMS, (1, 2, 3))
    articles, rows = json.loads(data_file("xquad.en.json").read_text(encoding="utf-8"))["data"], []
    sets = {f"own-{seed}": [articles[number] for number in SETS[seed]] for seed in seeds}
    halves = ["second-half" if seed else "first-half" for seed in seeds]
    others = {half: articles[OTHERS[half]] for half in halves}
    FOLDER.mkdir(parents=True, exist_ok=True)
    untrained = baseline(sets, others)
    for arm in arms:
        all_sets = {}
        for seed, own, half in zip(seeds, sets, halves, strict=True):
            trained = score(train(arm, seed, sets[own]), f"{arm}-{seed}", {own: sets[own], half: others[half]})
            rows.append([f"`{arm}`", seed, *(summary(untrained[test], marks) for test, marks in trained.items())])
            all_sets[own] = trained[own]
        rows.append([f"`{arm}`", "All", summary(joined({own: untrained[own] for own in sets}), joined(all_sets)), ""])
    print_table(["Arm", "Set", "Its articles, %", "Other articles, %"], rows)


if __name__ == "__main__":
    main()
