"""What chat.py and transcribe.py share: a model's files, from the Hugging Face hub or from a folder."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tokenizers

import tensorkiln


class Repository:
    def __init__(self, name: str) -> None:
        """`name` is a folder or a repo id. Files are downloaded when they are first asked for."""
        self.name = name

    def find(self, file: str) -> Path | None:
        """Also downloads the files whose names start with this one's, which hold an ONNX model's large weights."""
        folder = Path(self.name)
        if not folder.is_dir():
            from huggingface_hub import snapshot_download
            from huggingface_hub.utils import disable_progress_bars, logging

            disable_progress_bars()
            logging.set_verbosity_error()  # It would warn of each file that a repo lacks.
            try:
                folder = Path(snapshot_download(self.name, allow_patterns=[f"{file}*"]))
            except (OSError, ValueError) as error:
                sys.exit(f"error: {self.name} is no folder, and cannot be downloaded: {error}")
        return folder / file if (folder / file).is_file() else None

    def require(self, file: str) -> Path:
        return self.find(file) or sys.exit(f"error: {self.name} has no {file}")

    def settings(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = self.find(file)
        return json.loads(path.read_bytes()) if path else {}

    def tokenizer(self) -> Any:
        tokenizer = tokenizers.Tokenizer.from_file(str(self.require("tokenizer.json")))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Needed from version 1.0 on.

    def model(self, file: str) -> tensorkiln.Model:
        """Compiles the file of that name at the top, where Optimum writes it, or in onnx/, where hubs keep it."""
        path = self.find(f"onnx/{file}") or self.find(file)
        if path is None:
            sys.exit(
                f"error: {self.name} has no {file}\n"
                f"  help: run `optimum-cli export onnx --model {self.name} FOLDER`, and give that folder"
            )
        return open_model(path)


def open_model(path: Path) -> tensorkiln.Model:
    if path.suffix == ".so":
        return tensorkiln.load(path)
    if sys.stderr.isatty():
        print(f"Compiling {path.name}", file=sys.stderr)
    return tensorkiln.compile(path)


def text_pieces(tokenizer: Any, tokens: Iterable[int]) -> Iterator[str]:
    """Yields the text as it grows. A token can end inside a character, which then waits for its other bytes."""
    ids: list[int] = []
    text, shown = "", 0
    for token in tokens:
        ids.append(token)
        text = tokenizer.decode(ids)
        complete = len(text.rstrip("\N{REPLACEMENT CHARACTER}"))
        if complete > shown:
            yield text[shown:complete]
            shown = complete
    yield text[shown:]
