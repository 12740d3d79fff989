"""What each rank holds when FSDP trains SmolLM2-360M on CPU processes, beside TRL's own way of loading it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import report

REPOSITORY = Path(__file__).parent.parent
sys.path.append(str(REPOSITORY / "tests"))
from sharding_on_cpu import SHARD_ON_CPU  # noqa: E402

# On a CPU the shards lie in main memory too. What a GPU machine needs of it is the peak of loading, less the shards.
LOAD = """
import json, pathlib, resource, sys
import psutil
from diagevo.models.processes import distributed
from diagevo.training import fsdp, grpo
from diagevo.training.job import Training
from diagevo.training.monitor import Monitor
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.recipe.reading import load_recipe

def measure(self, *_, **__):
    weights = [w for model in (self._trainer.model, self._trainer.ref_model) for w in model.parameters()]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    found = distributed.gather([peak, sum(w.to_local().nbytes for w in weights)])
    pathlib.Path("found.json").write_text(json.dumps(found))
    sys.exit()

Monitor.on_train_begin = measure
if sys.argv[1] == "TRL":
    fsdp.loads_once = lambda recipe: False
recipe = load_recipe("cpu-demo", ["runtime.device=cpu"])
with distributed.joined("cpu"):
    before, prompts = psutil.Process().memory_info().rss, [Prompt(conversation("", [], "A"))] * 4
    job = Training("", recipe.solver, None, prompts, {}, 1, None, 0, Usage(), pathlib.Path())
    grpo.train(recipe, job, pathlib.Path("out"))
"""


def main(folder: Path) -> None:
    (folder / "load.py").write_text(SHARD_ON_CPU + LOAD)
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # or glibc keeps the buffers that a GPU run would have on its GPU
    lines = []
    for loader, processes in (("TRL", 2), ("diagevo", 2), ("TRL", 4), ("diagevo", 4)):
        command = [sys.executable, "-m", "accelerate.commands.launch", "--main_process_port=0"]
        command += [f"--config_file={REPOSITORY}/recipes/accelerate_configs/fsdp.yaml", f"--num_processes={processes}"]
        subprocess.run([*command, "-m", "load", loader], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        ranks = json.loads((folder / "found.json").read_text())
        peaks = ", ".join(f"{peak / 1e9:.2f}" for peak, _ in ranks)
        lines.append(f"{loader}, {processes} ranks: peaks of {peaks} GB; each keeps {ranks[0][1] / 1e9:.2f} GB")
    report("Main memory while the policy and its reference are loaded and sharded, in fp32", *lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
