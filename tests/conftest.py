import gc
import os
import shutil
import sys

import pytest
from helpers import INSTRUCT_MODEL, STORED, launch
from hypothesis import settings

from diagevo.base.allocation import allocate_cheaply

allocate_cheaply()

# Seeded, so that a failure repeats; no deadline, so that a slow machine does not cause one.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.register_profile("fuzz", derandomize=False, deadline=None, database=None, max_examples=5000)
settings.load_profile("seeded")

# Before PyTorch loads. Workers whose threads outnumber the cores slow each other down many times over.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // 2)))
# So that `precision: auto` is fp32 on every machine. Many tests compare two computations closely.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE")
FROZEN_MODULES = pytest.StashKey[int]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker makes the smoke run, and gets every test that reads it. That run takes minutes, so they are slow."""
    for item in items:
        if "smoke_run" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("smoke"))
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def libraries_are_frozen(request):
    """Every stage collects garbage, and would spend most of that time on the libraries that the tests have imported."""
    if len(sys.modules) > request.config.stash.get(FROZEN_MODULES, 0):
        request.config.stash[FROZEN_MODULES] = len(sys.modules) + 50
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """The shipped smoke recipe, run once on two processes."""
    root = tmp_path_factory.mktemp("smoke") / "run"
    result = launch("cpu", "run", "smoke", "--output-dir", root)
    assert result.returncode == 0, result.stderr
    return root, result


@pytest.fixture(scope="session")
def adapter(tmp_path_factory):
    """Large and random, so that it changes every response."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    folder = tmp_path_factory.mktemp("adapter")
    torch.manual_seed(0)
    lora = LoraConfig(r=2, lora_alpha=4, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(INSTRUCT_MODEL), lora).save_pretrained(folder)
    return folder


@pytest.fixture
def stored_run(tmp_path, monkeypatch):
    """A copy of the stored run of `tiny.yaml`, in a working directory that has what its recipe names."""
    folder = shutil.copytree(STORED, tmp_path / "work", ignore=shutil.ignore_patterns("v1-material"))
    monkeypatch.chdir(folder)
    return folder / "v1"


@pytest.fixture
def stored_material(stored_run):
    """That working directory, with the stored runs on a user's own material and the files that they read."""
    return shutil.copytree(STORED / "v1-material", stored_run.parent, dirs_exist_ok=True)


@pytest.fixture
def marks(monkeypatch):
    """Replaces the sampling of evaluations. Set the share of right answers by round; the default is a half."""
    from diagevo.evaluation import scoring
    from diagevo.evaluation.details import Detail, write_details

    def run_job(job):
        share = shares.get(int(job.label[6:9]) if job.label.startswith("round-") else 0, 0.5)
        for task in job.assignments:
            right = [n < share * len(task.questions) for n in range(len(task.questions))]
            rows = enumerate(zip(task.questions, right, strict=True))
            details = [Detail(n, q.asked, q.answer, q.kind, ["r"], ["stop"], ["1"], [ok], ok) for n, (q, ok) in rows]
            write_details(task.details, details)

    shares = {}
    monkeypatch.setattr(scoring, "run_job", run_job)
    return shares


@pytest.fixture(autouse=True)
def gradients_stay_on():
    """lighteval turns them off for the whole process."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_grad_enabled(True)
