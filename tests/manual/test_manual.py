"""Runs the manual's examples, and compares its reference pages with the binary and the config's schema.

In a ```console block, a line that starts with `$ ` is a command, and the lines below it are its stdout and stderr. A
command continues after a backslash, and through a here-document. One that fails must be followed by `$ echo $?`. A
page's blocks run in order, in one shell and one empty folder.

ANNALS names the binary. The tutorial also needs psql, a postgres:// URL in ANNALS_TEST_SERVERS, and deltalake in
STOCK_PYTHON or else in this Python.

`python tests/manual/test_manual.py PAGE...` writes the present output into those pages.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# The examples' own times are whole seconds, so a time with a fraction has come from the clock.
CLOCK_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{1,6}\+00")
# scripts/check-install.sh and CI run these.
SET_UP = ["make wheel", "pip install target/dist/annals_history-*.whl", "make test"]


@dataclass
class Step:
    """A command, and what it prints."""

    command: str
    output: str = ""

    def __str__(self):
        return f"$ {self.command}{self.output}"


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page, language):
    return [body for name, body in FENCE.findall(page.read_text()) if name == language]


def steps_of(block):
    steps = []
    lines = iter(block.splitlines(keepends=True))
    for line in lines:
        if not line.startswith("$ "):
            assert steps, f"a console block must start with a command: {line}"
            steps[-1].output += line
            continue
        command = line.removeprefix("$ ")
        while command.endswith("\\\n"):
            command += next(lines)
        if here_document := re.search(r"<<'(\w+)'", command):
            while not command.endswith(f"\n{here_document[1]}\n"):
                command += next(lines)
        steps.append(Step(command))
    return steps


def masked(output):
    """Hides the clock's times. Their width varies, so a table that has one loses its padding too."""
    output, count = CLOCK_TIME.subn("<now>", output)
    return re.sub(r"([ ─═])\1+", r"\1", output) if count else output


def binary():
    assert "ANNALS" in os.environ, "set ANNALS to the path of the annals binary"
    return Path(os.environ["ANNALS"]).absolute()


@contextmanager
def variables_for(page):
    """The variables that a page asks its reader to set. The tutorial gets an empty database."""
    if page != TUTORIAL:
        yield {}
        return
    servers = [url for url in os.environ.get("ANNALS_TEST_SERVERS", "").split() if url.startswith("postgres://")]
    if not servers:
        give_up = pytest.fail if os.environ.get("ANNALS_TEST_ALL") else pytest.skip
        give_up("ANNALS_TEST_SERVERS has no postgres:// URL")
    database = f"manual_{uuid.uuid4().hex}"
    psql = ["psql", "--no-psqlrc", "--quiet", servers[0], "--command"]
    subprocess.run([*psql, f"CREATE DATABASE {database}"], check=True)
    try:
        yield {"SHOP_URL": urlsplit(servers[0])._replace(path=f"/{database}").geturl()}
    finally:
        subprocess.run([*psql, f"DROP DATABASE {database} WITH (FORCE)"], check=True)


def play(page, steps):
    """Runs a page's commands, and returns them with what they have printed."""
    # After each command comes a record of its exit code, which is then set again for `echo $?`.
    record = "code=$?; printf '\\0%s\\0' $code; (exit $code)\n"
    python = Path(os.environ.get("STOCK_PYTHON") or sys.executable)
    path = os.pathsep.join([str(binary().parent), str(python.parent), os.environ["PATH"]])
    with variables_for(page) as variables, tempfile.TemporaryDirectory() as folder:
        shell = subprocess.run(
            ["bash", "-o", "pipefail", "-c", "".join(step.command + record for step in steps)],
            cwd=folder,
            env=os.environ | variables | {"PATH": path, "LC_ALL": "C", "PSQLRC": os.devnull},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=300,
        )
    *fields, rest = shell.stdout.split("\0")
    assert len(fields) == 2 * len(steps), f"the shell ended early: {rest}"
    played = [Step(step.command, output) for step, output in zip(steps, fields[::2], strict=True)]
    for step, code, following in zip(played, fields[1::2], [*steps[1:], Step("")], strict=True):
        assert code == "0" or following.command == "echo $?\n", f"{name_of(page)}: exit {code} from\n{step}"
    return played


