"""Reads the blocks of a page of the manual, and runs them. docs/internals/development.md describes the conventions."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

RUN_LANGUAGES = {"sh", "bash", "console", "python"}
BLOCK = re.compile(r"((?:^ *<!--.*-->\n\n?)*)^( *)```(\w*)\n((?s:.*?))^\2```$", re.MULTILINE)
TIME_LIMIT = 900

# Runs each line of its input as a program, all with one set of variables, and answers on a pipe of its own.
INTERPRETER = """
import ast, os, sys
variables = sys.modules["__main__"].__dict__.copy()
for line in sys.stdin:
    exec(compile(ast.literal_eval(line), "<manual>", "exec"), variables)
    os.write(int(sys.argv[1]), b".")
"""


@dataclass
class Block:
    line: int
    language: str
    text: str
    #: The comments just above it, as ("exit status", "1").
    marks: list[tuple[str, str]]

    def mark(self, key: str) -> str | None:
        return dict(self.marks).get(key)


def read_blocks(page: str) -> Iterator[Block]:
    for match in BLOCK.finditer(page):
        marks = re.findall(r"<!-- ([a-z ]+): (.*?) -->", match[1])
        text = textwrap.dedent(match[4])
        for key, value in marks:
            assert key in ("file", "in tests", "exit status", "tested by", "not run", "page needs"), (
                f"unknown mark: {key}"
            )
            changes = re.findall(r'"(.*?)" is "(.*?)"(?=[,;]|$| and )', value) if key == "in tests" else []
            assert changes or key != "in tests", f"malformed mark: {value}"
            for old, new in changes:
                assert old in text, f"the block has no {old!r}"
                text = text.replace(old, new)
        yield Block(page.count("\n", 0, match.start(3)) + 1, match[3], text, marks)


def links(page: str) -> list[str]:
    """The targets of its relative links and pictures."""
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page))
    return [target for target in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in target]


def anchors(page: str) -> set[str]:
    """Its headings, as GitHub spells them after the # of a link."""
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def matches(expected: str, output: str) -> bool:
    """A line of "..." stands for any lines, and "..." within a line for any text."""
    pattern = ""
    for line in expected.splitlines():
        is_gap = line.strip() == "..."
        pattern += r"(?:.*\n)*?" if is_gap else "(?s:.*?)".join(map(re.escape, line.rstrip().split("..."))) + r" *\n"
    return re.fullmatch(pattern, output if output.endswith("\n") or not output else output + "\n") is not None


class Reader:
    """Follows a page in `folder`, as its reader would."""

    def __init__(self, folder: Path, environment: dict[str, str], stack: contextlib.ExitStack) -> None:
        self.folder, self.environment, self.stack = folder, environment, stack
        self.python: subprocess.Popen[str] | None = None

    def follow(self, block: Block) -> None:
        status = block.mark("exit status")
        if name := block.mark("file"):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(block.text)
        elif block.language == "python":
            self._run_python(block.text)
        elif block.language == "console":
            assert block.text.startswith("$ "), "a console block starts with a command"
            for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
                output = self._run_shell(command, int(status or expected.startswith("error:")))
                assert not expected.strip() or matches(expected.rstrip(), output), f"{command}\nprinted:\n{output}"
        elif block.language in RUN_LANGUAGES:
            self._run_shell(block.text, int(status or 0))

    def _run_shell(self, script: str, status: int) -> str:
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIME_LIMIT,
        )
        assert result.returncode == status, f"{script}\nended with {result.returncode}:\n{result.stdout}"
        return result.stdout

    def _run_python(self, program: str) -> None:
        if self.python is None:
            answers, theirs = os.pipe()
            self.answers = self.stack.enter_context(open(answers, "rb", buffering=0))
            command = [sys.executable, "-c", INTERPRETER, str(theirs)]
            self.python = self.stack.enter_context(
                subprocess.Popen(
                    command, cwd=self.folder, env=self.environment, stdin=subprocess.PIPE, pass_fds=[theirs], text=True
                )
            )
            os.close(theirs)
        print(ascii(program), file=self.python.stdin, flush=True)
        assert self.answers.read(1) == b".", f"this failed, with the traceback on stderr:\n{program}"
