"""`diagevo publish` with the real client, against the loopback Hub."""

import json
import math
import os
import shutil
import subprocess
import sys
import uuid

import pytest
from helpers import diagevo_command
from hub_server import READ_TOKEN, WRITE_TOKEN, Fault, Refusal
from small_runs import small_run

from diagevo.base.files import sha256, write_json

pytestmark = pytest.mark.models
REPOS = [f"lab/run-{kind}" for kind in ("challenger", "curriculum", "solver", "memory")]


def publish(run, environment, *flags):
    return diagevo_command("publish", run, "--repo", "lab/run", *flags, env=environment)


def assert_tags_are_whole(hub):
    for (_, name), repo in hub.repos.items():
        for tag in repo.tags:
            for each in REPOS:  # all four are committed before any is tagged
                assert len(hub.repo(each).commits) > int(tag[-3:])
            files = hub.files(name, tag)
            manifest = json.loads(files["diagevo.json"].read_text())
            assert f"round-{manifest['round']:03d}" == tag
            assert all(sha256(files[path]) == listed["sha256"] for path, listed in manifest["files"].items())


def assert_published_once(hub):
    assert_tags_are_whole(hub)
    for name in REPOS:
        repo = hub.repo(name)
        assert repo.tags == dict(zip(("round-001", "round-002"), list(repo.commits)[1:], strict=True))


def test_each_round_is_one_commit_and_one_tag_in_four_private_repositories(hub, online, run):
    assert publish(run, online, "--round", "1").returncode == 0
    first = {name: dict(hub.repo(name).tags) for name in REPOS}
    moved = run.rename(run.with_name("moved"))
    assert "round-002: published" in publish(moved, online).stdout
    assert publish(moved, online).stdout.count("already published") == 2
    assert_published_once(hub)
    assert all(first[name].items() < hub.repo(name).tags.items() and hub.repo(name).private for name in REPOS)
    assert "complete" in hub.requests  # the weights went up in parts
    card = hub.files("lab/run-solver", "round-001")["README.md"].read_text()
    assert first["lab/run-curriculum"]["round-001"] in card
    assert "datasets:\n- lab/run-curriculum" in card


def test_main_follows_the_best_round_and_every_round_keeps_its_tag(hub, online, run, base, tmp_path):
    def publish_with_best(number, *flags):
        write_json(run / "best.json", {"round": number, "reason": "r", "judged_up_to": 2, "has_stopped": False})
        assert publish(run, online, *flags).returncode == 0
        return {name: len(hub.repo(name).commits) for name in REPOS}

    def continued():
        script = (
            "import diagevo, sys; from diagevo.stages import fetch; from diagevo.recipe.reading import load_recipe\n"
        )
        script += "print(diagevo.load_memory('lab/run').round)\n"
        script += "fetch.plan(load_recipe('smoke', ['rounds=3', 'start.run=lab/run', sys.argv[1]]), None)"
        return subprocess.run(
            [sys.executable, "-c", script, f"model.name={base}"],
            env=online,
            capture_output=True,
            text=True,
            check=False,
        )

    publish_with_best(0, "--round", "1")
    publish_with_best(0)
    for name in REPOS:
        assert set(hub.files(name)) - {".gitattributes"} == {"README.md"}
        assert "The untrained model is best" in hub.files(name)["README.md"].read_text()
        assert list(hub.repo(name).tags) == ["round-001", "round-002"]
    result = continued()
    assert (result.stdout, "set start.round to one of [1, 2]" in result.stderr) == ("2\n", True)

    assert publish_with_best(1) == publish_with_best(1)
    assert_tags_are_whole(hub)
    for name in REPOS:
        on_main, tagged = (hub.files(name, revision) | {"diagevo.json": None} for revision in (None, "round-001"))
        assert on_main == tagged
    assert continued().stdout == "2\nThe run continues from round 1 of lab/run, its best.\n"
    assert "of another run" in publish(small_run(tmp_path / "other", base, "seed=1"), online).stderr


def test_public_is_asked_for_and_nothing_goes_up_without_a_name(hub, online, run):
    nameless = diagevo_command("publish", run, env=online)
    assert (nameless.returncode, "--repo ORG/NAME" in nameless.stderr, hub.requests) == (2, True, [])
    assert publish(run, online, "--public").returncode == 0
    assert not any(repo.private for repo in hub.repos.values())


