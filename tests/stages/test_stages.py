"""Single stages on a real model, with a memory that a run as short as `smoke` does not reach."""

import pytest
from helpers import INSTRUCT_MODEL, memory_of
from huggingface_hub import hf_hub_download

from diagevo.recipe.reading import load_recipe
from diagevo.stages import Context, generate
from diagevo.stages.generate import question_requests
from diagevo.store.run_directory import RunDirectory
from diagevo.store.tables import read_proposals
from diagevo.store.unfinished import Unfinished

pytestmark = pytest.mark.models


def test_a_mastered_sibling_gives_stitched_questions(tmp_path):
    run = RunDirectory(tmp_path)
    memory_of([2, 0], [2]).save(run.path(1, "memory.json"))
    context = Context(load_recipe("smoke"), run, 2, "generate", run.begin(2, "generate"), Unfinished(tmp_path))
    run.path(2, "challenger").mkdir()
    for name in ("config.json", "model.safetensors"):  # a mirror of the Hub may serve files without listing them
        (run.path(2, "challenger") / name).symlink_to(hf_hub_download(INSTRUCT_MODEL, name))

    assert generate.run(context) == {"epsilon": 1 / 3}
    proposals = read_proposals(context.output / "proposals.parquet")
    assert {proposal.target.cause_ids for proposal in proposals} == {(), ("C3",), ("C1", "C2")}
    assert any(proposal.question for proposal in proposals if proposal.target.mode == "stitched")
    requests = question_requests(context, len(proposals), context.rng("targets"))
    for proposal, (target, prompt) in zip(proposals, requests, strict=True):
        named = [number for number in "123" if f"cause {number}" in prompt.messages[-1]["content"]]
        assert proposal.target == target
        assert tuple(f"C{number}" for number in named) == target.cause_ids
