"""examples/chat.py and transcribe.py, on tiny models. scripts/check_hub_models runs them on real ones."""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import scipy.io.wavfile

from command import ROOT
from hub_stand_ins import write_chat_model, write_whisper


@pytest.fixture
def transcribe(monkeypatch: pytest.MonkeyPatch) -> Any:
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("transcribe")


def example(name: str, *arguments: str | Path, typed: str = "", status: int = 0) -> str:
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    result = subprocess.run(command, input=typed, capture_output=True, encoding="utf-8")
    assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
    return result.stderr if status else result.stdout


def tone(hertz: float, seconds: float, rate: int) -> Any:
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def test_chat_answers_each_line_in_whole_characters(tmp_path: Path) -> None:
    write_chat_model(tmp_path / "model", [b"caf\xc3", b"\xa9 \xf0", b"\x9f\x8d", b"\xb0", b"!"])
    assert example("chat.py", tmp_path / "model", typed="Hello\n\nAgain\n") == "café 🍰!\n" * 2
    assert example("chat.py", tmp_path / "model", "--say", "Hi", "--max-new-tokens", "1") == "caf\ufffd\n"


def test_chat_says_what_a_folder_lacks(tmp_path: Path) -> None:
    write_chat_model(folder := tmp_path / "model", [b"yes"])
    (folder / "model.onnx").unlink()
    assert "optimum-cli export onnx" in example("chat.py", folder, status=1)
    (folder / "tokenizer_config.json").write_text(json.dumps({}))
    assert "has no chat template" in example("chat.py", folder, status=1)


def test_transcribe_writes_a_line_for_each_clip_with_sound(tmp_path: Path) -> None:
    write_whisper(whisper := tmp_path / "whisper", [b" Good", b" morning."])
    scipy.io.wavfile.write(sound := tmp_path / "long.wav", 8000, np.pad(tone(440, 40, 8000), (0, 60 * 8000)))
    assert example("transcribe.py", whisper, sound) == "Good morning.\n" * 2
    assert "only en, fr" in example("transcribe.py", whisper, sound, "--language", "xx", status=1)
    assert "cannot read" in example("transcribe.py", whisper, whisper / "tokenizer.json", status=1)


@pytest.mark.parametrize(
    ("rate", "dtype", "scale", "zero"),
    [
        (44_100, np.int16, 2**15, 0),
        (8000, np.uint8, 2**7, 2**7),
        (48_000, np.int32, 2**31, 0),
        (16_000, np.float32, 1, 0),
    ],
)
def test_any_wav_file_becomes_the_same_sound(
    transcribe: Any, tmp_path: Path, rate: int, dtype: Any, scale: int, zero: int
) -> None:
    channels = np.stack([tone(440, 1, rate), tone(1000, 1, rate)], axis=1)
    scipy.io.wavfile.write(tmp_path / "tones.wav", rate, (channels * scale + zero).astype(dtype))
    wanted = (tone(440, 1, 16_000) + tone(1000, 1, 16_000)) / 2
    np.testing.assert_allclose(transcribe.read_audio(tmp_path / "tones.wav")[100:-100], wanted[100:-100], atol=0.01)


def test_long_sound_is_cut_in_a_pause(transcribe: Any) -> None:
    sound = tone(440, 70, 16_000)
    sound[27 * 16_000 :][:4000] = 0
    clips = list(transcribe.clips(sound))
    assert 27 < len(clips[0]) / 16_000 < 27.25 and max(map(len, clips)) <= 30 * 16_000
    assert np.array_equal(np.concatenate(clips), sound)
