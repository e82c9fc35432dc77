"""Compares `kiln quantize --weights` with ONNX Runtime's quantizer, by what each costs a language model.

    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    .venv/bin/python bench/weight_quantization.py smollm2 DIR

ONNX Runtime runs every file, on passages from the Python language reference that the standard library holds. Files that
are in DIR already are kept, and any other ONNX file there is scored too. The exit status is 1 if tensorkiln's file is
the further from the float model at either width.
"""

import argparse
import logging
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
from scipy.special import log_softmax
from tokenizers import CompiledTokenizer, Tokenizer

KILN = Path(__file__).resolve().parents[1] / "build/kiln"
PASSAGES, PASSAGE_TOKENS = 12, 256


def read_passages(tokenizer: CompiledTokenizer) -> list[list[int]]:
    encoded = (tokenizer.encode(" ".join(text.split())).ids for text in sorted(set(topics.values())))
    long_enough = [ids[:PASSAGE_TOKENS] for ids in encoded if len(ids) >= PASSAGE_TOKENS]
    return long_enough[:: len(long_enough) // PASSAGES][:PASSAGES]


def quantize_by_peer(model: Path, bits: int, output: Path) -> None:
    """With its defaults, which leave the embedding in float, and in blocks of the same size."""
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    logging.disable(logging.INFO)
    config = DefaultWeightOnlyQuantConfig(block_size=32, is_symmetric=True, bits=bits)
    quantizer = MatMulNBitsQuantizer(onnx.load(model), bits=bits, algo_config=config)
    quantizer.process()
    onnx.save(quantizer.model.model, output)


def predictions(model: Path, passages: list[list[int]]) -> Iterator[np.ndarray]:
    """For each passage, the log-probabilities of every token after each of its own but the last."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options)
    for ids in passages:
        known = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "position_ids": [range(len(ids))]}
        feeds = {
            port.name: np.array(known[port.name])
            if port.name in known
            else np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
            for port in session.get_inputs()
        }
        yield log_softmax(session.run(["logits"], feeds)[0][0, :-1], axis=-1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export", type=Path, help="a folder with model.onnx and tokenizer.json")
    parser.add_argument("folder", metavar="DIR", type=Path)
    arguments = parser.parse_args()
    model, folder = arguments.export / "model.onnx", arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    for bits in (4, 8):
        for name, flags in (("kiln", []), ("kiln-float-activations", ["--float-activations"])):
            if not (path := folder / f"int{bits}-{name}.onnx").exists():
                subprocess.run([KILN, "quantize", model, "--weights", f"int{bits}", *flags, "-o", path], check=True)
        if not (path := folder / f"int{bits}-onnxruntime.onnx").exists():
            quantize_by_peer(model, bits, path)

    passages = read_passages(Tokenizer.from_file(str(arguments.export / "tokenizer.json")).compile())
    exact = list(predictions(model, passages))
    divergences = {}
    print(f"{'file':36} {'MB':>5} {'perplexity':>10} {'KL':>7} {'same top token':>15}")
    for path in [model, *sorted(folder.glob("*.onnx"))]:
        scores = [
            (
                -got[np.arange(len(got)), ids[1:]].mean(),
                (np.exp(want) * (want - got)).sum(axis=-1).mean(),
                (got.argmax(axis=-1) == want.argmax(axis=-1)).mean(),
            )
            for ids, want, got in zip(
                passages, exact, exact if path == model else predictions(path, passages), strict=True
            )
        ]
        loss, divergences[path.stem], same = np.mean(scores, axis=0)
        size = path.stat().st_size / 1e6
        print(f"{path.stem:36} {size:5.0f} {np.exp(loss):10.2f} {divergences[path.stem]:7.4f} {same:15.1%}", flush=True)
    return int(
        any(divergences[f"int{bits}-kiln-float-activations"] > divergences[f"int{bits}-onnxruntime"] for bits in (4, 8))
    )


if __name__ == "__main__":
    sys.exit(main())
