"""The manual is short, its links lead somewhere, its flags exist, and its figures are the planner's."""

import re
import shlex

import pytest
import typer

import foldchunk
from foldchunk.base.units import format_duration, format_size
from foldchunk.cli.app import app
from foldchunk.cli.bench import with_subcommand
from foldchunk.cli.foreign_flags import COLABFOLD_FLAGS, translate
from tests.commands import run
from tests.paths import ROOT

USERS_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*USERS_PAGES, *sorted(ROOT.glob("docs/dev/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9_-]*")
COMMAND = typer.main.get_command(app)
# Slurm's, pip's, and the start that the pages give for several of ours.
OTHERS = {"--account", "--gres", "--mem", "--partition", "--time", "--force-reinstall", "--save"}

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


def test_the_manual_is_short():
    words = {page: len(page.read_text().split()) for page in PAGES}
    assert sum(map(words.get, USERS_PAGES)) <= 14_000 and sum(words.values()) <= 22_000


def test_code_names_only_pages_that_exist():
    folders = "foldchunk", "kernels", "configs", "benchmarks", "examples", "tests"
    sources = [
        path for folder in folders for end in ("py", "yaml", "fasta") for path in (ROOT / folder).rglob(f"*.{end}")
    ]
    named = {name for path in sources for name in re.findall(rb"docs/[\w/-]+\.(?:md|png)", path.read_bytes())}
    assert named and [name for name in named if not (ROOT / name.decode()).exists()] == []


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


def table_under(page, heading):
    """Return the cells of the first table under a heading, without the line below its titles."""
    lines = re.search(r"(^\|.*\n)+", (ROOT / page).read_text().partition(f"# {heading}\n")[2], re.MULTILINE)[0]
    titles, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines.splitlines())
    return [titles, *rows]


def planned(residues, gpu, gpus=1):
    (plan,) = foldchunk.plan(int(residues.replace(",", "")), foldchunk.Settings(gpus=gpus), gpu=gpu)
    return plan


def test_the_times_and_sizes_are_the_planners():
    for residues, memory, time in table_under("README.md", "Size and speed")[1:]:
        plan = planned(residues, "a100-80gb")
        assert (memory, time) == (format_size(plan.min_bytes), format_duration(plan.estimated_seconds_per_pass))
    lengths, times = table_under("docs/dev/speed.md", "On an A100, estimated")
    assert times[1:] == [format_duration(planned(each, "a100-80gb").estimated_seconds_per_pass) for each in lengths[1:]]


def test_the_longest_complexes_are_the_planners():
    longest = {}
    for names, *figures in table_under("docs/reference.md", "The longest complex")[1:]:
        for gpu in re.findall(r"`(.+?)`", names):
            plans = [planned("1000", gpu, gpus) for gpus in (1, 2, 4, 8)]
            assert figures == [
                f"{each:,}" for each in (plans[0].max_fast_residues, *(plan.max_residues for plan in plans))
            ]
            longest[gpu] = figures
    readme = " ".join(prose(PAGES[0]).split())
    assert f"{longest['a100-40gb'][0]} residues fit on one 40 GB A100 at near full speed" in readme
    assert f"holds {longest['a100-80gb'][0]} residues at near full speed" in readme
    assert f"eight of them hold at most {longest['a100-80gb'][-1]}" in readme


@pytest.mark.parametrize("page", ["folding.md", "large-assembly.md"])
def test_a_plan_is_shown_as_it_prints(page, capsys, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    shown = re.search(
        r"^foldchunk (plan .*)\n```\n\n```text\n([^`]+)```", (ROOT / "docs" / page).read_text(), re.MULTILINE
    )
    assert run(*shown[1].split()) == 0
    printed = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert [line for line in map(str.strip, shown[2].splitlines()) if line not in (*printed, "...")] == []
