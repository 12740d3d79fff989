import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow.parquet as pq
import pytest

import diagevo
from diagevo.cli import main


def truth(question):
    a, b = map(int, re.findall(r"\d+", question)[:2])
    return a + b if "gets" in question else a - b


@pytest.fixture
def oracle():
    """Always right, but has no answer about Ana. It fails the calls that `failing` counts."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
            server.asked.append(question)
            text = "No idea." if "Ana" in question else f"\\boxed{{{truth(question)}.0}}"
            self.send_response(400 if server.failing and server.failing.pop() else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.failing = [], []
        server.command = f"audit v1 --oracle judge --oracle-url http://127.0.0.1:{server.server_port}/v1".split()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_agreement_is_measured_by_round_stored_and_shown_in_the_report(stored_run, oracle, capsys):
    assert main([*oracle.command, "--json"]) == 0
    for audit in json.loads(capsys.readouterr().out)["audits"]:
        curriculum = diagevo.load_curriculum(stored_run, audit["round"])
        decided = [row for row in curriculum if "Ana" not in row["question"]]
        right = sum(row["pseudo_label"] == str(truth(row["question"])) for row in decided)
        assert (audit["undecided"], audit["agreement"]["value"]) == (
            len(curriculum) - len(decided),
            right / len(decided),
        )
    assert len(oracle.asked) == 16 * (12 + 11)
    assert "chart-audit" in (stored_run / "report.html").read_text()
    assert main(oracle.command) == 0
    assert "agreement %" in capsys.readouterr().out
    assert len(oracle.asked) == 16 * (12 + 11)


def test_a_failed_call_is_shown_and_asked_again(stored_run, oracle, capsys):
    oracle.failing.append(True)
    command = [*oracle.command, "--round", "1", "--responses", "3"]
    assert main(command) == 1
    assert "1 calls to the oracle failed" in capsys.readouterr().err
    assert main(command) == 0


def test_a_local_oracle_votes_on_a_sample(stored_run):
    assert main("audit v1 --oracle tiny-model --round 2 --max-samples 5 --responses 7 --max-tokens 16".split()) == 0  # noqa: SIM905
    [table] = stored_run.glob("audit/*.parquet")
    rows = pq.read_table(table).to_pylist()
    assert [len(row["responses"]) for row in rows] == [7] * 5
    assert all(row["oracle_p1"] == diagevo.tally(row["responses"]).p1 > 0 for row in rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--round 3", "round 3"), ("--responses 0", "--responses: must"), ("--temperature 0", "would be the same")],
)
def test_bad_flags_are_refused(stored_run, capsys, flags, message):
    assert main(["audit", "v1", "--oracle", "tiny-model", *flags.split()]) == 2
    assert message in capsys.readouterr().err
