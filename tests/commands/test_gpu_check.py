"""`gpu-check` at its tiny size. `tests/models/real_vllm` has the parts that need vLLM."""

import os
import re

import pytest
import torch
from helpers import diagevo_command

from diagevo.cli import main
from diagevo.models.vllm.use import vllm_obstacle


def outcomes(output):
    return dict(re.findall(r"^([\w-]+): (.*)$", output, re.MULTILINE))


@pytest.mark.slow
@pytest.mark.skipif(not vllm_obstacle("cpu"), reason="vLLM runs here")
def test_every_part_passes_without_the_network_and_leaves_nothing_behind(tmp_path):
    nowhere = {"HF_HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = diagevo_command("gpu-check", "--tiny", cwd=tmp_path, env=os.environ | nowhere)
    assert result.returncode == 0, result.stdout + result.stderr
    passed = dict.fromkeys(("sampling", "challenger", "solver", "lora", "resuming"), "passed")
    assert outcomes(result.stdout).items() >= (passed | {"vllm": "not run", "hand-over": "not run"}).items()
    assert all(word in result.stdout for word in ("tokens/s", "off by 0.00%"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_part_whose_library_is_missing_is_not_run(tmp_path):
    (tmp_path / "trl.py").write_text("raise ModuleNotFoundError(name='trl')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    result = diagevo_command("gpu-check", "--tiny", "--only", "sampling", "solver", cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert outcomes(result.stdout).items() >= {"sampling": "passed", "solver": "not run"}.items()
    assert "trl is not installed" in result.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so(capsys):
    assert main(["gpu-check"]) == 2
    assert "--tiny" in capsys.readouterr().err
