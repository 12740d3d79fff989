"""Samples as other tools and containers hold them. `written_by/` has files that the tools wrote for the tiny model."""

import csv
import gzip
import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict
from helpers import REPOSITORY, STORED, boxed, write_rows

import diagevo
from diagevo import InputError
from diagevo.cli import main
from diagevo.commands.samples import Reading, read_samples
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.evaluation import Evaluation

WRITTEN_BY = Path(__file__).parent / "written_by"
CASES = REPOSITORY.parent / "shared/cases"
TRIPLES = [("What is 6 * 7?", "42", boxed(42, 42, 42, 48)), ("What is 6 / 3?", "2", boxed(2, 2, 3, 18))]
FLAT = [{"question": q, "answer": gold, "response": text} for q, gold, texts in TRIPLES for text in texts]


def read(source, **flags):
    return [(s.question.asked, s.question.answer, s.responses) for s in read_samples(source, Reading(**flags))]


def asked(source, **settings):
    [task] = resolve(Evaluation(data=[str(source)], **settings))
    return [(question.asked, question.answer) for question in task.questions]


def each_response(shape):
    return [shape(*row.values()) for row in FLAT]


def turns(names, *texts):
    return [dict(zip(names[:2], pair, strict=True)) for pair in zip(names[2:], ("Be brief.", *texts), strict=False)]


SHAPES = {
    "verl": [
        {"prompt": [{"role": "user", "content": q}], "reward_model": {"ground_truth": gold}, "responses": texts}
        for q, gold, texts in TRIPLES
    ],
    "verl's rollouts": each_response(
        lambda q, gold, text: (
            {"input": f"system\nBe brief.\nuser\n{q}\nassistant\n", "output": text, "gts": gold}
            | {"score": 0, "step": 1}
        )
    ),
    "Alpaca": each_response(lambda q, gold, text: {"instruction": q, "input": "", "output": text, "answer": gold}),
    "ShareGPT": each_response(
        lambda q, gold, text: {
            "conversations": turns(["from", "value", "system", "human", "gpt"], q, text),
            "gold": gold,
        }
    ),
    "messages": each_response(
        lambda q, gold, text: {
            "messages": turns(["role", "content", "system", "user", "assistant"], q, text),
            "gold": gold,
        }
    ),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_the_shapes_of_training_data(tmp_path, name, suffix):
    file = tmp_path / f"a{suffix}"
    write_rows(file, SHAPES[name]) if suffix == ".jsonl" else pd.DataFrame(SHAPES[name]).to_parquet(file)
    assert read(file) == read(SHAPES[name]) == TRIPLES
    assert asked(file) == [(question, gold) for question, gold, _ in TRIPLES]


def test_alpacas_input_is_part_of_the_question_and_its_output_is_gold_only_to_an_evaluation(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [{"instruction": "Add.", "input": "2, 3", "output": boxed(5)[0]}])
    assert (read(file), asked(file)) == ([("Add.\n\n2, 3", "", boxed(5))], [("Add.\n\n2, 3", "5")])


def test_reasoning_that_the_prompt_opened_holds_no_answer():
    row = {"input": "user\nSix?\nassistant\n<think>\n", "score": 0, "step": 1}
    [sample] = read_samples([row | {"output": text} for text in (r"\boxed{5}", r"</think>\boxed{6}")], Reading())
    assert (sample.question.text, sample.answers) == ("Six?", [None, "6"])


def test_dotted_names_reach_into_cells(tmp_path):
    rows = each_response(lambda q, gold, text: {"doc": {"text": q, "meta": {"key": gold}}, "out": {"text": text}})
    file = write_rows(tmp_path / "a.jsonl", rows)
    assert read(file, question_column="doc.text", answer_column="doc.meta.key", response_column="out.text") == TRIPLES


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["Made in May"]}).to_excel(book, sheet_name="About")
        pd.DataFrame([row | {"answer": int(row["answer"])} for row in FLAT]).to_excel(book, startrow=2, index=False)


def shards(path):
    for number, rows in ((2, FLAT[:3]), (10, FLAT[3:])):
        write_rows(path / f"data/part-{number}.jsonl", rows)
    (path / "results.json").write_text("{}")


