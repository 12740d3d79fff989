"""A stage must not use a setting that may still change after it: resuming would then mix two recipes unnoticed."""

from collections import defaultdict

import pytest

import diagevo
from diagevo.method.settings import Settings
from diagevo.runner import execution
from diagevo.stages import declaration
from diagevo.store.run_directory import FETCH
from diagevo.store.schedule import STAGES

# They change no finished result: a server may move, and a larger budget only lets a vote go on that kept too little.
HARMLESS = ("runtime", "report_to", "curriculum.max_candidates", "diagnostician.endpoint", "embedder.endpoint")
FIXED_BY_THE_FIRST_STAGE = ("start",)  # a run that began without it cannot gain it
FIXED_BY_A_FILE = ("stopping",)  # only the first vote goes by it, and later stages by what that held out
CHECKS = ["verification.responses_per_check=1", "verification.min_share=0", "verification.max_completion_tokens=2"]


def sections(settings, prefix=""):
    yield id(settings), prefix
    for name, value in settings:
        if isinstance(value, Settings):
            yield from sections(value, f"{prefix}{name}.")


@pytest.fixture
def reads(monkeypatch):
    """By stage, the keys that it read while it worked."""
    found, work = defaultdict(set), execution._work

    def watched(context, *arguments):
        prefixes = dict(sections(context.recipe))

        def read(settings, name):
            value = object.__getattribute__(settings, name)
            if id(settings) in prefixes and name in type(settings).model_fields and not isinstance(value, Settings):
                found[context.stage].add(prefixes[id(settings)] + name)
            return value

        with monkeypatch.context() as patch:
            patch.setattr(Settings, "__getattribute__", read, raising=False)
            return work(context, *arguments)

    monkeypatch.setattr(execution, "_work", watched)
    return found


def unrecorded(reads, stages):
    """A setting that an earlier stage has recorded is fixed too."""
    fixed, found = [*HARMLESS, *FIXED_BY_THE_FIRST_STAGE, *FIXED_BY_A_FILE], set()
    for stage in stages:
        fixed += declaration(stage).settings
        found |= {(stage, key) for key in reads[stage] if not any(f"{key}.".startswith(f"{k}.") for k in fixed)}
    return found


@pytest.mark.parametrize("settings", [[], ["rounds=1", "lora.rank=2", "challenger.max_updates=0", *CHECKS]])
def test_no_stage_reads_a_setting_that_it_does_not_record(stored_run, reads, settings):
    diagevo.run("tiny.yaml", overrides=["curriculum.min_questions=14", "challenger.max_updates=1", *settings])
    assert {"solver.max_updates", "filter.tau"} < reads["vote"]
    assert unrecorded(reads, STAGES) == set()


def test_nor_does_a_solver_that_is_trained_alone(stored_run, reads):
    diagevo.run("tiny.yaml", overrides=["start.curriculum=v1"])
    assert "solver.max_passes" in reads["train_solver"]
    # The rule is read to make the task, but the labels are the curriculum's.
    assert unrecorded(reads, [FETCH, "train_solver"]) == {("train_solver", "labels.rule")}
