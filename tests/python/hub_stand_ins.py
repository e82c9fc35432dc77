"""Folders laid out as the hub's language models and Whisper are, whose tiny models always say the same thing."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import scipy.io.wavfile

from small_models import parse

WIDTH = 64


def byte_alphabet() -> list[str]:
    """What stands for each byte in a byte-level tokenizer: a printable one itself, and the rest from 256 on."""
    hidden = [*range(33), *range(127, 161), 173]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


def write_tokenizer(folder: Path, pieces: list[bytes], special: list[str]) -> tuple[dict[str, int], list[int]]:
    """Gives the id of every token, and those of `pieces`."""
    alphabet = byte_alphabet()
    spelled = ["".join(alphabet[byte] for byte in piece) for piece in pieces]
    ids = {token: index for index, token in enumerate(dict.fromkeys([*alphabet, *spelled, *special]))}
    options = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": ids[token], "content": token} | options for token in special],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": ids, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return ids, [ids[token] for token in spelled]


def reciter(vocabulary: int, chains: list[list[int]], listens: bool = False) -> onnx.ModelProto:
    """A decoder with a cache, which follows each token of a chain with the next."""
    table = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (vocabulary, WIDTH))
    head = np.zeros_like(table)
    for chain in chains:
        head[chain[1:]] += table[chain[:-1]]
    audio = ", float[batch, 1, 1] encoder_hidden_states" if listens else ""
    graph = f"""(int64[batch, n] input_ids, float[batch, 1, past, {WIDTH}] "past_key_values.0.key"{audio})
            => (float[batch, n, {vocabulary}] logits, float[batch, 1, total, {WIDTH}] "present.0.key") {{
        embedded = Gather(table, input_ids)
        key = Unsqueeze(embedded, heads)
        "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", key)
        context = ReduceMean <keepdims = 0> ("present.0.key", time)
        faint = Mul(context, {"encoder_hidden_states" if listens else "little"})
        mixed = Add(embedded, faint)
        hidden = MatMul(mixed, layer)
        logits = MatMul(hidden, head)
    }}"""
    constants = {"heads": np.array([1]), "time": np.array([2]), "little": np.array(0.01, np.float32)}
    return parse(graph, table=table, head=head.T, layer=np.eye(WIDTH, dtype=np.float32), **constants)


def write_chat_model(folder: Path, answer: list[bytes]) -> None:
    folder.mkdir(parents=True)
    ids, spoken = write_tokenizer(folder, answer, ["<|user|>", "<|assistant|>", "<|im_end|>"])
    # It would start again if it were not stopped.
    chain = [ids["<|assistant|>"], *spoken, ids["<|im_end|>"], ids["<|assistant|>"]]
    onnx.save(reciter(len(ids), [chain]), folder / "model.onnx")
    template = (
        "{% for message in messages %}<|{{ message.role }}|>{{ message.content + eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "<|im_end|>"}))


def write_whisper(folder: Path, words: list[bytes]) -> None:
    (folder / "onnx").mkdir(parents=True)
    special = ["<|start|>", "<|en|>", "<|fr|>", "<|transcribe|>", "<|notimestamps|>", "<|im_end|>"]
    ids, spoken = write_tokenizer(folder, words, special)
    start, english, french, task, no_timestamps, end = (ids[token] for token in special)
    decoder = reciter(len(ids), [[start, english], [no_timestamps, *spoken, end]], listens=True)
    onnx.save(decoder, folder / "onnx/decoder_model_merged.onnx")
    encoder = """(float[batch, 80, 3000] input_features) => (float[batch, 1, 1] last_hidden_state) {
        mean = ReduceMean(input_features, axes)
        last_hidden_state = Mul(mean, little)
    }"""
    constants = {"axes": np.array([1, 2]), "little": np.array(0.01, np.float32)}
    onnx.save(parse(encoder, **constants), folder / "onnx/encoder_model.onnx")
    config = {
        "decoder_start_token_id": start,
        "lang_to_id": {"<|en|>": english, "<|fr|>": french},
        "task_to_id": {"transcribe": task},
        "no_timestamps_token_id": no_timestamps,
        "eos_token_id": end,
        "max_length": 448,
    }
    (folder / "generation_config.json").write_text(json.dumps(config))


def write_spoken_sentence(path: Path) -> None:
    """Sound for the real Whisper: "It was raining on Thursday morning", in a voice from the hub."""
    from huggingface_hub import hf_hub_download

    repository, voice = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    config = json.loads(Path(hf_hub_download(repository, f"{voice}.json")).read_bytes())
    phonemes = "^_" + "_".join("ɪt wʌz ɹˈeɪnɪŋ ˌɔn θˈɜːzdeɪ mˈɔːɹnɪŋ.") + "_$"
    ids = np.array([[number for symbol in phonemes for number in config["phoneme_id_map"][symbol]]])
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
    (sound,) = onnxruntime.InferenceSession(hf_hub_download(repository, voice)).run(None, feeds)
    scipy.io.wavfile.write(path, config["audio"]["sample_rate"], sound.ravel())
