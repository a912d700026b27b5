"""The manual's links lead somewhere, and the flags that it names exist."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from foldchunk.cli.app import app
from foldchunk.cli.bench import with_subcommand
from foldchunk.cli.foreign_flags import COLABFOLD_FLAGS, translate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9_-]*")
COMMAND = typer.main.get_command(app)
# Slurm's, other folding programs', and shortened spellings that the pages give as examples.
OTHERS = {
    *("--account", "--gres", "--mem", "--partition", "--time"),
    *("--force-reinstall", "--chunk_size", "--model_preset"),
    *("--num_recycle", "--overwrite", "--save", "--save-"),
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def flags_of(command):
    own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return own.union({"--help"}, *map(flags_of, getattr(command, "commands", {}).values()))


@each_page
def test_links_and_anchors_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {ROOT / link.partition("#")[0] for link in links(PAGES[0])}


@each_page
def test_named_flags_exist(page):
    scripts = "".join(
        path.read_text()
        for path in (*ROOT.glob("benchmarks/*.py"), *ROOT.glob("tests/stand_in/*.py"), ROOT / "tests/conftest.py")
    )
    known = {*flags_of(COMMAND), *COLABFOLD_FLAGS, *FLAG.findall(scripts), *OTHERS, "--debug"}
    spans = [span for span in re.findall(r"`([^`]+)`", prose(page)) if span.startswith(("--", "foldchunk "))]
    assert set(FLAG.findall(" ".join(spans))) <= known


@each_page
def test_each_command_takes_the_flags_that_it_is_shown_with(page):
    shell = "".join(text for language, text in FENCED.findall(page.read_text()) if language == "sh")
    for line in re.findall(r"^foldchunk ([^[\n]*)$", shell.replace("\\\n", ""), re.MULTILINE):
        words, _ = translate(with_subcommand(shlex.split(line, comments=True)), COMMAND)
        command = COMMAND
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert set(FLAG.findall(" ".join(words))) <= flags_of(command), line
