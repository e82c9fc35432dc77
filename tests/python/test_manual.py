"""Runs every command in the README and the manual, and holds each help text to showing an example."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from command import KILN, ROOT, run
from manual import RUN_LANGUAGES, Reader, anchors, links, matches, read_blocks
from stand_ins import REAL_FILES, STAND_INS
from test_repository import LAYERS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
#: Set by scripts/check_hub_models. Its blocks then run too, and the hub's models have no stand-ins.
OPTIMUM_CLI = os.environ.get("KILN_OPTIMUM_CLI")


def is_run_by_ci(name: str) -> bool:
    runners = "".join((ROOT / path).read_text() for path in (".ci/run", "scripts/release-check", "scripts/test"))
    is_test = re.fullmatch(r"tests/(python/test_\w+\.py|.*_test\.cc)", name) is not None
    return (ROOT / name).is_file() and (is_test or name == ".ci/run" or name in runners)


def make_folder(folder: Path, text: str) -> None:
    """It has what a checkout has, and a stand-in for each file that `text` names."""
    folder.mkdir()
    for name in ("build", ".venv", "scripts", "bench", "include", "tests"):
        (folder / name).symlink_to(ROOT / name)
    for name in ("docs", "examples"):  # Pages write here.
        shutil.copytree(ROOT / name, folder / name)
    for name, make in (STAND_INS | REAL_FILES if OPTIMUM_CLI else STAND_INS).items():
        if make and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            make(folder / name)


def environment(tools: Path, python: str) -> dict[str, str]:
    tools.mkdir()
    (tools / "kiln").symlink_to(KILN)
    if OPTIMUM_CLI:
        (tools / "optimum-cli").symlink_to(OPTIMUM_CLI)
    (tools / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
    (tools / "python").chmod(0o755)
    return os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)).removeprefix("docs/"))
def test_page(page: Path, tmp_path: Path, request: pytest.FixtureRequest) -> None:
    text = page.read_text()
    python = sys.executable
    if "<!-- page needs: torch -->" in text and not (python := os.environ.get("KILN_TORCH_PYTHON", "")):
        assert is_run_by_ci("scripts/check_pytorch")
        pytest.skip("scripts/check_pytorch runs this page")
    blocks = list(read_blocks(text))
    assert 2 * len(blocks) == len(re.findall(r"^ *```", text, re.MULTILINE)), "a fence was not understood"
    for block in blocks:
        other = block.mark("tested by")
        assert other is None or is_run_by_ci(other), f"line {block.line}: nothing runs {other}"
        assert block.mark("not run") is None or page.name == "development.md", f"line {block.line}: users run this"
        builds = re.search(r"scripts/(setup|build|test|demo|lint)\b|\.ci/run", block.text) is not None
        assert other or not builds, (
            f"line {block.line}: it would rebuild the tree under the tests; mark it tested by CI"
        )
        is_command = re.match(r"(\$ )?(build/)?kiln [a-z]+ ", block.text) is not None
        assert block.language in RUN_LANGUAGES or not is_command, f"line {block.line}: mark it as sh or console"

    testers = (None, "scripts/check_hub_models") if OPTIMUM_CLI else (None,)
    blocks = [block for block in blocks if block.mark("tested by") in testers and not block.mark("not run")]
    commands = "".join(block.text for block in blocks if block.language in RUN_LANGUAGES or block.mark("file"))
    if "ssh://" in commands:
        request.getfixturevalue("ssh_host")  # Every host name now leads to the tests' own server.
    make_folder(tmp_path / "work", commands)
    with contextlib.ExitStack() as stack:
        reader = Reader(tmp_path / "work", environment(tmp_path / "tools", python), stack)
        for block in blocks:
            print(f"{page.name}:{block.line}")
            reader.follow(block)


def test_every_link_resolves() -> None:
    found = [(page, link) for page in [*PAGES, ROOT / "CHANGELOG.md"] for link in links(page.read_text())]
    broken = []
    for page, link in found:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert len(found) > 100 and broken == []


def test_every_named_path_exists() -> None:
    """Those with capitals or a * are patterns, and are passed over."""
    pattern = r"`((?:bench|docs|examples|frontends|include|python|scripts|src|tests|topi)/[a-z0-9_./-]*)[` ]"
    found = [(page.name, path) for page in PAGES for path in re.findall(pattern, page.read_text())]
    assert len(found) > 50 and [(name, path) for name, path in found if not (ROOT / path).exists()] == []


def test_the_table_of_folders_is_the_order_of_layers() -> None:
    section = (ROOT / "docs/internals/architecture.md").read_text().partition("\n## Folders\n")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(.+?)` \|", section, re.MULTILINE) == LAYERS


def examples(*command: str) -> list[list[str]]:
    text = run(*command, "--help").stdout.partition("\nExample")[2].replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("  kiln ")]


def test_every_help_shows_an_example_that_parses(tmp_path: Path) -> None:
    names = re.findall(r"^  ([a-z]+)  ", run("--help").stdout.partition("Subcommands:")[2], re.MULTILINE)
    assert {"compile", "run", "bench", "check", "inspect", "diff", "schedule", "tune", "quantize", "eval"} <= set(names)
    for command in [[], *([name] for name in names)]:
        shown = examples(*command)
        assert any(words[1 : 1 + len(command)] == command for words in shown), command
        for words in shown:
            arguments = words[1 : words.index(">")] if ">" in words else words[1:]
            # With an empty folder and no ssh on the path, each stops early. Bad usage has a status of its own.
            result = subprocess.run([KILN, *arguments], cwd=tmp_path, capture_output=True, text=True, env={"PATH": ""})
            assert result.returncode in (0, 1), f"{shlex.join(words)}\n{result.stderr}"


def test_commands_in_running_text_have_real_flags() -> None:
    mentions = {span for page in PAGES for span in re.findall(r"`(?:build/)?kiln ([a-z]+)( [^`]*)?`", page.read_text())}
    helps = {name: run(name, "--help").stdout for name in {name for name, _ in mentions}}
    flags = [(name, flag) for name, rest in mentions for flag in re.findall(r" (--[a-z-]+)", rest)]
    assert len(flags) > 5 and [(name, flag) for name, flag in flags if flag not in helps[name]] == []


def test_output_is_held_to_what_the_page_shows() -> None:
    assert matches("a ... c\n...\nz", "a b c\nz\n") and matches("...\nz", "x\ny\nz\n")
    assert not matches("a", "a\nb\n") and not matches("a ... c", "a b d\n") and not matches("...\nz", "xz\n")
