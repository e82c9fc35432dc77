"""Transcribes a WAV file with Whisper. Needs `pip install tokenizers scipy huggingface_hub`.

python examples/transcribe.py Xenova/whisper-tiny speech.wav
"""

import argparse
import struct
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io.wavfile
import scipy.signal

import tensorkiln
from hub import Repository, text_pieces

# The same for every size of Whisper. It hears 30 seconds at a time.
RATE, WINDOW, HOP = 16_000, 400, 160
CLIP = 30 * RATE


def read_audio(path: Path) -> np.ndarray:
    """One channel at Whisper's rate, from -1 to 1."""
    try:
        with warnings.catch_warnings(action="ignore", category=scipy.io.wavfile.WavFileWarning):
            rate, stored = scipy.io.wavfile.read(path)
    except (OSError, ValueError, struct.error) as error:
        sys.exit(f"error: cannot read {path}: {error}\n  help: convert other formats, as by `ffmpeg -i in.mp3 out.wav`")
    samples = stored.astype(np.float32)
    if stored.dtype.kind != "f":
        half = 2.0 ** (8 * stored.itemsize - 1)
        samples = (samples - half if stored.dtype.kind == "u" else samples) / half
    return scipy.signal.resample_poly(samples.mean(axis=1) if samples.ndim == 2 else samples, RATE, rate)


def clips(audio: np.ndarray) -> Iterator[np.ndarray]:
    """Cuts at the quietest fifth of a second in a clip's last five, which is seldom inside a word."""
    searched, pause = 5 * RATE, RATE // 5
    while len(audio) > CLIP:
        energy = scipy.signal.fftconvolve(audio[CLIP - searched : CLIP] ** 2, np.ones(pause), mode="valid")
        cut = CLIP - searched + int(energy.argmin()) + pause // 2
        yield audio[:cut]
        audio = audio[cut:]
    yield audio


def mel_filters(bands: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels) and logarithmic above."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / growth, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, corner, [0, 2 / (corner[2] - corner[0]), 0]) for corner in corners])


def log_mel(clip: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The encoder's input, as [1, bands, 3000]."""
    padded = np.pad(np.pad(clip, (0, CLIP - len(clip))), WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:CLIP:HOP]
    power = np.abs(np.fft.rfft(frames * scipy.signal.get_window("hann", WINDOW))) ** 2
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4)[None].astype(np.float32)


class Whisper:
    def __init__(self, repository: Repository, language: str | None) -> None:
        self.tokenizer = repository.tokenizer()
        self.config = repository.settings("generation_config.json")
        if "no_timestamps_token_id" not in self.config:
            sys.exit(f"error: {repository.name} has no generation_config.json of a Whisper model")
        self.languages: dict[str, int] = {name.strip("<|>"): i for name, i in self.config.get("lang_to_id", {}).items()}
        if language not in (None, *(known := self.languages or ["en"])):
            sys.exit(f"error: the model has no language {language!r}, only {', '.join(known)}")
        self.language = language
        self.filters = mel_filters(repository.settings("config.json").get("num_mel_bins", 80))
        self.encoder = repository.model("encoder_model.onnx")
        self.decoder = repository.model("decoder_model_merged.onnx")

    def prompt(self, heard: dict[str, Any]) -> list[int]:
        start, no_timestamps = self.config["decoder_start_token_id"], self.config["no_timestamps_token_id"]
        if not self.languages:
            return [start, no_timestamps]
        if self.language:
            language = self.languages[self.language]
        else:  # The first token that Whisper writes names the language.
            others = set(range(self.tokenizer.get_vocab_size())) - set(self.languages.values())
            (language,) = self.decoder.generate([start], max_new_tokens=1, inputs=heard, suppress=sorted(others))
        return [start, language, self.config["task_to_id"]["transcribe"], no_timestamps]

    def transcribe(self, clip: np.ndarray) -> Iterator[str]:
        encoded = self.encoder.run({"input_features": log_mel(clip, self.filters)})["last_hidden_state"]
        heard = {"encoder_hidden_states": encoded}
        prompt = self.prompt(heard)
        tokens = self.decoder.generate(
            prompt,
            max_new_tokens=self.config["max_length"] - len(prompt),
            stop=[self.config["eos_token_id"]],
            suppress=self.config.get("suppress_tokens") or [],
            inputs=heard,
        )
        return text_pieces(self.tokenizer, tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repository", help="a repo id of the Hugging Face hub, or a folder with the same files")
    parser.add_argument("audio", type=Path, help="a WAV file of any length, rate and number of channels")
    parser.add_argument("--language", help="such as en or fr (default: detected in each clip)")
    arguments = parser.parse_args()
    audio = read_audio(arguments.audio)
    try:
        whisper = Whisper(Repository(arguments.repository), arguments.language)
        # Whisper makes words up where there is no sound at all.
        for clip in filter(np.any, clips(audio)):
            for index, piece in enumerate(whisper.transcribe(clip)):
                print(piece if index else piece.lstrip(), end="", flush=True)
            print(flush=True)
    except tensorkiln.Error as error:
        sys.exit(f"error: {str(error).removeprefix('error: ')}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