CONTAINERS = {
    "a.csv.gz": lambda path: pd.DataFrame(FLAT).to_csv(path),
    "a.jsonl.gz": lambda path: path.write_bytes(gzip.compress("\n".join(map(json.dumps, FLAT)).encode("utf-16"))),
    "a.xlsx": workbook,
    "shards": shards,
    "saved": lambda path: Dataset.from_list(FLAT).save_to_disk(path, num_shards=2),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(tmp_path, name):
    CONTAINERS[name](tmp_path / name)
    assert read(tmp_path / name) == TRIPLES
    assert asked(tmp_path / name) == [(question, gold) for question, gold, _ in TRIPLES]


@pytest.mark.parametrize("kind", ["saved", "files", "sheets"])
def test_splits_are_never_mixed(tmp_path, kind):
    splits, source = {"train": FLAT[:4], "test": FLAT[4:]}, tmp_path / ("a.xlsx" if kind == "sheets" else "a")
    if kind == "saved":
        DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()}).save_to_disk(source)
    elif kind == "files":
        for name, rows in splits.items():
            write_rows(source / f"{name}-0.jsonl", rows)
    else:
        with pd.ExcelWriter(source) as book:
            for name, rows in splits.items():
                pd.DataFrame(rows).to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match=r"has several .* with --split"):
        read(source)
    assert read(source, split="train") == TRIPLES[:1]
    assert asked(source, split="test" if kind == "sheets" else None) == [TRIPLES[1][:2]]


def test_a_fraction_that_a_spreadsheet_made_a_date_is_refused(tmp_path):
    pd.DataFrame([FLAT[0] | {"answer": date(2024, 1, 2)}]).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"row 2: 'answer' is the date or time 2024-01-02"):
        read(tmp_path / "a.xlsx")


def test_a_hub_id_is_loaded_by_datasets(tmp_path, monkeypatch):
    import datasets

    write_rows(tmp_path / "hub/test.jsonl", FLAT)
    for name in ("load_dataset", "get_dataset_config_names", "get_dataset_split_names"):  # a folder stands in for it
        real = getattr(datasets, name)
        monkeypatch.setattr(
            datasets,
            name,
            lambda repo, *a, real=real, **k: real(repo.replace("org/set", str(tmp_path / "hub")), *a, **k),
        )
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    assert read("org/set") == TRIPLES
    assert len(asked("org/set")) == 2


def test_lm_evaluation_harness_repeats_its_rows_for_each_filter():
    file = WRITTEN_BY / "lm_eval_samples.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    expected = [(r["doc"]["question"], r["target"], [text.strip() for text in r["resps"][0]]) for r in rows[:3]]
    assert (len(rows), read(file), asked(file)) == (6, expected, [each[:2] for each in expected])


def test_a_vllm_batch_needs_its_requests_and_shows_those_that_failed(capsys):
    results, requests = WRITTEN_BY / "vllm_results.jsonl", str(WRITTEN_BY / "vllm_requests.jsonl")
    with pytest.raises(InputError, match="--requests FILE"):
        read(results)
    found = read(results, requests=requests)
    assert [(question[:3], len(responses)) for question, _, responses in found] == [("Ana", 4), ("Bo ", 4), ("Cy ", 4)]
    assert "1 requests failed, and are left out" in capsys.readouterr().err


INSPECT = r"""
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolError, tool

def reply(*_):
    output = ModelOutput.from_content("mockllm", "A long thought. " * 20 + r"\boxed{B}")
    output.usage = ModelUsage()
    return output

task = Task([Sample("Which?", choices=["x", "y"], target="B")], epochs=3)
[log] = eval(task, get_model("mockllm/model", custom_outputs=reply), log_dir="logs", display="none")
write_eval_log(read_eval_log(log.location), "log.json")

@tool
def halve():
    async def execute(number: int):
        '''Halve a number.

        Args:
            number: It is even.
        '''
        if number % 2:
            raise ToolError("odd")
        return number // 2
    return execute

def act(messages, *_):
    done = sum(each.role == "tool" for each in messages)
    output = ModelOutput.for_tool_call("mockllm", "halve", {"number": 7 + done}, content="")
    output = ModelOutput.from_content("mockllm", r"\boxed{4}") if done == 2 else output
    output.usage = ModelUsage()
    return output

task = Task([Sample("Half of 8?", target="4")], solver=[use_tools(halve()), generate()])
eval(task, get_model("mockllm/model", custom_outputs=act), log_dir="agent", display="none")
"""


