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

from diagevo.evaluation.statistics import paired_difference
from diagevo.recipe.reading import load_recipe

RECIPE, FOLDER = "cpu-documents", Path("runs/documents")
ARMS = {"documents": [], "no-rehearsal": ["documents.rehearsal=0"], "plain-text": []}
SETS = {0: (3, 5, 6, 7), 1: range(24, 28), 2: range(28, 32), 3: range(32, 36)}
OTHERS = {"first-half": slice(12, 24), "second-half": slice(36, 48)}  # no set has any of these

Articles = list[dict[str, Any]]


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


def score(model: object, name: str, tests: dict[str, Articles]) -> dict[str, list[float]]:
    """Ask people's questions without the paragraphs, and mark each answer whose word F1 is at least 0.5."""
    folder, files = FOLDER / "scores" / name, [FOLDER / f"{test}.jsonl" for test in tests]
    for file, articles in zip(files, tests.values(), strict=True):
        asked = (row for each in articles for part in each["paragraphs"] for row in part["qas"])
        write_rows(file, [{"question": row["question"], "answer": row["answers"][0]["text"]} for row in asked])
    data = [word for file in files for word in ("--data", file)]
    command("eval", model, *data, "--prompts", RECIPE, "--max-tokens", 12, "--output-dir", folder)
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


def main() -> None:
    arms, seeds = arms_and_seeds(ARMS, (1, 2, 3))
    articles, rows = json.loads(data_file("xquad.en.json").read_text(encoding="utf-8"))["data"], []
    for seed in seeds:
        own = [articles[number] for number in SETS[seed]]
        half = "second-half" if seed else "first-half"
        tests = {f"own-{seed}": own, half: articles[OTHERS[half]]}
        models = {arm: train(arm, seed, own) for arm in arms}
        untrained = score(load_recipe(RECIPE).model.name, "untrained", tests)
        for arm, model in models.items():
            trained = score(model, f"{arm}-{seed}", tests)
            rows.append([f"`{arm}`", seed, *(summary(untrained[test], trained[test]) for test in tests)])
    print_table(["Arm", "Set", "Its articles, %", "Other articles, %"], rows)


if __name__ == "__main__":
    main()
