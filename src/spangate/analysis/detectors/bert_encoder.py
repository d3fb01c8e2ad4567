"""Runs a BERT sentence-embedding model on NumPy, which spares users a deep-learning runtime."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Final, TypeAlias

import msgspec
import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from safetensors import safe_open
from scipy.special import erf, softmax
from threadpoolctl import ThreadpoolController
from tokenizers import Tokenizer

from spangate.errors import InputError
from spangate.jsonutil import dump

Vectors: TypeAlias = NDArray[Any]

MAX_PASSAGE_TOKENS: Final = 126  # with the two markers, the length that such models are trained on
_WORD_EMBEDDINGS: Final = "embeddings.word_embeddings.weight"


class BertEncoder:
    """A model from the Hugging Face hub, or from a folder, with mean pooling."""

    def __init__(self, model: str) -> None:
        self._threads = ThreadpoolController()
        try:
            config = json.loads(_fetch_file(model, "config.json").read_text(encoding="utf-8-sig"))
            if (config["model_type"], config["hidden_act"]) != ("bert", "gelu"):
                raise ValueError("it is not a BERT model")
            self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
            self._epsilon = config["layer_norm_eps"]
            self._tokenizer = _load_tokenizer(_fetch_file(model, "tokenizer.json"))
            tensors: Any = safe_open(_fetch_file(model, "model.safetensors"), "numpy")
            # These are most of the file, so they stay on disk.
            self._words = tensors.get_slice(_WORD_EMBEDDINGS)
            names = set(tensors.keys()) - {_WORD_EMBEDDINGS}
            self._weights = {name: tensors.get_tensor(name) for name in names}
            self.encode("a")
        except Exception as error:  # the hub, the tokenizer and the weights share no narrower class
            cause = str(error).partition("\n")[0][:160].rstrip(".")
            raise InputError(
                f"cannot load the embedding model `{model}`: {cause}",
                remedy="Give --embedder a model on the hub, or a folder with its config.json, "
                "tokenizer.json and model.safetensors",
            ) from None

    def encode(self, text: str) -> Vectors:
        """Return a unit vector for each passage of the text."""
        first, *tokens, last = self._tokenizer.encode(text).ids
        passages = np.array_split(
            np.array(tokens, int), max(-(-len(tokens) // MAX_PASSAGE_TOKENS), 1)
        )
        with self._threads.limit(limits=1):  # on matrices this small, more threads only spin
            means = np.array(
                [
                    self._compute_hidden_states([first, *ids.tolist(), last]).mean(0)
                    for ids in passages
                ]
            )
        vectors: Vectors = means / np.linalg.norm(means, axis=1, keepdims=True)
        return vectors

    def _compute_hidden_states(self, ids: list[int]) -> Vectors:
        x = np.concatenate([self._words[token : token + 1] for token in ids], dtype=np.float32)
        x += self._weights["embeddings.position_embeddings.weight"][: len(ids)]
        x += self._weights["embeddings.token_type_embeddings.weight"][0]
        x = self._apply_layer_norm(x, "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            attended = self._apply_dense(self._attend(x, layer), f"{layer}.attention.output.dense")
            x = self._apply_layer_norm(x + attended, f"{layer}.attention.output")
            wide = self._apply_dense(x, f"{layer}.intermediate.dense")
            wide *= (1 + erf(wide / 2**0.5)) / 2
            x = self._apply_layer_norm(
                x + self._apply_dense(wide, f"{layer}.output.dense"), f"{layer}.output"
            )
        return x

    def _attend(self, x: Vectors, layer: str) -> Vectors:
        query, key, value = (
            self._apply_dense(x, f"{layer}.attention.self.{part}")
            .reshape(len(x), self._heads, -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        mixed: Vectors = softmax(query @ key.swapaxes(1, 2) / key.shape[2] ** 0.5, axis=2) @ value
        return mixed.swapaxes(0, 1).reshape(x.shape)

    def _apply_dense(self, x: Vectors, name: str) -> Vectors:
        y: Vectors = x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return y

    def _apply_layer_norm(self, x: Vectors, name: str) -> Vectors:
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        spread = np.sqrt(x.var(1, keepdims=True) + self._epsilon)
        y: Vectors = (x - x.mean(1, keepdims=True)) / spread * scale + shift
        return y


def _load_tokenizer(file: Path) -> Any:
    """Load it without padding or truncation. From tokenizers 1.0 on, it must be compiled."""
    settings = msgspec.json.decode(file.read_bytes(), type=dict[str, msgspec.Raw])
    tokenizer = Tokenizer.from_str(dump({**settings, "padding": None, "truncation": None}))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _fetch_file(model: str, name: str) -> Path:
    """Prefer a cached copy, so that results do not change when the hub does."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder / name
    cached = try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))
