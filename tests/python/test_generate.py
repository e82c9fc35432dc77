"""Generating text, from Python."""

import collections
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import tensorkiln
from text_models import check_with_peer, normal, text_model
from tiny_decoder import POSITIONS, VOCABULARY, assert_greedy, decoder, next_logits, some_text

PROMPT = some_text(9)


@pytest.fixture(scope="module")
def model() -> tensorkiln.Model:
    return tensorkiln.compile(decoder())


def feeds_for(batch: int, past: int, new: int) -> dict[str, Any]:
    return {
        "input_ids": np.array(some_text(batch * new)).reshape(batch, new),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
        "past_key": normal(batch, 2, past, 4, seed=1),
        "past_value": normal(batch, 2, past, 4, seed=2),
    }


@pytest.mark.parametrize(("length", "count"), [(1, 40), (9, 1), (9, 0), (257, 5), (700, 5)])
def test_greedy_tokens_are_the_likeliest(model: tensorkiln.Model, length: int, count: int) -> None:
    prompt = some_text(length)
    assert_greedy(prompt, list(model.generate(prompt, max_new_tokens=count)), count)


def test_a_plain_run_keeps_its_meaning(model: tensorkiln.Model) -> None:
    assert model.states == {"past_key": "present_key", "past_value": "present_value"}
    assert model.outputs[0].shape == ("batch", "new", VOCABULARY)
    check_with_peer(decoder(), feeds_for(1, 0, 3), feeds_for(2, 5, 4), feeds_for(3, 7, 1))


def test_a_mask_may_share_its_name_with_the_tokens() -> None:
    misnamed = decoder()
    misnamed.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "new"
    prompt = some_text(300)
    assert_greedy(prompt, list(tensorkiln.compile(misnamed).generate(prompt, 6)), 6)


def test_a_merged_decoder_runs_and_generates() -> None:
    first, later = feeds_for(2, 0, 3), feeds_for(2, 5, 1)
    runs = [first | {"use_cache_branch": np.array([False])}, later | {"use_cache_branch": np.array([True])}]
    merged = check_with_peer(decoder("merged"), *runs)
    for prompt in (PROMPT, some_text(300)):
        assert_greedy(prompt, list(merged.generate(prompt, 6)), 6)


def test_a_decoder_without_a_cache_recomputes_and_may_have_a_fixed_length() -> None:
    plain = decoder("plain", "int32", "float16")
    assert_greedy(PROMPT, list(tensorkiln.compile(plain).generate(PROMPT, 8)), 8, tie=1e-2)
    fixed = tensorkiln.compile(plain, shapes={"input_ids": (1, 12), "attention_mask": (1, 12)})
    tokens = fixed.generate(PROMPT, 8)
    assert_greedy(PROMPT, list(itertools.islice(tokens, 4)), 4, tie=1e-2)
    with pytest.raises(tensorkiln.Error, match="has 13 tokens, and the model takes 12"):
        next(tokens)


def test_it_generates_under_qemu(tmp_path: Path) -> None:
    tensorkiln.compile(decoder(), tmp_path / "arm.so", target="aarch64")
    arm = tensorkiln.load(tmp_path / "arm.so", threads=1, on="qemu")
    assert_greedy(PROMPT, list(arm.generate(PROMPT, 5)), 5)
    with pytest.raises(tensorkiln.Error, match="vocabulary of 601"):
        arm.generate([601])
    stream, feeds = arm.stream(), feeds_for(1, 3, 2)
    want = arm.run(feeds)
    for name in arm.states:
        stream.set(name, feeds.pop(name))
    np.testing.assert_array_equal(stream.step(feeds)["logits"], want["logits"])
    np.testing.assert_array_equal(stream.get("past_key"), want["present_key"])


