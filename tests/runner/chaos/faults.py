"""The faults. Each takes a `Trial`, strikes it, and raises unless the run ends as the unbroken one did."""

import errno
import hashlib
import math
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from trials import STAGES
from victims import Job, at_change, at_sampling, kill, still_running

SECONDS_TO_STOP = 10
COMPLETIONS_PER_UPDATE = {"train_challenger": 8 + 8 * 6, "train_solver": 16}  # in tiny.yaml, with the votes
COMPLETIONS_PER_CHUNK = 8
CONFIG = Path(__file__).parents[3] / "recipes/accelerate_configs/cpu.yaml"


def _refused(outcome, status, *words):
    assert outcome.status == status, outcome.output
    assert "Traceback" not in outcome.output, outcome.output
    assert all(word in outcome.output for word in words), outcome.output


def killed(trial, stage, saboteur):
    trial.before(stage)
    assert -signal.SIGKILL in trial.attempt(stage, saboteur=saboteur).statuses, "the kill did not strike"
    trial.finish(stage)
    extra = trial.resampled(stage)
    most = COMPLETIONS_PER_UPDATE.get(stage, COMPLETIONS_PER_CHUNK * trial.setup.processes)
    assert 0 <= extra <= most, f"{extra} completions were sampled again, which is more than an update or a chunk"


def killed_again_and_again(trial, seed):
    """At random moments of the whole run, from its very start, while it also prunes."""
    rng, kills = random.Random(seed), 0
    while True:
        job = trial.start(None, "runtime.keep_checkpoints=1")
        time.sleep(rng.uniform(0, 1 + 0.5 * kills))  # ever later, so that a slow machine also gets to the end
        job.send(signal.SIGKILL)
        if (outcome := job.wait()).statuses == [0] * trial.setup.processes:
            break
        assert -signal.SIGKILL in outcome.statuses, outcome.output
        kills += 1
    assert kills, "no kill struck"
    assert not (trial.run / "round-001/solver").exists()
    trial.compare()


def killed_while_pruning(trial, change):
    shutil.copytree(trial.reference, trial.run)

    def when_pruning():
        renames = iter(range(99))
        watched = ("os.rename", "shutil.rmtree")
        sys.addaudithook(
            lambda event, given: event in watched and "prun" in str(given) and next(renames) == change and kill()
        )

    assert trial.attempt(None, "runtime.keep_checkpoints=1", saboteur=when_pruning).status == -signal.SIGKILL
    assert "is missing" not in trial.finish(None, "runtime.keep_checkpoints=1").output
    assert sorted(path.parent.name for path in trial.run.glob("round-*/solver")) == ["round-002"]


def stopped(trial, stage, number, is_busy=False):
    def strike():
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])  # a child that would not end itself
        Path("struck").touch()
        if is_busy:  # as in a long native call, during which Python runs no handler
            signal.pthread_sigmask(signal.SIG_BLOCK, {number})
        os.kill(os.getpid(), number)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 1 << 30) if is_busy else time.sleep(600)

    trial.before(stage)
    outcome = trial.attempt(stage, saboteur=at_sampling(1, strike))
    assert outcome.statuses[0] == 128 + number, outcome.output
    assert "Traceback" not in outcome.output and "The same command resumes" in outcome.output, outcome.output
    assert outcome.ended - (trial.folder / "struck").stat().st_mtime < SECONDS_TO_STOP
    trial.finish(stage)


