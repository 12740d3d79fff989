"""`make chaos`: strikes real runs of the stored tiny model with faults, and counts those that they survive."""

import argparse
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import faults
from trials import LORA, ONE, STAGES, TWO, Trial
from victims import at_change, at_sampling, kill, preload

TRAINING = ("train_challenger", "train_solver")
CASES = []  # (name, setup, function of a trial, whether it is in the quick part); the workers inherit it


def case(name, setup, fault, *arguments, quick=False):
    CASES.append((f"{name} ({setup.name})", setup, lambda trial: fault(trial, *arguments), quick))


def list_kills(changes):
    """`changes` holds how many a stage makes, by (setup, stage)."""
    for (setup, stage), count in changes.items():
        every = range(count) if setup == ONE else (count // 3, count - 2)
        for change in every:
            quick = change == count // 2 if setup == ONE else (change, stage) == (count // 3, "train_solver")
            name = f"SIGKILL in {stage}, before change {change + 1} of {count}"
            case(name, setup, faults.killed, stage, at_change(change, kill), quick=quick)
    for stage in STAGES:
        quick = stage == "vote"
        case(f"SIGKILL of rank 1 in {stage}", TWO, faults.killed, stage, at_sampling(2, kill, rank=1), quick=quick)
        case(f"SIGTERM in {stage}", ONE, faults.stopped, stage, signal.SIGTERM, quick=stage == "generate")
        case(f"Ctrl-C in {stage}", ONE, faults.stopped, stage, signal.SIGINT)
    for setup, seed in ((ONE, 0), (ONE, 1), (TWO, 2), (LORA, 3)):
        case(f"SIGKILL at random moments until the run ends, seed {seed}", setup, faults.killed_again_and_again, seed)
    for change in range(4):
        case(f"SIGKILL while pruning, before change {change + 1}", ONE, faults.killed_while_pruning, change)
    case("SIGTERM in a long native call", ONE, faults.stopped, "vote", signal.SIGTERM, True)
    case("SIGTERM to the leader alone", TWO, faults.stopped, "train_solver", signal.SIGTERM)
    for setup, number in ((TWO, signal.SIGKILL), (TWO, signal.SIGTERM), (ONE, signal.SIGTERM)):
        case(f"{number.name} to accelerate launch", setup, faults.launcher_ended, number)


def list_other_faults():
    for stage in STAGES:
        case(f"Full disk in {stage}", ONE, faults.disk_filled, stage, 2, quick=stage == "generate")
        case(f"Out of memory in {stage}", ONE, faults.out_of_memory, stage, quick=stage == "generate")
    case("A checkpoint's write is cut short", ONE, faults.write_cut_short, "train_solver", 100_000, quick=True)
    no_checkpoints = "runtime.updates_per_checkpoint=null"
    case("A model's write is cut short", ONE, faults.write_cut_short, "train_challenger", 100_000, no_checkpoints)
    case("A table's write is cut short", ONE, faults.write_cut_short, "vote", 4_000)
    for stage, name in (
        ("train_challenger", "round-001/solver/model.safetensors"),
        ("train_challenger", "round-001/challenger/config.json"),
        ("generate", "round-001/memory.json"),
        ("diagnose", "round-002/candidates.parquet"),
    ):
        for how in ("truncated", "missing", "altered"):
            quick = (stage, how) == ("generate", "altered")
            case(f"{name} is {how}", ONE, faults.artifact_damaged, stage, name, how, quick=quick)
    for name in ("round-001/stages/vote.json", "run.json"):
        case(f"{name} is truncated", ONE, faults.artifact_damaged, "generate", name, "truncated")
    for name in ("round-002/curriculum.parquet", "round-001/solver/model.safetensors"):
        case(f"{name} is truncated, and has no copy", ONE, faults.artifact_lost, name)
    for setup, stage, pattern, how in (
        (ONE, "vote", "*.json", "truncated"),
        (ONE, "generate", "*.json", "altered"),
        (ONE, "train_solver", "checkpoint.json", "truncated"),
        (ONE, "train_solver", "*/attempts.parquet", "truncated"),
        (ONE, "train_solver", "*/*.safetensors", "altered"),
        (TWO, "train_solver", "*/*.safetensors", "missing"),
    ):
        name = f"{stage}'s unfinished {pattern} is {how}"
        case(name, setup, faults.unfinished_work_damaged, stage, pattern, how, quick=how == "altered")
    for how in ("NaN loss", "NaN weights", "overflowing weights"):
        for stage in TRAINING:
            case(f"{how} in {stage}", ONE, faults.diverged, stage, how, quick=(how[0], stage) == ("o", "train_solver"))
    case("A second run in the directory", ONE, faults.shared, quick=True)
    case("A changed recipe in mid-stage", ONE, faults.recipe_changed)
    for setup, stage in ((ONE, "vote"), (LORA, "train_solver")):
        case(f"The run is moved in the middle of {stage}", setup, faults.moved, stage)


def make_reference(scratch, setup):
    """Runs the unbroken run, and returns how many changes each stage of its second round made."""
    trial = Trial(scratch / setup.name, scratch, setup)
    outcome = trial.attempt(saboteur=at_change(-1, kill))
    assert outcome.status == 0, outcome.output
    changes, counts = (trial.folder / "changes.log").read_text().splitlines(), {}
    # A stage's last change is to its round's metrics.
    ends = [place for place, line in enumerate(changes) if "round-002/.metrics" in line]
    start = next(place for place, line in enumerate(changes) if "round-002" in line)
    for stage, end in zip(STAGES, ends, strict=False):
        counts[setup, stage], start = end + 1 - start, end + 1
    return {key: count for key, count in counts.items() if setup != LORA or key[1] in TRAINING}


def try_case(scratch, index):
    name, setup, fault, _ = CASES[index]
    try:
        fault(Trial(scratch / str(index), scratch, setup))
        return name, None
    except Exception:
        return name, traceback.format_exc()[-3000:]
    finally:
        shutil.rmtree(scratch / str(index), ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the part that `make test` runs")
    parser.add_argument("--match", nargs="+", default=[""], metavar="TEXT", help="only faults with this in their name")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    arguments = parser.parse_args()
    preload()
    with tempfile.TemporaryDirectory() as name:
        scratch, forking = Path(name), multiprocessing.get_context("fork")
        with forking.Pool(arguments.workers) as pool:
            setups = (TWO, ONE) if arguments.quick else (TWO, ONE, LORA)
            list_kills(
                {key: n for each in pool.map(partial(make_reference, scratch), setups) for key, n in each.items()}
            )
        list_other_faults()
        chosen = [
            index
            for index, (name, _, _, quick) in enumerate(CASES)
            if (quick or not arguments.quick) and any(text in name for text in arguments.match)
        ]
        survived = 0
        with forking.Pool(arguments.workers) as pool:
            for name, failure in pool.imap_unordered(partial(try_case, scratch), chosen):
                print(f"FAILED    {name}\n{failure}" if failure else f"survived  {name}", flush=True)
                survived += not failure
    print(f"\n{survived} of {len(chosen)} faults survived")
    return 0 if 0 < survived == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