@pytest.mark.parametrize(
    "faults",
    [
        [Fault("create", 429), Fault("preupload", 503), Fault("part", "drop", skip=1), Fault("commit", 500, skip=2)],
        [Fault("commit", "lose reply", skip=1), Fault("tag", "lose reply", skip=2)],
        [Fault("validate", 502, skip=3), Fault("refs", "drop", skip=5)],
    ],
)
def test_passing_faults_are_outlasted_without_a_second_commit(hub, online, run, faults):
    hub.faults = faults
    result = publish(run, online)
    assert (result.returncode, [fault.times for fault in faults]) == (0, [0] * len(faults)), result.stderr
    assert_published_once(hub)


def test_an_outage_leaves_no_tag_on_half_a_round_and_the_next_call_catches_up(hub, online, run):
    hub.faults = [Fault("commit", 503, skip=6, times=math.inf)]
    result = publish(run, online)
    assert (result.returncode, "error: The Hub failed: HTTP 503" in result.stderr) == (1, True)
    assert [list(hub.repo(name).tags) for name in REPOS] == [["round-001"]] * 4
    hub.faults = []
    assert publish(run, online).returncode == 0
    assert_published_once(hub)


@pytest.mark.parametrize(
    "fault",
    [
        Fault("batch", Refusal(403, message="Private repository storage limit reached, please upgrade your plan")),
        Fault("commit", Refusal(413, error="You have exceeded your public storage space")),
    ],
)
def test_a_full_account_is_not_taken_for_a_bad_token(hub, online, run, fault):
    hub.faults = [fault]
    result = publish(run, online)
    assert (result.returncode, "storage quota" in result.stderr, "token" in result.stderr) == (1, True, False)


def test_kills_at_each_step_of_an_upload_are_caught_up(hub, online, run):
    for route, skip, effect in [("part", 1, "drop"), ("commit", 1, "lose reply"), ("tag", 2, "lose reply")]:
        command = [sys.executable, "-m", "diagevo", "publish", run, "--repo", "lab/run"]
        with subprocess.Popen(command, env=online) as process:
            hub.faults = [Fault(route, lambda process=process, effect=effect: process.kill() or effect, skip)]
        assert process.returncode == -9
        with hub.lock:
            assert_tags_are_whole(hub)
    assert publish(run, online).returncode == 0
    assert_published_once(hub)


