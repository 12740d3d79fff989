"""Step 2: the updated challenger proposes the round's questions."""

from typing import Any

from diagevo.method.targeting import epsilon
from diagevo.stages.context import Context
from diagevo.stages.roles import TrainedChallenger
from diagevo.store.run_directory import PROPOSALS
from diagevo.store.tables import write_proposals


def run(context: Context) -> dict[str, Any]:
    proposals = TrainedChallenger(context).propose(context.recipe.curriculum.candidates)
    write_proposals(context.output / PROPOSALS, proposals)
    return {"epsilon": epsilon(context.memory, context.recipe.targeting)}