def launcher_ended(trial, number):
    """A real `accelerate launch`, and a signal to it alone."""
    trial.before("train_solver")
    command = [sys.executable, "-m", "accelerate.commands.launch", "--main_process_port", "0"]
    command += ["--config_file", CONFIG] if trial.setup.processes > 1 else ["--num_processes", "1", "--cpu"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": trial.folder}
    with subprocess.Popen([*command, "-m", "diagevo", *trial.arguments()], **streams) as launcher:
        next(line for line in launcher.stdout if "round 2 train_solver:" in line)
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(number)
        assert not still_running(family, SECONDS_TO_STOP), "a process was left behind"
        assert "The same command resumes" in launcher.stdout.read()
    assert not (trial.run / "round-002/stages/diagnose.json").exists(), "the signal came too late"
    trial.finish()


def disk_filled(trial, stage, change):
    def fill():
        def refuse(event, given):
            is_writing = event == "os.mkdir" or (event == "open" and given[2] & os.O_CREAT)
            if is_writing and str(given[0]).startswith("run/"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(given[0]))

        sys.addaudithook(refuse)

    trial.before(stage)
    _refused(trial.attempt(stage, saboteur=at_change(change, fill)), 1, "the disk is full", "resumes")
    trial.finish(stage)


def write_cut_short(trial, stage, size, *overrides):
    """The kernel refuses the rest of a file, so Arrow's and safetensors' own errors come up."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    trial.before(stage)
    _refused(trial.attempt(stage, *overrides, saboteur=at_sampling(0, limit)), 1, "the disk is full")
    trial.finish(stage)


def _damage(path, how):
    content = path.read_bytes()
    path.unlink()
    middle = len(content) // 2
    if how != "missing":
        path.write_bytes(
            content[:middle] + (b"" if how == "truncated" else bytes([content[middle] ^ 1]) + content[middle + 1 :])
        )
    return content


def artifact_damaged(trial, stage, name, how):
    """Mended by restoring it."""
    trial.before(stage)
    content = _damage(trial.run / name, how)
    outcome = trial.attempt(stage)
    _refused(outcome, 2, name)
    (trial.run / name).write_bytes(content)
    trial.finish(stage)


def artifact_lost(trial, name):
    """Mended by doing what the message says."""
    trial.before("diagnose")
    _damage(trial.run / name, "truncated")
    _refused(outcome := trial.attempt(), 2, name, "truncated")
    for path in (trial.run / each for each in outcome.output.rpartition("these in run:")[2].split()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    trial.finish()


def unfinished_work_damaged(trial, stage, pattern, how):
    trial.before(stage)
    assert trial.attempt(stage, saboteur=at_sampling(2, kill)).status
    path = min((trial.run / f"round-002/{stage}.unfinished").glob(pattern))  # a chunk sorts before settings.json
    _damage(path, how)
    assert path.name in trial.finish(stage).output


def diverged(trial, stage, how):
    def ruin():
        import torch

        step = torch.optim.AdamW.step

        def ruining(self, *arguments):
            step(self, *arguments)
            weights = self.param_groups[0]["params"]
            if self.state[weights[0]]["step"] == 3:  # the last, after which no loss is computed
                for weight in weights:
                    weight.data.mul_(math.nan if how == "NaN weights" else 1e30)

        torch.optim.AdamW.step = ruining

    def poison():
        from trl import GRPOTrainer

        loss = GRPOTrainer.compute_loss
        GRPOTrainer.compute_loss = lambda *arguments, **options: loss(*arguments, **options) * math.nan

    trial.before(stage)
    _refused(trial.attempt(stage, saboteur=at_sampling(2, poison) if how == "NaN loss" else ruin), 1, "not finite")
    assert not (trial.run / "round-002" / stage.removeprefix("train_")).exists()
    trial.finish(stage)


def out_of_memory(trial, stage):
    def allocate():
        import torch

        torch.empty(1 << 60, dtype=torch.int8)

    trial.before(stage)
    _refused(
        trial.attempt(stage, saboteur=at_sampling(2, allocate)), 1, "out of memory", "completions_per_sampling_batch"
    )
    trial.finish(stage)


def shared(trial):
    trial.before("vote")
    first = trial.start("vote", saboteur=at_sampling(2, lambda: os.kill(os.getpid(), signal.SIGSTOP)))
    os.waitid(os.P_PID, first.pids[0], os.WSTOPPED)
    _refused(trial.attempt(), 2, "Another run is using")
    assert '"state": "running"' in Job(trial.folder, ["status", "run", "--json"]).wait().output
    first.send(signal.SIGCONT)
    assert first.wait().status == 0
    trial.compare("vote")


def moved(trial, stage):
    """In the middle of a stage, to another working directory."""
    trial.before(stage)
    assert trial.attempt(stage, saboteur=at_sampling(1, kill)).status
    elsewhere = shutil.copytree(trial.folder, trial.folder.with_name(f"{trial.folder.name} é copy"))
    shutil.rmtree(trial.folder)
    trial.folder, trial.run = elsewhere, elsewhere / "run"
    output = trial.finish(stage).output
    assert "going on after update" in output or "took over" in output, output


def recipe_changed(trial):
    trial.before("train_solver")
    assert trial.attempt("train_solver", saboteur=at_sampling(2, kill)).status
    _refused(trial.attempt(None, "solver.learning_rate=0.5"), 2, "solver.learning_rate: was 0.0001, is now 0.5")
    assert "going on after update 2" in trial.finish(STAGES[3], "rounds=9", "runtime.keep_checkpoints=5").output
