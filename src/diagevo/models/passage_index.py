"""Finds the passages that suit a text, with faiss. Each passage is embedded once for a run."""

from collections.abc import Sequence
from pathlib import Path

import faiss
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from diagevo.base.console import progress
from diagevo.base.files import replacing
from diagevo.method.protocols import seed_from
from diagevo.models.embedding import VectorEmbedder

_PASSAGES_PER_PART, _PASSAGES_PER_STEP = 4096, 256


def nearest_passages(
    queries: list[str], passages: Sequence[str], count: int, embedder: VectorEmbedder, cache: Path
) -> list[list[int]]:
    """Return for each query the places of its `count` nearest passages. `cache` belongs to this embedder alone.

    The search is exact. It holds one part's vectors at a time, and a kill costs at most one part.
    """
    asked = embedder.unit_vectors(queries)
    best = faiss.ResultHeap(len(queries), count, keep_max=True)
    with progress("searching the documents", len(passages), "passage") as bar:
        for start in range(0, len(passages), _PASSAGES_PER_PART):
            part = list(passages[start : start + _PASSAGES_PER_PART])
            path = cache / f"{seed_from(*part):016x}.safetensors"
            try:
                vectors = load_file(path)["vectors"]
                bar.update(len(part))
            except (FileNotFoundError, SafetensorError):
                steps = []
                for first in range(0, len(part), _PASSAGES_PER_STEP):
                    steps.append(embedder.unit_vectors(part[first : first + _PASSAGES_PER_STEP]))
                    bar.update(len(steps[-1]))
                with replacing(path) as partial:
                    save_file({"vectors": (vectors := np.concatenate(steps))}, partial)
            cosines, places = faiss.knn(asked, vectors, min(count, len(part)), faiss.METRIC_INNER_PRODUCT)
            best.add_result(cosines, places + start)
    best.finalize()
    return best.I.tolist()
