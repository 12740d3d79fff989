"""A teacher's labels, in runs of the tiny model. The served teacher is a loopback server that adds."""

import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import stage_stats, write_rows

import diagevo
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.task import task_of

QUESTIONS = [f"Ana has {a} figs and gets {b}. How many?" for a, b in product(range(5, 8), range(1, 5))]
TAUGHT = ["labels.rule=teacher", "solver.max_updates=0", "solver.supervised.epochs=1", "filter.p_high=1"]
GIVEN = ["questions.data=mine.jsonl", "questions.share=1", "rounds=1", "memory.enabled=false"]


def right_reply(question):
    return f"It is \\boxed{{{100 + sum(map(int, re.findall('[0-9]+', question)))}}}."


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
        with self.server.lock:
            self.server.asked.append(question)
            status, text, finish = self.server.reply(question) or (200, right_reply(question), "stop")
        choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        usage = {"prompt_tokens": 10, "completion_tokens": 3}
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(stored_run):
    write_rows(Path("mine.jsonl"), [{"question": question, "answer": "0"} for question in QUESTIONS])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.reply, server.lock = [], lambda question: None, threading.Lock()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.settings = [*TAUGHT, "teacher.name=big/adder", f"teacher.endpoint.url={url}"]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def candidates(root, number=1):
    return pq.read_table(Path(root, f"round-{number:03d}/candidates.parquet")).to_pylist()


def test_only_whole_replies_that_agree_give_a_label(server, capsys):
    def reply(question):
        is_first = server.asked.count(question) == 1
        faults = [
            (400, "", "stop"),
            (200, "\\boxed{1} but", "length"),
            (200, "Hm.", "stop"),
            (200, "\\boxed{1}", "stop"),
        ]
        return dict(zip(QUESTIONS, faults, strict=False)).get(question) if is_first else None

    server.reply = reply
    settings = [*server.settings, *GIVEN, "teacher.responses_per_question=2", "teacher.temperature=0.5"]
    root = diagevo.run("tiny.yaml", overrides=settings)
    rows = {row["question"]: row for row in candidates(root)}
    assert [rows[text]["reason"] for text in QUESTIONS] == ["teacher_failed"] * 3 + ["teacher_disagreed"] + ["kept"] * 8
    curriculum = diagevo.load_curriculum(root)
    assert [row["solution"] for row in curriculum] == [right_reply(row["question"]) for row in curriculum]
    assert [row["pseudo_label"] for row in curriculum] == [
        diagevo.extract_answer(row["solution"]) for row in curriculum
    ]
    printed = capsys.readouterr()
    assert "labelled 8 of 12; 0 replies were reused, and the new ones took 230 prompt and 69 comp" in printed.out
    assert "1 calls to the teacher failed" in printed.err
    assert "1 of the teacher's 24 replies were cut off" in printed.err
    assert "1 of the teacher's 24 replies had no answer" in printed.err

    assert main(["publish", str(root), "--to-dir", "release"]) == 0
    released = {path: path.read_text() for path in Path("release").rglob("*") if path.suffix in (".md", ".yaml")}
    assert all("the teacher model big/adder" in text for path, text in released.items() if path.suffix == ".md")
    assert not any("127.0.0.1" in text or "majority answer" in text for text in released.values())


def test_no_reply_is_paid_for_twice_after_an_outage_or_by_another_seed(server):
    server.reply = lambda question: (400, "", "stop") if len(server.asked) > 5 else None
    settings = [*server.settings, *GIVEN, "runtime.teacher_replies=shared"]
    with pytest.raises(diagevo.DiagevoError, match="7 of 12 calls"):
        diagevo.run("tiny.yaml", overrides=settings)
    server.reply, answered, server.asked = lambda question: None, server.asked[:5], []
    diagevo.run("tiny.yaml", overrides=settings)
    other = diagevo.run("tiny.yaml", "other", overrides=[*settings, "seed=1"])
    assert sorted(answered + server.asked) == sorted(QUESTIONS)
    assert stage_stats(other, 1)["vote"]["teacher"]["stored_replies"] == len(diagevo.load_curriculum(other)) == 12


def test_the_budget_goes_to_the_solvers_weaknesses(server):
    settings = ["teacher.max_questions=4", "challenger.max_updates=1", "diagnosis.max_failures=4"]
    root = diagevo.run("tiny.yaml", overrides=[*server.settings, *settings])
    assert max(Counter(server.asked).values()) == 1
    assert [stage_stats(root, number)["vote"]["teacher"]["asked"] for number in (1, 2)] == [4, 4]
    rows = candidates(root, 2)
    targeted = {row["question"] for row in rows if row["cause_ids"]}
    fates = [(row["question"] in targeted, row["reason"]) for row in rows if row["reason"] in ("kept", "over_budget")]
    # A free question lost its place to a targeted one that came later, and never the other way round.
    assert (True, "kept") in fates[fates.index((False, "over_budget")) :]
    assert not {(True, "over_budget"), (False, "kept")} <= set(fates)


def test_a_local_teacher_is_asked_as_the_solver_is(server):
    settings = [*TAUGHT, *GIVEN, "teacher.name=tiny-model"]
    assert main(["run", "tiny.yaml", "--dry-run", "--set", *settings]) == 0
    root = diagevo.run("tiny.yaml", overrides=settings)
    curriculum, teacher = diagevo.load_curriculum(root), stage_stats(root, 1)["vote"]["teacher"]
    assert teacher["labelled"] == len(curriculum) > 6
    assert teacher["usage"]["completions"] == len(list((root / "teacher").iterdir())) == 12
    assert all(re.fullmatch(r"\d \+ \d is \\boxed\{\d+\}\.", row["solution"]) for row in curriculum)


def test_a_release_cannot_name_the_endpoint_that_gets_your_questions(tmp_path):
    teacher = {"name": "big", "endpoint": {"url": "http://127.0.0.1:9/v1"}}
    recipe = {"extends": "smoke", "labels": {"rule": "teacher"}, "teacher": teacher, "released": True}
    (tmp_path / "theirs.yaml").write_text(json.dumps(recipe))
    with pytest.raises(diagevo.InputError, match="would send your questions"):
        load_recipe(tmp_path / "theirs.yaml")
    assert load_recipe(tmp_path / "theirs.yaml", ["teacher.endpoint.url=http://127.0.0.1:9/v1"]).teacher.endpoint


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["labels.rule=teacher"], "need each other"),
        (["teacher.name=big"], "need each other"),
        (["labels.rule=teacher", "teacher.name=big", "teacher.responses_per_question=3"], "at temperature 0"),
    ],
)
def test_half_a_teacher_is_refused(settings, message):
    with pytest.raises(diagevo.InputError, match=message):
        load_recipe("smoke", settings)


def test_the_cpu_recipe_takes_no_refusal_for_an_expression():
    task = task_of(load_recipe("cpu-teacher"))
    replies = "Expression: (3 + 4) * 2 = 14", "**Expression:** 3 + 4", "Expression: I cannot tell from 2 numbers"
    assert list(map(task.extract_answer, replies)) == ["(3 + 4) * 2", "3 + 4", None]