def test_stop_and_suppress(model: tensorkiln.Model) -> None:
    tokens = list(model.generate(np.array([PROMPT]), 8))
    end = tokens.index(tokens[5])
    assert list(model.generate(PROMPT, 10**30, stop=tokens[5])) == tokens[:end]
    assert next(model.generate(PROMPT, suppress={tokens[0]})) == np.argsort(next_logits(PROMPT))[-2]
    with pytest.raises(tensorkiln.Error, match="no token can follow"):
        next(model.generate(PROMPT, suppress=range(VOCABULARY)))


@pytest.mark.parametrize(("top_k", "top_p"), [(None, None), (5, None), (None, 0.6), (8, 0.7), (1, None), (None, 1e-9)])
def test_draws_follow_the_distribution(model: tensorkiln.Model, top_k: int | None, top_p: float | None) -> None:
    temperature, draws = 0.7, 3000
    logits = next_logits(PROMPT)
    order = np.argsort(-logits)[:top_k]
    shares = np.exp((logits[order] - logits.max()) / temperature)
    shares = shares[: np.searchsorted(np.cumsum(shares / shares.sum()), top_p or 2) + 1]
    shares /= shares.sum()
    counts = collections.Counter(
        next(model.generate(PROMPT, 1, (), temperature, top_k, top_p, seed)) for seed in range(draws)
    )
    assert set(counts) <= set(order[: len(shares)])
    for token, share in zip(order, shares, strict=False):
        assert abs(counts[token] - draws * share) <= 3 + 5 * np.sqrt(draws * share * (1 - share))


def test_a_seed_repeats_its_text(model: tensorkiln.Model) -> None:
    texts = [tuple(model.generate(PROMPT, 20, temperature=2, seed=seed)) for seed in (7, 7, 8, None, None)]
    assert texts[0] == texts[1] and len(set(texts)) == 4


def test_generators_do_not_disturb_each_other(model: tensorkiln.Model) -> None:
    prompts = [some_text(3 + 5 * seed, seed) for seed in range(4)]
    alone = [list(model.generate(prompt, 30)) for prompt in prompts]
    next(model.generate(PROMPT))  # Abandoned.
    together = [model.generate(prompt, 30) for prompt in prompts]
    for step in range(30):
        model.run(feeds_for(2, 3, 2))
        assert [next(tokens) for tokens in together] == [text[step] for text in alone]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: list(model.generate(prompt, 30)), prompts * 4)) == alone * 4


def test_an_interrupt_ends_only_that_generation(model: tensorkiln.Model) -> None:
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            while True:
                list(model.generate(PROMPT, 1000))
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_greedy(PROMPT, list(model.generate(PROMPT, 5)), 5)


def test_a_stream_keeps_the_start_of_its_last_text(model: tensorkiln.Model) -> None:
    stream = model.stream()
    text = PROMPT + list(stream.generate(PROMPT, 6))
    for prompt in (text + some_text(4), text[:12] + some_text(5), text[:3], some_text(300, 1), PROMPT):
        assert_greedy(prompt, list(stream.generate(prompt, 4)), 4)
        assert stream.get("past_key").shape == (1, 2, len(prompt) + 3, 4)
    first, second = stream.generate(PROMPT), stream.generate(PROMPT)
    with pytest.raises(tensorkiln.Error, match="has begun another generation"):
        next(first)
    stream.reset()
    with pytest.raises(tensorkiln.Error, match="changed the states"):
        next(second)


