"""Made the runs in this folder, with commit 291a8a0. It says how they came about, and is not to be run again.

It ran in a folder that held this one's inputs, `tiny.yaml` and `tiny-model`, as the tests' working directory does.
The reports, of 5 MB each, were then deleted.
"""

import os
import signal
import subprocess
import sys

# For each run that is also stored interrupted: the file after whose writing it is killed.
KILLED_AFTER = {
    "questions": "round-002/train_challenger.unfinished/checkpoint.json",
    "documents": "round-002/vote.unfinished/",
    "programs": "round-001/train_solver.unfinished/checkpoint.json",
    "validation": "round-003/train_solver.unfinished/checkpoint.json",
}


def diagevo(command, killed_after=""):
    status = subprocess.call([sys.executable, __file__, killed_after, *command.split()])
    assert status == (-signal.SIGKILL if killed_after else 0), command


def run_until(marker, arguments):
    from diagevo.cli import main

    def replace(source, target, rename=os.replace):
        rename(source, target)
        if marker and marker in str(target) and not str(target).endswith("settings.json"):
            os.kill(os.getpid(), signal.SIGKILL)

    os.replace = replace
    sys.exit(main(arguments))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_until(sys.argv[1], sys.argv[2:])
    for name, marker in KILLED_AFTER.items():
        diagevo(f"run {name}.yaml --output-dir {name}")
        diagevo(f"run {name}.yaml --output-dir {name}-interrupted", marker)
    diagevo("run lora.yaml --output-dir signals --set rounds=1 stopping.patience=1")
    diagevo("diagnose samples.jsonl --recipe lora.yaml --output diagnosis")
    diagevo("run lora.yaml --output-dir from-diagnosis --set rounds=1 start.memory=diagnosis")
    diagevo("run lora.yaml --output-dir from-documents --set rounds=3 start.run=documents")
    diagevo("publish documents --to-dir documents-release --round 1 --weights adapter --license mit")
