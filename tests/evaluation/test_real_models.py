"""lighteval's own command and `diagevo eval`, on real models."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import BASE_MODEL, INSTRUCT_MODEL, STORED, read_details, read_scores, shared_file, write_rows
from safetensors.torch import load_file, save_file

from diagevo import InputError
from diagevo.cli import main
from diagevo.evaluation.benchmarks import BENCHMARKS
from diagevo.store.user_files.sources import Rows

pytestmark = pytest.mark.models

BIN = Path(sys.executable).parent
LIGHTEVAL = [sys.executable, "-m", "diagevo.lighteval_tasks"]
# Loaded by every Python process of a command. It notes each attempt to reach another machine, and refuses it.
NO_NETWORK = """
import os, sys
def refuse(event, arguments):
    if event == "socket.getaddrinfo":
        with open(os.environ["NETWORK_LOG"], "a") as log:
            print(arguments[0], file=log)
        raise OSError("no network")
sys.addaudithook(refuse)
"""


def offline(command, folder, **variables):
    """Runs a command without a network. Gives its result and the hosts that it asked for."""
    (folder / "sitecustomize.py").write_text(NO_NETWORK)
    log = folder / "network.log"
    log.write_text("")
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    variables |= {"PYTHONPATH": paths, "NETWORK_LOG": str(log), "HF_DATASETS_CACHE": str(folder / "datasets")}
    result = subprocess.run(
        command, capture_output=True, text=True, cwd=folder, env=os.environ | variables, check=False
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result, log.read_text().split()


@pytest.fixture
def easy_questions(tmp_path):
    rows = [{"question": f"Ada has {n} pens and loses 2. How many are left?", "answer": n - 2} for n in (5, 9)]
    return str(write_rows(tmp_path / "pens.jsonl", rows))


def test_lightevals_command_starts_without_a_network(easy_questions, tmp_path):
    shutil.copytree(STORED / "tiny-model", tmp_path / "model")
    command = [*LIGHTEVAL, "accelerate", "model_name=model,batch_size=2,cache_dir=cache", "diagevo_data:pens"]
    command += ["--custom-tasks", "diagevo.lighteval_tasks", "--output-dir", "out", "--save-details"]
    offline(command, tmp_path, DIAGEVO_DATA=easy_questions, DIAGEVO_MAX_TOKENS="4")
    [results] = (json.loads(file.read_text())["results"] for file in tmp_path.glob("out/results/*/*.json"))
    assert results["diagevo_data:pens|0"]["no_answer"] == 1
    [details] = tmp_path.glob("out/details/*/*")
    read = [row.cells for row in Rows(details)]
    assert sorted((row["question"][:9], row["answer"], len(row["responses"])) for row in read) == [
        ("Ada has 5", "3", 1),
        ("Ada has 9", "7", 1),
    ]


@pytest.mark.slow
def test_lightevals_command_and_ours_agree_on_all_nine_tasks(smoke_run, nine_files, tmp_path):
    solver = smoke_run[0] / "round-002" / "solver"
    (tmp_path / "solver").symlink_to(solver)  # given an absolute path, lighteval writes its cache into the model
    gsm8k = f"gsm8k={shared_file('benchmarks/gsm8k.jsonl')}"
    # A folder with a data set's name stands in for the Hub, so that lighteval reads these rows as it would from there.
    for name, benchmark in BENCHMARKS.items():
        (tmp_path / benchmark.repo).mkdir(parents=True)
        shutil.copy(nine_files / f"{name}.jsonl", tmp_path / benchmark.repo / "rows.jsonl")
        files = [{"split": benchmark.split, "path": "rows.jsonl"}]
        card = {"configs": [{"config_name": benchmark.subset or "default", "data_files": files}]}
        (tmp_path / benchmark.repo / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")

    command = [*LIGHTEVAL, "accelerate", "model_name=solver,batch_size=1,cache_dir=cache"]
    command += ["diagevo_math,diagevo_general", "--custom-tasks", "diagevo.lighteval_tasks"]
    command += ["--max-samples", "2", "--save-details", "--output-dir", "theirs"]
    offline(command, tmp_path, DIAGEVO_DATA=gsm8k, DIAGEVO_MAX_TOKENS="4")
    ours = [
        BIN / "diagevo",
        "eval",
        "solver",
        "--tasks",
        "all",
        "--data",
        gsm8k,
        "--max-samples",
        "2",
        "--max-tokens",
        "4",
    ]
    _, hosts = offline([*ours, "--output-dir", "ours"], tmp_path)
    assert hosts == []

    [results] = (json.loads(file.read_text())["results"] for file in tmp_path.glob("theirs/results/*/*.json"))
    scores = read_scores(tmp_path / "ours")
    assert results["diagevo_math:_average|0"]["accuracy"] == scores["averages"]["math"]["accuracy"]["value"]
    assert results["all"]["accuracy"] == scores["averages"]["overall"]["accuracy"]["value"]
    for name in BENCHMARKS:
        [file] = tmp_path.glob(f"theirs/details/*/*/*:{name}|*.parquet")
        theirs = {int(row["doc"]["id"]): row["model_response"]["text"] for row in pq.read_table(file).to_pylist()}
        details = {row["id"]: row["responses"] for row in read_details(tmp_path / "ours", name)}
        if name == "amc23":  # sampled, each from its own random stream
            assert all(len(texts) == 32 and len(set(texts)) > 4 for texts in (*theirs.values(), *details.values()))
        else:  # a score of 0 would agree by chance, and these cannot
            assert {number: [text.strip()] for number, [text] in theirs.items()} == details
            assert all(text for [text] in details.values())


def test_a_changed_checkpoint_at_the_same_path_is_scored_again(smoke_run, in_process, easy_questions, tmp_path):
    solver = shutil.copytree(smoke_run[0] / "round-002" / "solver", tmp_path / "solver")
    command = ["eval", str(solver), "--data", easy_questions, "--prompts", "smoke", "--max-tokens", "24"]
    command += ["--output-dir", str(tmp_path / "out")]
    assert main(command) == main(command) == 0
    assert (len(in_process), read_scores(tmp_path / "out")["tasks"]["pens"]["accuracy"]["value"]) == (1, 1)

    file = solver / "model.safetensors"
    weights, before = load_file(file), file.stat()
    save_file(weights | {"model.norm.weight": -weights["model.norm.weight"]}, solver / "new", {"format": "pt"})
    (solver / "new").replace(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert main(command) == 0
    assert (len(in_process), read_scores(tmp_path / "out")["tasks"]["pens"]["accuracy"]["value"]) == (2, 0)


def test_an_adapter_is_applied_by_both_commands(in_process, adapter, easy_questions, tmp_path):
    from lighteval.models.transformers.transformers_model import TransformersModelConfig

    responses = []
    for model in (INSTRUCT_MODEL, str(adapter)):
        assert main(["eval", model, "--data", easy_questions, "--max-tokens", "4", "--output-dir", str(tmp_path)]) == 0
        responses.append([row["responses"] for row in read_details(tmp_path, "pens")])
    assert responses[0] != responses[1]
    assert (
        lighteval_responses(TransformersModelConfig(model_name=str(adapter)), easy_questions, tmp_path) == responses[1]
    )


def test_a_model_without_a_chat_template_is_asked_as_lighteval_asks_it(in_process, easy_questions, tmp_path):
    from lighteval.models.transformers.transformers_model import TransformersModelConfig

    assert main(["eval", BASE_MODEL, "--data", easy_questions, "--max-tokens", "4", "--output-dir", str(tmp_path)]) == 0
    config = TransformersModelConfig(model_name=BASE_MODEL, batch_size=1, dtype="float32", cache_dir=str(tmp_path))
    assert lighteval_responses(config, easy_questions, tmp_path) == [
        r["responses"] for r in read_details(tmp_path, "pens")
    ]


def test_a_model_that_trains_in_the_plain_format_is_asked_in_it(in_process, easy_questions, tmp_path, monkeypatch):
    from diagevo.models.sampler import ModelSampler

    asked, roll_out = [], ModelSampler.roll_out

    def noting(self, prompts, *arguments):
        asked.append((self.format.text(prompts[0]), self.format.turn_stops))
        return roll_out(self, prompts, *arguments)

    monkeypatch.setattr(ModelSampler, "roll_out", noting)
    settings = [f"evaluation.data={easy_questions}", "evaluation.max_completion_tokens=1", "runtime.device=cpu"]
    settings.append("evaluation.prompts=protocol")
    for recipe in ("qwen3-8b", "octothinker-8b"):  # this model has a chat template, as OctoThinker may
        command = ["stage", "evaluate", recipe, "--round", "0", "--output-dir", str(tmp_path)]
        assert main([*command, "--set", f"model.name={INSTRUCT_MODEL}", *settings]) == 0
    (chat, _), (plain, stops) = asked
    assert (chat[:12], plain[:6], plain[-10:], stops) == ("<|im_start|>", "User: ", "Assistant:", ("\nUser:",))


def lighteval_responses(config, data, folder):
    """From the model that lighteval's command would load."""
    from lighteval.tasks.lighteval_task import LightevalTask

    from diagevo.evaluation.lighteval_backends import load_model
    from diagevo.evaluation.task_configs import local_config, store_questions
    from diagevo.evaluation.tasks import resolve
    from diagevo.recipe.evaluation import Evaluation

    [task] = resolve(Evaluation(data=[data], max_completion_tokens=4))
    docs = LightevalTask(local_config(task.name, store_questions(task.questions, folder), task.protocol)).get_docs()
    responses = load_model(config).greedy_until(sorted(docs, key=lambda doc: doc.id))
    return [[text.strip() for text in response.text] for response in responses]


def test_a_model_argument_that_vllm_would_not_get_is_refused(in_process):
    from lighteval.models.vllm.vllm_model import VLLMModelConfig

    from diagevo.evaluation.lighteval_backends import load_model

    with pytest.raises(InputError, match="swap_space"):
        load_model(VLLMModelConfig(model_name=INSTRUCT_MODEL, swap_space=1))


def test_a_damaged_model_is_named_by_the_child_process(smoke_run, easy_questions, tmp_path, capfd):
    solver = shutil.copytree(
        smoke_run[0] / "round-001/solver", tmp_path / "m", ignore=shutil.ignore_patterns("model.*")
    )
    (solver / "model.safetensors").write_bytes(b"cut off")
    assert main(["eval", str(solver), "--data", easy_questions, "--output-dir", str(tmp_path / "out")]) == 2
    errors = capfd.readouterr().err
    assert f"{solver} cannot be loaded" in errors
    assert "Traceback" not in errors