def test_two_publishers_of_one_run_upload_once(hub, online, run):
    command = [sys.executable, "-m", "diagevo", "publish", run, "--repo", "lab/run"]
    processes = [subprocess.Popen(command, env=online) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert hub.requests.count("commit") == 8
    assert_published_once(hub)


def test_a_hub_without_xet_storage_gets_plain_uploads(hub, online, run):
    result = publish(run, online | {"HF_HUB_DISABLE_XET": "0"})
    assert (result.returncode, "without Xet" in result.stderr) == (0, True), result.stderr
    assert_published_once(hub)


def test_another_runs_repositories_are_left_alone(hub, online, run, base, tmp_path):
    assert publish(small_run(tmp_path / "other", base, "seed=1", rounds=1), online).returncode == 0
    result = publish(run, online)
    assert (result.returncode, "holds round 1 of another run" in result.stderr) == (2, True)
    assert hub.requests.count("commit") == 4


@pytest.mark.parametrize(
    ("files", "tags", "fault"),
    [
        ({"README.md": b"# My best model"}, [], "holds files that diagevo did not publish"),
        ({}, ["round-002"], "has a tag round-002 that this run did not make"),
    ],
)
def test_someones_own_repository_is_left_alone(hub, online, run, files, tags, fault):
    repo = hub.add_repo("model", "lab/run-solver", files)
    repo.tags = dict.fromkeys(tags, repo.head)
    result = publish(run, online)
    assert (result.returncode, fault in result.stderr) == (2, True)
    assert (len(hub.repos), len(repo.commits)) == (1, 1)


def test_a_blank_repository_is_used_and_what_its_owner_adds_later_is_kept(hub, online, run):
    repo = hub.add_repo("model", "lab/run-solver", {"README.md": b"---\nlicense: mit\n---\n"}, private=False)
    refused = publish(run, online)
    assert (refused.returncode, "lab/run-solver is public" in refused.stderr) == (2, True)
    assert (len(hub.repos), len(repo.commits)) == (1, 1)
    assert publish(run, online, "--round", "1", "--public").returncode == 0
    repo.add({**repo.commits[repo.head], "notes.md": hub.store(b"mine")})
    assert publish(run, online, "--public").returncode == 0
    assert hub.files("lab/run-solver", "round-002")["notes.md"].read_text() == "mine"


@pytest.mark.parametrize(("token", "message"), [(READ_TOKEN, "refused the token (HTTP 403"), ("", "needs a Hub token")])
def test_a_token_that_cannot_write_stops_a_run_before_training(hub, online, tmp_path, token, message):
    arguments = ["run", "smoke", "--output-dir", tmp_path, "--set", "publish.repo=lab/run"]
    result = diagevo_command(*arguments, env=online | {"HF_TOKEN": token})
    assert (result.returncode, message in result.stderr, READ_TOKEN in result.stderr) == (2, True, False), result.stderr
    assert not list(tmp_path.glob("round-*"))


def test_metadata_that_the_hub_rejects_is_explained(online, run):
    result = publish(run, online, "--license", "no-such-licence")
    assert (result.returncode, '"license" must be one of' in result.stderr, "Traceback" in result.stderr) == (
        1,
        True,
        False,
    )


def test_a_deleted_checkpoint_is_left_out_and_a_changed_one_is_refused(hub, online, run):
    shutil.rmtree(run / "round-001/challenger")
    weights = run / "round-002/solver/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    result = publish(run, online)
    assert (result.returncode, "round-001 has no challenger" in result.stderr) == (2, True)
    assert "model.safetensors of" in result.stderr and "has changed since it was written" in result.stderr
    assert [list(hub.repo(name).tags) for name in REPOS] == [[], *[["round-001"]] * 3]


def test_the_loaders_take_a_release_by_name_and_say_what_is_missing(hub, online, run, tmp_path):
    publish(run, online)
    script = """
import diagevo
print(diagevo.load_memory("lab/run").round, diagevo.load_memory("lab/run-memory", 1).round)
for source, number in [("lab/run", 3), ("lab/other", None), ("lab/run", 0)]:
    try:
        diagevo.load_memory(source, number)
    except diagevo.InputError as error:
        print(error)
"""
    environment = online | {"HF_HOME": str(tmp_path / "empty"), "HF_TOKEN": READ_TOKEN}
    lines = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
    assert lines[:2] == ["2 1", "Round 3 of lab/run has no memory. These rounds have one: [1, 2]."]
    assert ("the Hub has no lab/other-memory" in lines[2], "Rounds count from 1" in lines[3]) == (True, True)
    cached = [sys.executable, "-c", script.partition("for source")[0]]
    assert subprocess.check_output(cached, env=environment | {"HF_HUB_OFFLINE": "1"}, text=True) == "2 1\n"


def test_no_token_or_local_path_is_published(hub, online, base, tmp_path):
    secrets = [WRITE_TOKEN, "hf_" + "x" * 34, str(tmp_path), base.name, "judge.internal", "notes/mine"]
    overrides = [
        "lora.rank=2",
        f"subject=sums {secrets[0]} {secrets[1]} in {tmp_path}/run/notes",
        f"evaluation.data={tmp_path}/test.csv",
        "evaluation.judge={url: 'http://judge.internal/v1', model: m}",
        "diagnostician.name=notes/mine",
        f"embedder={{name: {tmp_path}/e.gguf, endpoint: {{url: 'http://judge.internal/v1'}}}}",
        f"runtime={{backend: vllm, vllm: {{url: 'http://judge.internal', arguments: [{tmp_path}]}}}}",
    ]
    assert publish(small_run(tmp_path / "run", base, *overrides, rounds=1), online).returncode == 0
    published = {(name, path): file.read_bytes() for name in REPOS for path, file in hub.files(name).items()}
    assert ("lab/run-solver", "adapter/adapter_config.json") in published
    assert [
        (key, secret) for key, content in published.items() for secret in secrets if secret.encode() in content
    ] == []


@pytest.mark.skipif(not os.environ.get("DIAGEVO_LIVE_HUB_TOKEN"), reason="DIAGEVO_LIVE_HUB_TOKEN is not set")
def test_the_real_hub_takes_a_release(run):
    from datasets import load_dataset
    from huggingface_hub import HfApi
    from transformers import AutoModelForCausalLM

    token = os.environ["DIAGEVO_LIVE_HUB_TOKEN"]
    api = HfApi(token=token)
    name = f"{api.whoami()['name']}/diagevo-test-{uuid.uuid4().hex[:8]}"
    try:
        result = diagevo_command("publish", run, "--repo", name, env=os.environ | {"HF_TOKEN": token})
        assert result.returncode == 0, result.stderr
        assert load_dataset(f"{name}-curriculum", revision="round-001", token=token)["train"][0]["id"] == "r1"
        solver = AutoModelForCausalLM.from_pretrained(f"{name}-solver", revision="round-001", token=token)
        assert solver.lm_head.weight.equal(
            AutoModelForCausalLM.from_pretrained(run / "round-001/solver").lm_head.weight
        )
    finally:
        for kind, repo_type in zip(
            ("challenger", "curriculum", "solver", "memory"), ("model", "dataset") * 2, strict=True
        ):
            api.delete_repo(f"{name}-{kind}", repo_type=repo_type, missing_ok=True)
