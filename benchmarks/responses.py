"""Solver responses sampled for a full curriculum, beside voting N times on the whole pool."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

from common import report

from diagevo.backends.models import quiet_loading
from diagevo.method.candidates import drop_counts, p1_by_cause
from diagevo.method.memory import Cause, Memory, Node
from diagevo.method.pool import Pool
from diagevo.method.protocols import Completion
from diagevo.recipe_file import load_recipe
from diagevo.stages.context import Context
from diagevo.stages.roles import TrainedChallenger, construction_responses
from diagevo.store.run_directory import RunDirectory

# The paper's proportions: the solver's updates take 3,072 questions from a pool of 8,000.
CANDIDATES, FULL, VOTES = 250, 96, 12
RECIPE = load_recipe("smoke", ["runtime.device=cpu"])
CAUSES = ("Subtract to find how many are left", "Multiply to count equal groups", "Add to join two amounts")
MEMORY = Memory(
    nodes=(Node(id="N1", label="Choose the operation"),),
    causes=tuple(
        Cause(id=f"C{n}", node_id="N1", description=text, state="active", frequency=1)
        for n, text in enumerate(CAUSES, 1)
    ),
)


class Untrained(Context):
    """Both roles are the recipe's model, and two thirds of the questions are aimed, as in a second round."""

    memory = MEMORY

    def current(self, name: str) -> None:
        return None


def main(folder: Path) -> None:
    quiet_loading()
    context = Untrained(RECIPE, RunDirectory(folder), 1, "vote", folder)
    proposals = TrainedChallenger(context).propose(CANDIDATES)
    solve = partial(construction_responses, context, context.sampler("solver", RECIPE.model))
    examples = [example.question for example in RECIPE.challenger.prompts.examples]
    responses: dict[tuple[str, int], Completion] = {}

    def shared(wanted: list[tuple[str, int]]) -> list[Completion]:
        new = [key for key in wanted if key not in responses]
        responses.update(zip(new, solve(new), strict=True))
        return [responses[key] for key in wanted]

    ours, whole = Pool(shared, RECIPE.filter, VOTES, examples), Pool(shared, RECIPE.filter, VOTES, examples, False)
    ours.add_until_full(proposals, FULL)
    sampled = len(responses)
    whole.add(proposals)
    kept = [[candidate for candidate in pool.candidates if candidate.kept] for pool in (ours, whole)]
    accuracies = [
        {c: round(fmean(p1s), 3) for c, p1s in sorted(p1_by_cause(p.candidates).items())} for p in (ours, whole)
    ]
    report(
        f"Responses for {FULL} questions from {CANDIDATES} candidates: {1 - sampled / (CANDIDATES * VOTES):.0%} fewer",
        f"diagevo {sampled:,}; the whole pool {CANDIDATES * VOTES:,}, or {len(responses):,} for its distinct questions",
        f"kept {len(kept[0])}, the first of the whole pool's {len(kept[1])}: {kept[0] == kept[1][: len(kept[0])]}",
        f"dropped {drop_counts(ours.candidates)}",
        f"accuracy by cause {accuracies[0]}; from the whole pool {accuracies[1]}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
