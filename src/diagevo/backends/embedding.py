"""The `Embedder`: sentence-transformers for vectors, faiss for search."""

from collections.abc import Sequence

import faiss
import numpy as np
from sentence_transformers import SentenceTransformer

from diagevo.recipe import Pretrained


class SentenceEmbedder:
    def __init__(self, settings: Pretrained, device: str) -> None:
        self._model = SentenceTransformer(
            settings.name, revision=settings.revision, device=device, model_kwargs={"use_safetensors": True}
        )
        self._vectors: dict[str, np.ndarray] = {}

    def search(self, query: str, texts: Sequence[str]) -> list[tuple[int, float]]:
        if not texts:
            return []
        vectors = self._embed([query, *texts])
        # Exact search: the thresholds need true cosines, and a memory holds hundreds of causes.
        cosines, positions = faiss.knn(vectors[:1], vectors[1:], len(texts), metric=faiss.METRIC_INNER_PRODUCT)
        return list(zip(positions[0].tolist(), cosines[0].tolist(), strict=True))

    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            vectors = self._model.encode(new, normalize_embeddings=True, show_progress_bar=False)
            self._vectors.update(zip(new, vectors, strict=True))
        return np.stack([self._vectors[text] for text in texts]).astype(np.float32)
