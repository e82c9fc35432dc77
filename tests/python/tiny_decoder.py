"""A language model of one layer, in the forms that exporters give, and the same in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from text_models import normal, text_model

VOCABULARY, POSITIONS, WIDTH, HEADS = 601, 2600, 8, 2
WEIGHTS = {
    "words": normal(VOCABULARY, WIDTH, seed=1),
    "places": normal(POSITIONS, WIDTH, seed=2),
    "to_query": normal(WIDTH, WIDTH, seed=3) / 3,
    "to_key": normal(WIDTH, WIDTH, seed=4) / 3,
    "to_value": normal(WIDTH, WIDTH, seed=5),
    "to_logits": normal(WIDTH, VOCABULARY, seed=6),
}


def _layer(tag: str, has_past: bool, logits_type: int = onnx.TensorProto.FLOAT) -> str:
    """`tag` ends the name of each value."""
    join = "Concat <axis = 2> (past_{0}, {0}@)" if has_past else "Identity({0}@)"
    heads = "".join(
        f"""flat_{part}@ = MatMul(x@, to_{part})
        split_{part}@ = Reshape(flat_{part}@, in_heads)
        {part}@ = Transpose <perm = [0, 2, 1, 3]> (split_{part}@)
        """
        for part in ("query", "key", "value")
    )
    return f"""
        word@ = Gather(words, input_ids)
        place@ = Gather(places, position_ids)
        x@ = Add(word@, place@)
        {heads}
        present_key@ = {join.format("key")}
        present_value@ = {join.format("value")}
        keys@ = Transpose <perm = [0, 1, 3, 2]> (present_key@)
        scores@ = MatMul(query@, keys@)
        counts@ = CumSum(attention_mask, one)
        so_far@ = Unsqueeze(counts@, middle)
        position@ = Unsqueeze(position_ids, around)
        before@ = Sub(so_far@, position@)
        lag@ = Cast <to = 7> (before@)
        is_earlier@ = LessOrEqual(lag@, one)
        mask@ = Unsqueeze(attention_mask, middle)
        is_token@ = Cast <to = 9> (mask@)
        is_seen@ = And(is_earlier@, is_token@)
        masked@ = Where(is_seen@, scores@, never)
        shares@ = Softmax(masked@)
        mixed@ = MatMul(shares@, present_value@)
        by_token@ = Transpose <perm = [0, 2, 1, 3]> (mixed@)
        merged@ = Reshape(by_token@, as_one)
        y@ = Add(x@, merged@)
        bent@ = Sin(y@)
        wide@ = MatMul(bent@, to_logits)
        logits@ = Cast <to = {logits_type}> (wide@)
    """.replace("@", tag)


def decoder(form: str = "cached", index: str = "int64", logits: str = "float") -> onnx.ModelProto:
    """ "cached" takes a past, "merged" chooses by `use_cache_branch` whether to read it, and "plain" has none."""
    inputs = f"{index}[batch, new] input_ids, {index}[batch, total] attention_mask, {index}[batch, new] position_ids"
    outputs = f"{logits}[batch, new, {VOCABULARY}] logits"
    body = _layer("", form == "cached", getattr(onnx.TensorProto, logits.upper()))
    if form != "plain":
        inputs += "".join(f", float[batch, {HEADS}, past, 4] past_{part}" for part in ("key", "value"))
        outputs += "".join(f", float[batch, {HEADS}, total, 4] present_{part}" for part in ("key", "value"))
    if form == "merged":
        inputs += ", bool[1] use_cache_branch"
        results = "float[?, ?, ?] logits{0}, float[?, ?, ?, ?] present_key{0}, float[?, ?, ?, ?] present_value{0}"
        body = f"""logits, present_key, present_value = If(use_cache_branch) <
            then_branch = later () => ({results.format("_1")}) {{ {_layer("_1", True)} }},
            else_branch = first () => ({results.format("_0")}) {{ {_layer("_0", False)} }}>"""
    constants = {"in_heads": [0, 0, HEADS, 4], "as_one": [0, 0, WIDTH], "middle": [1, 2], "around": [1, 3], "one": 1}
    return text_model(f"({inputs}) => ({outputs}) {{ {body} }}", 18, never=np.float32(-1e30), **constants, **WEIGHTS)


def next_logits(text: Sequence[int]) -> Any:
    x = (WEIGHTS["words"][list(text)] + WEIGHTS["places"][: len(text)]).astype(np.float64)
    query, keys, values = ((x @ WEIGHTS[f"to_{part}"]).reshape(-1, HEADS, 4) for part in ("query", "key", "value"))
    scores = np.einsum("hd,thd->ht", query[-1], keys)
    shares = np.exp(scores - scores.max(1, keepdims=True))
    mixed = np.einsum("ht,thd->hd", shares / shares.sum(1, keepdims=True), values)
    return np.sin(x[-1] + mixed.ravel()) @ WEIGHTS["to_logits"]


def assert_greedy(prompt: Sequence[int], tokens: Sequence[int], count: int, tie: float = 1e-3) -> None:
    assert len(tokens) == count
    for place, token in enumerate(tokens):
        logits = next_logits([*prompt, *tokens[:place]])
        assert logits.max() - logits[token] <= tie, f"token {place} is {token}, not {logits.argmax()}"


def some_text(length: int, seed: int = 0) -> list[int]:
    return [int(token) for token in np.random.default_rng(seed).integers(VOCABULARY, size=length)]
