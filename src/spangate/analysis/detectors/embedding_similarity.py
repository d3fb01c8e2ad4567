"""Measures how similar two texts are in meaning, for loop detection with `--embedder`."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Final

from spangate.analysis.detectors.loops import SIMILARITY_THRESHOLD
from spangate.errors import require_extra

if TYPE_CHECKING:
    from spangate.analysis.detectors.bert_encoder import BertEncoder, Vectors

DEFAULT_MODEL: Final = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

MIN_SAME_MEANING_COSINE: Final = 0.76  # tuned on the sample pairs in the tests
MAX_GROWTH: Final = 1.75  # a text that has grown more than this has something to add


class EmbeddingSimilarity:
    """A `Similarity` by sentence embeddings. The model loads when the first pair needs it."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        require_extra("semantic", "huggingface_hub", "safetensors", "threadpoolctl", "tokenizers")
        self.model = model

    def __call__(self, earlier: str, later: str) -> float:
        """Score the passage of the later text that is least like any of the earlier one."""
        if not (earlier.strip() and later.strip()) or len(later) > MAX_GROWTH * len(earlier):
            return 0.0
        cosines = _embed(self.model, later) @ _embed(self.model, earlier).T
        cosine = float(cosines.max(axis=1).min())
        # Scaled so that MIN_SAME_MEANING_COSINE becomes the threshold that every measure shares.
        return max(
            1 - (1 - cosine) * (1 - SIMILARITY_THRESHOLD) / (1 - MIN_SAME_MEANING_COSINE), 0.0
        )


@lru_cache(maxsize=4096)
def _embed(model: str, text: str) -> Vectors:
    return _load_encoder(model).encode(text)


@cache
def _load_encoder(model: str) -> BertEncoder:
    from spangate.analysis.detectors.bert_encoder import BertEncoder  # loads NumPy and scipy

    return BertEncoder(model)