def steps_on(page):
    return [step for block in blocks_of(page, "console") for step in steps_of(block)]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page, "console")], ids=name_of)
def test_each_command_prints_what_the_page_shows(page):
    shown = steps_on(page)
    for expected, actual in zip(shown, play(page, shown), strict=True):
        assert masked(actual.output) == masked(expected.output), expected.command


@pytest.mark.parametrize("page", [README, TUTORIAL], ids=name_of)
def test_no_block_escapes_being_run(page):
    text = page.read_text()
    others = [(language, body) for language, body in FENCE.findall(text) if language not in ("console", "cron")]
    commands = [(language, [line.split("#")[0].strip() for line in body.splitlines()]) for language, body in others]
    assert commands == ([("sh", SET_UP)] if page == README else [])
    assert blocks_of(page, "console")
    assert not re.search(r"```|~~~|\n\n {4}", FENCE.sub("", text)), "a block in a form that is not run"


def test_only_the_clock_is_masked():
    assert masked("│ 2025-05-06 07:08:09.123456+00 │ 1 │") == masked("│ 2026-01-02 03:04:05.6+00  │ 1 │")
    assert masked("│ 2025-05-06 07:08:09.1+00 │ 1 │") != masked("│ 2025-05-06 07:08:09.1+00 │ 2 │")
    assert masked("2024-01-01 00:00:00+00  x") == "2024-01-01 00:00:00+00  x"


@cache
def help_of(*command):
    return subprocess.run([binary(), *command, "--help"], check=True, capture_output=True, text=True).stdout


def commands():
    listed = help_of().split("Commands:\n")[1].split("\n\n")[0]
    return set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help"}


def flags_in(help_text):
    return set(re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)", help_text, re.MULTILINE))


def sections_of(page):
    """The text under each heading, up to the next of any level."""
    parts = re.split(r"^#+ (.*)\n", FENCE.sub("", page.read_text()), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def first_cells(section):
    return " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))


def test_the_reference_has_just_the_commands_and_flags_of_the_binary():
    page = ROOT / "docs/commands.md"
    sections = sections_of(page)
    assert {heading.strip("`") for heading in sections if heading.startswith("`")} == commands()
    every_flag = flags_in(help_of()).union(*(flags_in(help_of(command)) for command in commands()))
    assert set(FLAG.findall(page.read_text())) == every_flag
    for command in commands():
        text, section = help_of(command), sections[f"`{command}`"]
        # The groups that several commands share, such as "Reading:", have a section of their own.
        own = re.split(r"\n[A-Z][\w ]+:\n", text.split("\nOptions:\n")[1])[0]
        assert flags_in(own) - {"--help"} <= set(FLAG.findall(section)), command
        assert set(FLAG.findall(first_cells(section))) <= flags_in(text), command


@pytest.mark.parametrize(
    ("heading", "definition"),
    [
        ("Top-level keys", None),
        ("Sources", "SourceConfig"),
        ("Tables", "Settings"),
        ("Sinks", "SinkConfig"),
        ("An Iceberg catalog", "CatalogConfig"),
        ("Spark", "SparkConfig"),
    ],
)
def test_the_reference_has_just_the_settings_of_the_schema(heading, definition):
    schema = json.loads((ROOT / "schemas/config.schema.json").read_text())
    keys = (schema["$defs"][definition] if definition else schema)["properties"]
    listed = re.findall(r"`\[?(\w+)", first_cells(sections_of(ROOT / "docs/config.md")[heading]))
    assert set(listed) == set(keys)


def anchors_of(page):
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in sections_of(page)}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_relative_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", page.read_text())):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    assert [name_of(page) for page in PAGES[1:] if f"]({name_of(page)})" not in README.read_text()] == []


def update(page):
    """Writes each command's output into the page, unless only the clock's times differ."""
    played = iter(play(page, steps_on(page)))

    def refreshed(block):
        if block[1] != "console":
            return block[0]
        pairs = [(shown, next(played)) for shown in steps_of(block[2])]
        steps = [shown if masked(shown.output) == masked(actual.output) else actual for shown, actual in pairs]
        return f"```console\n{''.join(map(str, steps))}```"

    page.write_text(FENCE.sub(refreshed, page.read_text()))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        update(Path(argument).resolve())
