import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from diagevo.method.candidates import Proposal
from diagevo.method.diagnosis.memory_draft import MemorySettings
from diagevo.method.memory import Cause, Evidence, Memory, Node
from diagevo.method.problem import Problem
from diagevo.method.targeting import draw_target

REPOSITORY = Path(__file__).parent.parent
STORED = REPOSITORY / "tests/stored"
INSTRUCT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASE_MODEL = "HuggingFaceTB/SmolLM2-135M"  # has no chat template
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

PAPER = MemorySettings(rule="paper")
EVIDENCE = Evidence(
    round=1, question_id="q", question="?", pseudo_label="1", agreeing_response="a", failed_response="f", divergence="d"
)


def diagevo_command(*arguments, **options):
    command = [sys.executable, "-m", "diagevo", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def launch_command(config, *arguments, processes=None, module="diagevo"):
    """`accelerate launch` with a shipped config."""
    command = [sys.executable, "-m", "accelerate.commands.launch", "--main_process_port", "0"]
    command += ["--config_file", REPOSITORY / f"recipes/accelerate_configs/{config}.yaml"]
    return list(map(str, [*command, *(["--num_processes", processes] if processes else []), "-m", module, *arguments]))


def launch(config, *arguments, **options):
    return subprocess.run(launch_command(config, *arguments, **options), capture_output=True, text=True, check=False)


@contextmanager
def serving(command, health_url, **options):
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as server:
        try:
            while True:
                assert server.poll() is None, "the server did not start"
                with suppress(httpx.TransportError):
                    if httpx.get(health_url, trust_env=False).is_success:
                        break
                time.sleep(0.2)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def other_steps(skill):
    """The source of a plug-in's steps besides `extract`. Every cause is new, and is placed under this skill."""
    return f"""
    def deduplicate(self, comparisons):
        return [None] * len(comparisons)
    def place(self, placements):
        return [{skill!r}] * len(placements)
    def merge(self, pairs):
        return [None] * len(pairs)
"""


def boxed(*answers):
    return ["I give up." if answer is None else f"So it is \\boxed{{{answer}}}." for answer in answers]


def responses_with(*counts, unanswered=0):
    """`responses_with(3, 2)` answers 0 three times and 1 twice."""
    return boxed(*(answer for answer, count in enumerate(counts) for _ in range(count)), *[None] * unanswered)


def memory_of(*nodes, reference=None):
    """Each node is a list of frequencies, where 0 is Mastered. Causes are C1, C2, ... in order."""
    placed = [(f"N{number}", frequency) for number, node in enumerate(nodes, 1) for frequency in node]
    causes = [
        Cause(id=f"C{i}", node_id=node, description=f"cause {i}", state="active" if f else "mastered", frequency=f)
        for i, (node, f) in enumerate(placed, 1)
    ]
    return Memory(
        round=1,
        reference_frequency=sum(f for _, f in placed) if reference is None else reference,
        nodes=[Node(id=f"N{number}", label=f"skill {number}") for number in range(1, len(nodes) + 1)],
        causes=causes,
    )


def shared_file(name):
    path = REPOSITORY.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not beside the repository")
    return path


def shared_rows(name):
    return [json.loads(line) for line in shared_file(name).read_text(encoding="utf-8").splitlines()]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_scores(folder):
    return json.loads((folder / "scores.json").read_text())


def read_details(folder, task):
    import pyarrow.parquet as pq

    return pq.read_table(folder / read_scores(folder)["tasks"][task]["details"]).to_pylist()


def stage_stats(root, number):
    return json.loads((root / f"round-{number:03d}" / "metrics.json").read_text())["stages"]


def largest_change(before, after):
    """The largest difference between the weights of two safetensors files."""
    from safetensors.torch import load_file

    old, new = load_file(before), load_file(after)
    assert old.keys() == new.keys()
    return max((old[name].float() - new[name].float()).abs().max().item() for name in old)


@contextmanager
def editing(path):
    """The content of a JSON file, which is written back."""
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


def edit_rows(path, change):
    """Applies `change` to each row of a stored table."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.read_table(path)
    pq.write_table(pa.Table.from_pylist([row | change(row) for row in table.to_pylist()], table.schema), path)


def draw_targets(memory, settings, count, rng):
    return [draw_target(memory, settings, rng) for _ in range(count)]


def proposal_of(name, target, output, question):
    return Proposal(name, target, output, question and Problem(question))


def rule_of(thresholds):
    """The filter as a `Pool` takes it."""
    return lambda question, tally: thresholds.rejection(tally)
