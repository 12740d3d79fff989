"""Chooses the passages that a round's questions are written from."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator, Sequence

from diagevo.stages import Context
from diagevo.store.run_directory import CANDIDATES
from diagevo.store.schedule import Schedule
from diagevo.store.tables import read_table
from diagevo.store.unfinished import digest


def pool_size(context: Context) -> int:
    most, documents = context.recipe.curriculum.candidates, context.recipe.documents
    if not documents or not documents.questions_per_passage:
        return most
    return min(documents.questions_per_passage * len(context.material.passages), most)


def choose_passages(context: Context, described: Sequence[tuple[str, ...]], rng: random.Random) -> list[str]:
    """Return for a free question the passage whose turn it is, and for a targeted one a passage near its cause."""
    recipe, names, nearest = context.recipe, list(context.material.passages), {}
    if targeted := list(dict.fromkeys(texts[:2] for texts in described if texts)):
        from diagevo.models.passage_index import nearest_passages

        assert recipe.documents
        count = min(recipe.documents.passages_per_cause, max(1, len(names) // 10))
        cache = context.run.sources / f"vectors-{digest(recipe.embedder.name, recipe.embedder.revision)[:16]}"
        embedder, passages = context.embedder, context.material.passages.values()
        found = nearest_passages([". ".join(texts) for texts in targeted], list(passages), count, embedder, cache)
        nearest = dict(zip(targeted, found, strict=True))
    turns = in_turns(names, *_history(context), rng)
    return [names[rng.choice(nearest[texts[:2]])] if texts else next(turns) for texts in described]


def in_turns(names: Sequence[str], asked: Counter[str], missed: dict[str, float], rng: random.Random) -> Iterator[str]:
    """Yield passages so that each one's questions, with those `asked` earlier, follow its `missed` share."""
    queue = [((asked[name] + 1) / missed.get(name, 1), rng.random(), name) for name in names]
    heapq.heapify(queue)
    while True:
        due, _, name = queue[0]
        yield name
        heapq.heapreplace(queue, (due + 1 / missed.get(name, 1), rng.random(), name))


def _history(context: Context) -> tuple[Counter[str], dict[str, float]]:
    """Return each passage's number of questions so far, and the share that the solver last missed without it."""
    asked, missed = Counter[str](), dict[str, float]()
    for number in Schedule.of(context.run).trained_rounds(context.round - 1):
        if (path := context.run.path(number, CANDIDATES)).exists():  # users delete old ones, which are large
            rows = read_table(path, ["reason", "document_id"], optional=["document_id"]).to_pylist()
            fates = Counter((row["document_id"], row["reason"]) for row in rows if row.get("document_id"))
            for (name, _), count in fates.items():
                asked[name] += count
                missed[name] = (fates[name, "kept"] + 1) / (fates[name, "kept"] + fates[name, "known"] + 1)
    return asked, missed
