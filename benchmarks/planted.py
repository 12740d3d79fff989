"""What the memory adds, in a world where the truth is known. docs/results.md has the method.

make bench CASES=planted ARMS="diagevo no-memory" SEEDS="1 2"

Each run prints a JSON line. The tables go to standard error, and the figure and the runs' logs to runs/planted/.
"""

import gc
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path

import torch
from common import arms_and_seeds
from planted_world.arms import ARMS, run_arm
from planted_world.summary import summarise
from transformers.utils.logging import disable_progress_bar

FOLDER = Path("runs/planted")


def main() -> None:
    arms, seeds = arms_and_seeds(ARMS, (1, 2, 3, 4, 5))
    torch.set_num_threads(1)  # another number of threads rounds differently, and is no faster on so small a model
    disable_progress_bar()
    import_module("trl.trainer.grpo_trainer")
    gc.freeze()  # each stage collects garbage, which would otherwise spend most of its time on the libraries
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = []
    for seed in seeds:
        for arm in arms:
            with (
                tempfile.TemporaryDirectory() as scratch,  # so that a change to the code is never answered by old runs
                (FOLDER / f"{arm}-{seed}.log").open("w") as log,
                redirect_stdout(log),
                redirect_stderr(log),
            ):
                results.append(run_arm(arm, seed, Path(scratch)))
            print(json.dumps(results[-1]), flush=True)
    summarise(results, FOLDER)


if __name__ == "__main__":
    main()
