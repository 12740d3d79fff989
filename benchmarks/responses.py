"""Solver responses sampled for a full curriculum, beside voting N times on the whole pool."""

import tempfile
from itertools import product
from pathlib import Path
from statistics import fmean

from common import report

from diagevo.method.candidates import Candidate, drop_counts, p1_by_cause
from diagevo.method.early_stopping import EarlyStoppingPool
from diagevo.method.memory import Cause, Memory, Node
from diagevo.method.pool import Pool
from diagevo.method.protocols import Completion
from diagevo.models.loading import quiet_loading
from diagevo.recipe.reading import load_recipe
from diagevo.stages import Context
from diagevo.stages.generate import Proposer
from diagevo.stages.vote import Voter
from diagevo.store.run_directory import RunDirectory
from diagevo.store.unfinished import Unfinished

# The first is the paper's proportion: the solver's updates take 3,072 questions from a pool of 8,000.
CANDIDATES, FULL, VOTES = 250, (96, 80, 64), 12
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
    """Both roles are the recipe's model, and two thirds of the questions are targeted, as in a second round."""

    memory = MEMORY

    def current(self, name: str) -> None:
        return None


def main(folder: Path) -> None:
    quiet_loading()
    context = Untrained(RECIPE, RunDirectory(folder), 1, "vote", folder, Unfinished(folder))
    proposals = Proposer(context).propose(CANDIDATES)
    voter = Voter(context, context.sampler("solver", RECIPE.model))
    known: dict[tuple[str, int], Completion] = {}

    def vote(full: int, stop_early: bool, per_cause: int | None = None) -> tuple[Pool, int]:
        """A response depends on its question and number alone, so each is sampled once for all the passes."""
        asked = []

        def remembered(wanted: list[tuple[str, int]]) -> list[Completion]:
            asked.extend(wanted)
            new = [key for key in wanted if key not in known]
            known.update(zip(new, voter.responses(new), strict=True))
            return [known[key] for key in wanted]

        pool = EarlyStoppingPool(
            remembered,
            lambda _, tally: RECIPE.filter.rejection(tally),
            VOTES,
            voter.screen,
            stop_by=RECIPE.filter if stop_early else None,
        )
        pool.add_until_full(proposals, full, per_cause)
        return pool, len(asked)

    def kept(pool: Pool) -> list[Candidate]:
        return [candidate for candidate in pool.candidates if candidate.kept]

    def accuracy(pool: Pool) -> list[float]:
        return [round(fmean(p1s), 2) for _, p1s in sorted(p1_by_cause(pool.candidates).items())]

    whole, _ = vote(CANDIDATES, stop_early=False)
    lines = [
        f"the whole pool keeps {whole.kept} and drops {drop_counts(whole.candidates)}; accuracies {accuracy(whole)}"
    ]
    for per_cause, full in product((None, 4), FULL):
        pool, sampled = vote(full, True, per_cause)
        lines.append(
            f"for {full} questions, with {per_cause or 'all'} candidates of a cause: "
            f"{1 - sampled / (CANDIDATES * VOTES):.0%} fewer ({sampled:,} responses); "
            f"the same questions: {kept(pool) == kept(whole)[: pool.kept]}; accuracies {accuracy(pool)}"
        )
    report(f"Solver responses, against {VOTES} for each of {CANDIDATES} candidates", *lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
