"""Times the supervised step of cpu-teacher beside a stock `SFTTrainer` with packing, on the same problems.

make bench CASES=supervised DATA=FOLDER
"""

import tempfile
import time
from pathlib import Path

from common import print_table, short_problems

from diagevo.base.allocation import allocate_cheaply
from diagevo.recipe.reading import load_recipe

PROBLEMS = 36
PROMPTS = {"The recipe's, with its examples": [], "The question alone": ["solver.prompts.examples=[]"]}


def ours(recipe, shown, folder: Path) -> None:
    from diagevo.method.records import Usage
    from diagevo.store.unfinished import Unfinished
    from diagevo.training.lessons import Lesson, Session, train

    session = Session("solver", "ours", None, folder / "model", len, Usage(), folder, Unfinished(folder), None, [])
    train(recipe, session, Lesson([], list, demonstrations=shown))


def stock(recipe, shown, folder: Path) -> None:
    import torch
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    from diagevo.models.loading import compute_dtype, load_format, load_model, with_new_adapter

    form, dtype = load_format(recipe.model), compute_dtype(recipe.runtime)
    rows = [{"prompt": form.text(prompt), "completion": form.continuation(prompt, text)} for prompt, text in shown]
    machine = {
        "use_cpu": not torch.cuda.is_available(),
        "bf16": dtype == torch.bfloat16,
        "gradient_checkpointing": False,
    }
    config = SFTConfig(folder, packing=True, num_train_epochs=1, per_device_train_batch_size=1, **machine)
    model = with_new_adapter(load_model(recipe.model, None, dtype), recipe)
    SFTTrainer(model, config, train_dataset=Dataset.from_list(rows), processing_class=form.tokenizer).train()


def seconds(trainer, changes: list[str], count: int = PROBLEMS) -> float:
    recipe = load_recipe("cpu-teacher", ["solver.supervised.epochs=1", *changes])
    rows = short_problems()[:count]
    shown = [(recipe.solver_prompt(row["input"]), f"Expression: {float(row['target']):g}") for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        trainer(recipe, shown, Path(folder))
        return time.monotonic() - started


if __name__ == "__main__":
    allocate_cheaply()
    seconds(ours, [], 1)  # so that no arm pays for the imports
    lines = [[name, *(f"{seconds(arm, changes):.0f}" for arm in (stock, ours))] for name, changes in PROMPTS.items()]
    print_table(["Prompt", "Stock with packing, s", "diagevo, s"], lines)
