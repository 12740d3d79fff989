"""A run that meets a fault, and the unbroken run that it must end up equal to."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from victims import Job

STORED = Path(__file__).parents[2] / "stored"
STAGES = ("train_challenger", "generate", "vote", "train_solver", "diagnose")
# Of a stage's statistics, those that are results: not its time, nor what it took over.
_VARYING = ("seconds", "taken_over")


@dataclass(frozen=True)
class Setup:
    name: str
    processes: int = 1
    overrides: tuple[str, ...] = ()


ONE, TWO, LORA = Setup("1 process"), Setup("2 processes", 2), Setup("LoRA", 1, ("lora.rank=2",))


class Trial:
    """A working directory of its own. `references` is a folder with an unbroken run for each setup."""

    def __init__(self, folder, references, setup):
        self.folder, self.run, self.setup = folder, folder / "run", setup
        self.reference = references / setup.name / "run"
        shutil.copytree(STORED / "tiny-model", folder / "tiny-model")
        shutil.copy(STORED / "tiny.yaml", folder)

    def before(self, stage):
        """Takes the unbroken run's files up to that stage of round 2."""
        shutil.copytree(self.reference, self.run)
        for later in STAGES[STAGES.index(stage) :]:
            for name in {"/".join(name.split("/")[:2]) for name in _record(self.run, 2, later)["outputs"]}:
                shutil.rmtree(self.run / name) if (self.run / name).is_dir() else (self.run / name).unlink()
            (self.run / f"round-002/stages/{later}.json").unlink()

    def arguments(self, stage=None, *overrides):
        command = ["stage", stage, "tiny.yaml", "--round", "2"] if stage else ["run", "tiny.yaml"]
        return [*command, "--output-dir", "run", "--set", "runtime.device=cpu", *self.setup.overrides, *overrides]

    def start(self, stage=None, *overrides, saboteur=None):
        return Job(self.folder, self.arguments(stage, *overrides), saboteur, self.setup.processes)

    def attempt(self, stage=None, *overrides, saboteur=None):
        return self.start(stage, *overrides, saboteur=saboteur).wait()

    def finish(self, stage=None, *overrides):
        """The same command must succeed, and leave what the unbroken run did, byte for byte."""
        outcome = self.attempt(stage, *overrides)
        assert outcome.status == 0, outcome.output
        self.compare(stage)
        return outcome

    def compare(self, last_stage=None):
        from diagevo.base.files import sha256

        steps = [(number, stage) for number in (1, 2) for stage in STAGES]
        for number, stage in steps[: steps.index((2, last_stage or STAGES[-1])) + 1]:
            ours, unbroken = (_record(root, number, stage) for root in (self.run, self.reference))
            assert ours["outputs"] == unbroken["outputs"], f"round {number} {stage} wrote something else"
            for key in set(unbroken["stats"]) - set(_VARYING):
                assert ours["stats"][key] == unbroken["stats"][key], f"round {number} {stage} counted other {key}"
            is_pruned = (self.run / f"round-00{number}/pruned.json").exists()
            for name, file in ours["outputs"].items():
                assert (is_pruned and name.count("/") == 2) or sha256(self.run / name) == file["sha256"], name
        litter = [path for path in self.run.rglob("*") if path.suffix in (".partial", ".unfinished")]
        assert not litter, f"{litter} was left behind"

    def resampled(self, stage):
        """How many more completions all attempts at a stage sampled than the unbroken run."""
        needed = _record(self.reference, 2, stage)["stats"]["usage"]["completions"]
        return sum(map(int, (self.folder / "sampled.log").read_text().split())) - needed


def _record(root, number, stage):
    return json.loads((root / f"round-00{number}/stages/{stage}.json").read_text())
