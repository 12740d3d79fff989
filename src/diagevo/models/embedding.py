"""Embeds texts with sentence-transformers or at an endpoint, and computes their cosines with faiss."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import faiss
import numpy as np

from diagevo.recipe.models import EmbeddingModel


class VectorEmbedder:
    def __init__(self, encode: Callable[[list[str]], np.ndarray]) -> None:
        self._encode = encode
        self._vectors: dict[str, np.ndarray] = {}

    def unit_vectors(self, texts: list[str]) -> np.ndarray:
        vectors = np.ascontiguousarray(self._encode(texts), dtype=np.float32)
        faiss.normalize_L2(vectors)
        return vectors

    def cosines(self, queries: Sequence[str], texts: Sequence[str]) -> Any:
        """Return an array with a row for each query and a column for each text."""
        if not queries or not texts:
            return [[] for _ in queries]
        if new := [text for text in dict.fromkeys([*queries, *texts]) if text not in self._vectors]:
            self._vectors.update(zip(new, self.unit_vectors(new), strict=True))
        # The search is exact, because the thresholds need true cosines and a memory holds only hundreds of causes.
        left, right = (np.stack([self._vectors[text] for text in side]) for side in (queries, texts))
        return faiss.pairwise_distances(left, right, faiss.METRIC_INNER_PRODUCT)


def load_embedder(settings: EmbeddingModel, device: str) -> VectorEmbedder:
    """Return an embedder whose model loads when it is first needed."""
    if settings.endpoint:
        from diagevo.models.endpoint import Endpoint, embed_all

        return VectorEmbedder(partial(embed_all, Endpoint(settings.endpoint, settings.name)))

    @cache
    def model() -> Any:
        from sentence_transformers import SentenceTransformer

        options = {"revision": settings.revision, "device": device, "model_kwargs": {"use_safetensors": True}}
        return SentenceTransformer(settings.name, **options)

    return VectorEmbedder(lambda texts: model().encode(texts, show_progress_bar=False))
