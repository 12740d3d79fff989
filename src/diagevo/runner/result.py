"""Keeps the run's result in `RUN/model/`: the best round's solver, or the last one's where nothing measures them."""

import shutil
from contextlib import suppress
from pathlib import Path

from diagevo.base.errors import explained
from diagevo.base.files import flush_to_disk, read_json, write_json
from diagevo.method.problem import Problem
from diagevo.recipe.task import task_of
from diagevo.runner.callbacks import Callback, RoundEnd
from diagevo.runner.runner import Runner
from diagevo.store.records import read_best
from diagevo.store.release import lineage
from diagevo.store.run_directory import MODEL, SOLVER, RunDirectory
from diagevo.store.sources import find_artifact

_ORIGIN = "origin.json"  # says which round the folder holds. A folder without it is the user's, and is left alone


def _result(runner: Runner) -> int:
    best = read_best(runner.directory)
    return best.round if best else runner.rounds_with_solver[-1]


def _origin(run: RunDirectory) -> dict[str, object] | None:
    return read_json(path) if (path := run.root / MODEL / _ORIGIN).is_file() else None


class ResultKeeper(Callback):
    def on_round_end(self, end: RoundEnd) -> None:
        run, number = self._run, _result(self._runner)
        folder, partial = run.root / MODEL, run.root / f"{MODEL}.partial"
        wanted, held = {"round": number, "fingerprint": lineage(run).get(number)}, _origin(run)
        shutil.rmtree(partial, ignore_errors=True)
        if held == wanted or (held is None and folder.exists()):
            return
        if held:
            shutil.rmtree(folder.rename(partial))  # moved first, so that a kill leaves no half of a model
        # Merging an adapter takes the memory of the whole model, which must not put a later round at risk.
        if run.path(number, SOLVER).is_dir() and (end.is_last or not self._recipe.lora):
            with explained("Writing the result", "train_solver", run.root):
                self._write(number, partial)
                write_json(partial / _ORIGIN, wanted)
                partial.rename(folder)

    def _write(self, number: int, folder: Path) -> None:
        from diagevo.models.loading import load_format, save_whole

        solver = find_artifact(self._run.root, "solver", number)
        files = {name: solver.verified(name) for name in solver.files}
        if self._recipe.lora:
            save_whole(self._recipe.model, self._run.path(number, SOLVER), folder, self._run.base_model)
        else:
            for name, path in files.items():
                _link_or_copy(path, folder / name)
        # The tokenizer's chat template lacks the recipe's examples and prefill, and may never have been trained on.
        prompt_format = load_format(self._recipe.model.model_copy(update={"name": str(folder), "revision": None}))
        prompt = task_of(self._recipe).training_prompt(Problem("{{question}}"))
        (folder / "prompt.txt").write_text(prompt_format.text(prompt), "utf-8")
        for path in folder.rglob("*"):
            if path.suffix == ".safetensors":  # the library lets only the owner read them, and a server may be another
                with suppress(OSError):  # not every file system has modes
                    shutil.copymode(folder / "config.json", path)
            flush_to_disk(path)


def _link_or_copy(path: Path, destination: Path) -> None:
    """Only weights are linked, to save disk. The user may edit the small files, and that must not change the round."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".safetensors":
        with suppress(OSError):  # not every file system has links
            return destination.hardlink_to(path)
    shutil.copyfile(path, destination)


def describe_result(runner: Runner) -> str:
    run, best, number = runner.directory, read_best(runner.directory), _result(runner)
    if best and not number:
        return f"No round of this run helped: the best is {best}. So there is no {run.root / MODEL}."
    if _origin(run):
        place = f"Its model is in {run.root / MODEL}"
    elif run.path(number, SOLVER).is_dir():
        place = f"Its solver is in {run.path(number, SOLVER)}, because diagevo did not make {run.root / MODEL}"
    else:
        place = "Its solver has been deleted"
    if best:
        unscored = [each for each in runner.rounds_with_solver if each not in best.accuracies]
        lacking = f" These rounds have no score, and were not considered: {unscored}." if unscored else ""
        return f"The best is {best}.{lacking} {place}."
    why, recipe = "the recipe has no stopping.validation", runner.recipe
    if recipe.stopping.validation or (recipe.holds_out and run.held_out):
        why = "the validation questions were not scored"
    elif recipe.holds_out:
        why += ", and the first vote held out no problems"
    elif recipe.may_trust_labels:
        why += " and no share as stopping.holdout"
    return f"The result is the last round, {number}. Its gain is not measured, because {why}. {place}."
