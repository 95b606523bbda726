"""Runs the commands and the Python of every page, and parses the example in every --help.

A page runs top to bottom in a folder with `traces/`, `tests/recorded/`, `run.reel` and `job/`.

- `python` blocks run in one namespace.
- In `sh` blocks, each line that starts with `graphreel` must exit with 0 or 1, or as its comment
  `# exits N` says.
- `console` blocks do the same for `$ graphreel` lines, and the lines below each must be in its
  output, in order. Numbers and spacing do not count, and `…` stands for anything.
- A block with `not-run` after its language, and a command in ONLY_PARSED, are only parsed.
"""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import pytest

from graphreel.cli import main
from support.jobs import write_job
from support.running import TESTS, TRACES

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ONLY_PARSED = {"record", "view", "setup", "demo"}
COMMANDS = main.list_commands(click.Context(main))
BLOCK = re.compile(r"^( *)```(\w*)( not-run)?\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def parse(line):
    """The name of the command, once click has accepted its options and arguments."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    _, *words = itertools.takewhile(lambda word: not set(word) <= set("|&;<>"), lexer)
    if {"--help", "--version"} & set(words):
        return None
    assert words[0] in COMMANDS, line
    main.get_command(click.Context(main), words[0]).make_context(words[0], words[1:])
    return words[0]


def commands_in(language, text):
    """Each command, with the output that the page shows for it."""
    text = text.replace("\\\n", " ")
    if language == "console":
        examples = [each.splitlines() for each in re.split(r"(?m)^\$ ", text)[1:]]
    else:
        examples = [[line.strip()] for line in text.splitlines()]
    return [(line, shown) for line, *shown in examples if line.startswith("graphreel ")]


def loosely(text):
    return re.sub(r"0x[0-9a-f]+|\d(?:[\d,.]*\d)?(?: [µnm]?s\b)?", "0", text).replace(" ", "")


def run_command(line, shown, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    said = f"$ {line}\n{done.stdout}"
    expected = re.search(r"# exits (\d+)", line)
    allowed = [int(expected[1])] if expected else [0, 1, *[141] * ("|" in line)]
    assert done.returncode in allowed and "Traceback" not in done.stdout, said
    rest = loosely(done.stdout)
    for piece in filter(None, (loosely(part) for each in shown for part in each.split("…"))):
        assert piece in rest, f"the page shows {piece!r}, but:\n{said}"
        rest = rest.partition(piece)[2]


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(TRACES, tmp_path / "traces")
    shutil.copytree(TESTS / "recorded", tmp_path / "tests" / "recorded")
    shutil.copy(TRACES / "stale-pointer.reel", tmp_path / "run.reel")
    (tmp_path / "kernels.hip").touch()
    steps = ["load", ("clamp", {"line": 23}), "scale", "store"]
    write_job(tmp_path / "job", odd={2: {"steps": steps}}, stale=True)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_work(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    namespace, whole = {"__name__": "example"}, page.read_text()
    for block in BLOCK.finditer(whole):
        language, is_only_parsed, text = block[2], block[3], textwrap.dedent(block[4])
        if language == "python":
            code = compile("\n" * whole.count("\n", 0, block.start(4)) + text, page, "exec")
            if not is_only_parsed:
                exec(code, namespace)
        elif language in ("sh", "bash", "console", ""):
            for line, shown in commands_in(language, text):
                if parse(line) not in ONLY_PARSED and language and not is_only_parsed:
                    run_command(line, shown, folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [each for each in targets if not (page.parent / each).exists()] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_an_example_and_explains_each_option(name):
    command = main.get_command(click.Context(main), name)
    assert name in [parse(line) for line, _ in commands_in("sh", command.help)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    assert [each.name for each in options if not each.help and not each.hidden] == []


def test_wrong_examples_are_caught(folder):
    with pytest.raises(click.UsageError):
        parse("graphreel check run.reel --fail-at error | head")
    with pytest.raises(AssertionError):
        run_command("graphreel info absent.reel", [], folder)
    with pytest.raises(AssertionError):
        run_command("graphreel info run.reel", ["launches 2", "calls …"], folder)
