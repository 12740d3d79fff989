"""The stages in order, with the settings and the earlier results that each depends on."""

from dataclasses import dataclass

from diagevo.store.run_directory import ATTEMPTS, CANDIDATES, CHALLENGER, CURRICULUM, FETCH, MEMORY, PROPOSALS, SOLVER


@dataclass(frozen=True)
class Stage:
    name: str
    settings: tuple[str, ...]  # recipe keys that decide its result; they cannot change once it is complete
    reads: tuple[str, ...] = ()  # from its own round
    reads_previous: tuple[str, ...] = ()  # from the round before, if there is one


_ASKING = ("model", "seed", "subject", "challenger", "targeting")
_SOLVING = (
    "voting",
    "answers",
    *(f"solver.{key}" for key in ("prompts", "max_completion_tokens", "temperature", "top_p", "stop")),
)
# They decide how many kept questions end the vote.
_SIZING = ("curriculum.min_questions", "curriculum.enough_questions", "solver.max_updates", "solver.prompts_per_update")

STAGES = (
    Stage("train_challenger", (*_ASKING, *_SOLVING, "lora"), reads_previous=(CHALLENGER, SOLVER, MEMORY)),
    Stage("generate", (*_ASKING, "curriculum.candidates"), (CHALLENGER,), (MEMORY,)),
    # Not curriculum.max_candidates: raising the budget is how a run that kept nothing goes on.
    Stage(
        "vote",
        (*_ASKING, *_SOLVING, "filter", "verification", *_SIZING),
        (PROPOSALS, CHALLENGER),
        (SOLVER, MEMORY),
    ),
    Stage("train_solver", ("model", "seed", "subject", "answers", "solver", "lora"), (CURRICULUM,), (SOLVER,)),
    Stage(
        "diagnose",
        ("seed", "subject", "diagnostician", "embedder", "diagnosis", "memory"),
        (CANDIDATES, ATTEMPTS),
        (MEMORY,),
    ),
)
FETCH_STAGE = Stage(FETCH, ("start", "model", "lora"))  # only in a run that starts from something
BY_NAME = {stage.name: stage for stage in STAGES}
