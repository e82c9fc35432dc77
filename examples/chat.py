"""Chats with a language model. Needs `pip install tokenizers jinja2 huggingface_hub`.

python examples/chat.py HuggingFaceTB/SmolLM2-135M-Instruct
python examples/chat.py smollm2 --model smollm2.so --say "What is the capital of France?"
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

import tensorkiln
from hub import Repository, open_model, text_pieces

Messages = list[dict[str, str]]


def special_tokens(config: dict[str, Any]) -> dict[str, str]:
    """Such as "eos_token". Each is stored as its text, or as an object that holds that."""
    found = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token")
    }
    return {key: value for key, value in found.items() if isinstance(value, str)}


def refuse_conversation(message: str) -> None:
    raise jinja2.TemplateError(message)


def chat_template(repository: Repository, config: dict[str, Any]) -> Callable[[Messages], str]:
    """Gives what turns a conversation into the text that the model was trained to continue."""
    file = repository.find("chat_template.jinja")
    source = file.read_text(encoding="utf-8") if file else config.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not source:
        sys.exit(
            f"error: {repository.name} has no chat template\n  help: choose a model that is tuned for instructions"
        )
    # The template is a stranger's program, so it runs in a sandbox.
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    helpers = {"raise_exception": refuse_conversation, "strftime_now": datetime.now().strftime}
    template = environment.from_string(source, helpers | special_tokens(config))
    return lambda messages: template.render(messages=messages, add_generation_prompt=True)


def stop_tokens(repository: Repository, config: dict[str, Any], tokenizer: Any) -> list[int]:
    """The model and its tokenizer may each name some."""
    listed = (repository.settings("generation_config.json") or repository.settings("config.json")).get("eos_token_id")
    last = special_tokens(config).get("eos_token")
    ids = [*(listed if isinstance(listed, list) else [listed]), tokenizer.token_to_id(last) if last else None]
    return [token for token in ids if token is not None]


def typed_lines() -> Iterator[str]:
    try:
        while True:
            if line := input("> " if sys.stdin.isatty() else "").strip():
                yield line
    except EOFError:
        return


def chat(arguments: argparse.Namespace) -> None:
    repository = Repository(arguments.repository)
    tokenizer, config = repository.tokenizer(), repository.settings("tokenizer_config.json")
    render, stop = chat_template(repository, config), stop_tokens(repository, config, tokenizer)
    model = open_model(arguments.model) if arguments.model else repository.model("model.onnx")
    # A stream keeps its cache between turns, so only the new part of the conversation is computed.
    stream = model.stream()
    sampling = {name: getattr(arguments, name) for name in ("max_new_tokens", "temperature", "top_k", "top_p", "seed")}
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []
    for line in arguments.say or typed_lines():
        messages.append({"role": "user", "content": line})
        prompt = tokenizer.encode(render(messages), add_special_tokens=False).ids
        answer = ""
        for piece in text_pieces(tokenizer, stream.generate(prompt, stop=stop, **sampling)):
            print(piece, end="", flush=True)
            answer += piece
        print(flush=True)
        messages.append({"role": "assistant", "content": answer})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repository", help="a repo id of the Hugging Face hub, or a folder with the same files")
    parser.add_argument("--model", type=Path, help="a library or an ONNX file, in place of the repository's model.onnx")
    parser.add_argument("--say", action="append", metavar="TEXT", help="a turn, in place of typing; may be repeated")
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--seed", type=int)
    try:
        chat(parser.parse_args())
    except (tensorkiln.Error, jinja2.TemplateError, ValueError) as error:
        sys.exit(f"error: {str(error).removeprefix('error: ')}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