def test_the_cache_outgrows_its_reserve_but_not_the_positions(model: tensorkiln.Model) -> None:
    tokens = model.generate(PROMPT, 10**6)
    text = PROMPT + list(itertools.islice(tokens, POSITIONS + 1 - len(PROMPT)))
    assert_greedy(text[:-3], text[-3:], 3)
    with pytest.raises(tensorkiln.Error, match=r"position 2600 of a text of 2601 tokens(?s:.*)size is 2600"):
        next(tokens)
    with pytest.raises(tensorkiln.Error, match=r"of a text of 2700 tokens(?s:.*)size is 2600"):
        next(model.generate(some_text(2700)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt_ids": []}, "has 0 tokens"),
        ({"prompt_ids": [3, 601]}, "token 1 of the prompt has the id 601, and the vocabulary of 601"),
        ({"prompt_ids": [-1]}, "has the id -1"),
        ({"prompt_ids": [2**70]}, "no vocabulary"),
        ({"prompt_ids": "Hello"}, "tokenizer"),
        ({"prompt_ids": [1.0]}, "item 0 is a float"),
        ({"prompt_ids": [[1], [2]]}, "of one text"),
        ({"stop": [9999]}, "`stop` has the id 9999"),
        ({"max_new_tokens": -1}, "at least 0, but is -1"),
        ({"temperature": -0.5}, "but is -0.5"),
        ({"temperature": float("nan")}, "but is nan"),
        ({"top_k": 1.5}, "top_k must be an integer"),
        ({"top_p": 0}, "top_p must be above 0"),
        ({"seed": -1}, "seed must be an integer from 0"),
        ({"inputs": {"x": 1}}, 'no input named "x"'),
        ({"inputs": {"position_ids": [[0]]}}, 'takes no input named "position_ids"\n.*makes that input itself'),
    ],
)
def test_bad_arguments_are_refused_at_the_call(
    model: tensorkiln.Model, arguments: dict[str, Any], message: str
) -> None:
    arguments = {"prompt_ids": PROMPT, **arguments}
    with pytest.raises(tensorkiln.Error, match=message):
        model.generate(**arguments)


def test_a_decoder_without_its_first_step_points_to_the_merged_file() -> None:
    later_steps = decoder()
    keys = onnx.helper.make_tensor_value_info("past_key_values.0.encoder.key", onnx.TensorProto.FLOAT, [1, 4])
    later_steps.graph.input.append(keys)
    with pytest.raises(tensorkiln.Error, match=r"compile decoder_model_merged\.onnx"):
        tensorkiln.compile(later_steps).generate(PROMPT, inputs={"encoder_hidden_states": [[0.0]]})


def test_a_cache_of_fixed_length_cannot_grow() -> None:
    fixed = tensorkiln.compile(decoder(), shapes={"past_key": (1, 2, 8, 4), "input_ids": (1, 1)})
    with pytest.raises(tensorkiln.Error, match=r"cannot grow.*\[1, 2, 8, 4\].*\[1, 2, 9, 4\]"):
        fixed.generate(PROMPT)


def test_other_inputs_come_from_the_caller() -> None:
    graph = """(int64[1, n] input_ids, float[1, 1, 7] bias) => (float[1, n, 7] logits) {
        rows = Gather(table, input_ids)
        logits = Add(rows, bias)
    }"""
    model = tensorkiln.compile(text_model(graph, table=np.roll(np.eye(7, dtype=np.float32), 1, 1)))
    bias = np.zeros((1, 1, 7), np.float32)
    tokens = model.generate([5], 3, inputs={"bias": bias})
    bias[0, 0, 3] = 9
    assert list(tokens) == [6, 0, 1] and list(model.generate([5], 2, inputs={"bias": bias})) == [3, 3]
    with pytest.raises(tensorkiln.Error, match=r'cannot make input "bias", which is float32\[1, 1, 7\]'):
        model.generate([5])
    with pytest.raises(tensorkiln.Error, match=r"but is float32\[7\]"):
        model.generate([5], inputs={"bias": bias[0, 0]})
    with pytest.raises(tensorkiln.Error, match="a logit is NaN"):
        next(model.generate([5], inputs={"bias": bias * np.float32("nan")}))


def test_what_cannot_generate_says_why() -> None:
    with pytest.raises(tensorkiln.Error, match='needs an integer input "input_ids"'):
        tensorkiln.compile(text_model("(float[3] x) => (float[3] y) { y = Relu(x) }")).generate([1])
    for version in (2, 3):
        old = tensorkiln.load(Path(__file__).with_name("libraries") / f"abi{version}.so")
        assert old.states == {}
        with pytest.raises(tensorkiln.Error, match=f"ABI version {version}, which has no states"):
            old.generate([1])
