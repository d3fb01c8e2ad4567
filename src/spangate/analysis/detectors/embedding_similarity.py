"""Tells how alike two texts are in meaning, with a sentence-embedding model."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Final

from spangate.analysis.detectors.loops import SIMILARITY_THRESHOLD
from spangate.errors import require_extra

if TYPE_CHECKING:
    from spangate.analysis.detectors.bert_encoder import BertEncoder, Vectors

DEFAULT_MODEL: Final = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_SAME_MEANING: Final = 0.76  # a cosine, set on the pairs in tests/judge/pairs.py
_GROWN: Final = 1.75  # a text this many times as long has something to add


class EmbeddingSimilarity:
    """A `Likeness`. It holds only a name, and the model loads when the first pair needs it."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        require_extra("semantic", "huggingface_hub", "safetensors", "threadpoolctl", "tokenizers")
        self.model = model

    def __call__(self, earlier: str, later: str) -> float:
        """By the passage of the later text that is least like any of the earlier one."""
        if not (earlier.strip() and later.strip()) or len(later) > _GROWN * len(earlier):
            return 0.0
        cosines = _passages(self.model, later) @ _passages(self.model, earlier).T
        cosine = float(cosines.max(axis=1).min())
        return max(1 - (1 - cosine) * (1 - SIMILARITY_THRESHOLD) / (1 - _SAME_MEANING), 0.0)


@lru_cache(maxsize=4096)
def _passages(model: str, text: str) -> Vectors:
    return _encoder(model).encode(text)


@cache
def _encoder(model: str) -> BertEncoder:
    from spangate.analysis.detectors.bert_encoder import BertEncoder

    return BertEncoder(model)