def test_inspects_logs(tmp_path):
    subprocess.run([sys.executable, "-c", INSPECT], cwd=tmp_path, check=True)
    expected = [("Which?\n\nA. x\nB. y", "B", ["A long thought. " * 20 + r"\boxed{B}"] * 3)]
    assert read(tmp_path / "logs") == read(tmp_path / "log.json") == expected
    assert asked(tmp_path / "log.json") == [expected[0][:2]]
    steps = (
        "<call>halve(number=7)</call>\n<result>Error: odd</result>\n<call>halve(number=8)</call>\n<result>4</result>"
    )
    assert read(tmp_path / "agent") == [("Half of 8?", "4", [steps + "\n\\boxed{4}"])]


@pytest.mark.parametrize("as_messages", [False, True])
def test_the_completions_that_trl_logs(tmp_path, as_messages):
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    question, written = "Ana has 5 pens and gets 2. How many?", []
    tokenizer = AutoTokenizer.from_pretrained(STORED / "tiny-model")
    tokenizer.chat_template = "User: {{ messages[-1].content }}\n\nAssistant:"
    prompt = [{"role": "user", "content": question}] if as_messages else f"User: {question}\n\nAssistant:"

    def reward(completions, **_):
        written.extend(each[0]["content"] if as_messages else each for each in completions)
        return [0.0] * len(completions)

    sizes = {"max_steps": 2, "num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 16}
    config = GRPOConfig(
        tmp_path, use_cpu=True, bf16=False, log_completions=True, logging_steps=1, save_strategy="no", **sizes
    )
    rows = Dataset.from_list([{"prompt": prompt}])
    GRPOTrainer(str(STORED / "tiny-model"), reward, config, rows, processing_class=tokenizer).train()
    assert read(tmp_path / "completions") == [
        (question if as_messages else prompt, "", [text.strip() for text in written])
    ]


def test_a_spreadsheet_shows_our_output_as_text_and_we_read_it_back(tmp_path):
    pairs = [("=1+1", "-3"), ("@SUM(A1)", r"-\frac12"), ("'=2", "+x"), ("-2+3", "-0.5")]
    rows = [{"question": question, "answer": label, "responses": boxed(label, label)} for question, label in pairs]
    output = tmp_path / "out.csv"
    assert main(["filter", str(write_rows(tmp_path / "a.jsonl", rows)), "--output", str(output), "--all"]) == 0
    assert [(row["question"], row["pseudo_label"]) for row in csv.DictReader(output.read_text().splitlines())] == [
        ("'=1+1", "-3"),
        ("'@SUM(A1)", r"'-\frac12"),
        ("''=2", "'+x"),
        ("'-2+3", "-0.5"),
    ]
    assert [each[:2] for each in read(output)] == pairs


@pytest.mark.skipif(not CASES.is_dir(), reason="the cases are not beside the repository")
def test_the_cases_beside_the_repository():
    def rows(name):
        return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]

    assert [row for row in rows("pairs") if diagevo.answers_equal(row["a"], row["b"]) != row["equal"]] == []
    assert [row for row in rows("responses") if diagevo.extract_answer(row["response"]) != row["answer"]] == []
    chosen = [{"question": "?", "options": list("tuvwxyz"), "response": row["response"]} for row in rows("choices")]
    assert read_samples(chosen, Reading())[0].answers == [row["letter"] for row in rows("choices")]
    for file in set((CASES / "files").iterdir()) - {requests := CASES / "files/batch_requests.jsonl"}:
        voted = diagevo.filter_samples(file, all=True, requests=requests if "batch" in file.name else None)
        expected = [("B", 0.75)] if file.suffix == ".csv" else [("2", 0.5), ("42", 0.75), ("5", 1)]
        assert sorted(zip(voted["pseudo_label"], voted["p1"], strict=True)) == expected
        assert "batch" in file.name or list(voted["answer"]) == list(voted["pseudo_label"])
