"""Imports point down the layers, each folder states its job, and the wheel holds them all."""

import ast
import re
import tomllib
from collections import Counter

import pytest

from tests.paths import ROOT

# For a package, its parts from the top down. Parts on one line do not import each other.
LAYERS = {
    "foldchunk": [
        ["__main__"],
        ["cli"],
        ["__init__", "bench", "checks"],
        ["api", "comparing"],
        ["engine"],
        ["device"],
        ["distributed"],
        ["planning"],
        ["outputs", "search"],
        ["inputs", "settings", "weights", "ops"],
        ["structures", "model"],
        ["msa", "runtime"],
        ["protein", "kernels"],
        ["base", "configs"],
    ],
    "foldchunk.engine": [
        ["__init__", "launch"],
        ["batch"],
        ["job", "status", "ranks", "login_node"],
        ["ledger", "preparation", "preflight", "record", "msa_share", "clerk", "scribe"],
        ["claims", "predict"],
        ["workdir"],
        ["identity", "command", "log_file"],
    ],
    "foldchunk.outputs": [
        ["__init__"],
        ["folder"],
        ["formats", "relax"],
        ["results"],
        ["scoring"],
        ["arrays", "structure"],
        ["archive"],
        ["file_names"],
    ],
}


def modules(folder):
    """Unlike `rglob`, this follows the links to kernels/ and configs/."""
    for path in sorted(folder.iterdir()):
        if path.suffix == ".py":
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts), ast.parse(path.read_text())
        elif path.is_dir():
            yield from modules(path)


MODULES = dict(modules(ROOT / "foldchunk"))
PACKAGES = sorted({name.rpartition(".")[0] for name in MODULES})


def imported(node):
    """The full name of all that a module imports, but for what only its annotations need."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def part_of(package, name):
    return name.removeprefix(f"{package}.").partition(".")[0] if name.startswith(f"{package}.") else None


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    depth = {part: depth for depth, parts in enumerate(LAYERS[package]) for part in parts}
    assert depth.keys() == {part_of(package, name) for name in MODULES} - {None}
    for name, tree in MODULES.items():
        if own := part_of(package, name):
            others = {part_of(package, each) for each in imported(tree)} - {own, None}
            assert [other for other in others if depth[other] <= depth[own]] == [], name


def test_every_package_that_holds_others_has_its_layers():
    assert {name.rpartition(".")[0] for name in PACKAGES} - {""} == LAYERS.keys()


def test_kernels_import_nothing_else_of_ours():
    trees = [tree for name, tree in MODULES.items() if part_of("foldchunk.kernels", name)]
    assert trees and [name for tree in trees for name in imported(tree) if name.startswith("foldchunk")] == []


def test_of_the_engine_only_predict_uses_the_network():
    users = [
        name
        for name, tree in MODULES.items()
        if part_of("foldchunk.engine", name) and any(part_of("foldchunk.model", each) for each in imported(tree))
    ]
    assert {part_of("foldchunk.engine", name) for name in users} == {"predict"}


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert sorted(listed) == PACKAGES


@pytest.mark.parametrize("package", PACKAGES[1:])
def test_a_folder_states_its_job_and_the_manual_shows_it(package):
    assert ast.get_docstring(MODULES[f"{package}.__init__"])
    folder = package.removeprefix("foldchunk.").replace(".", "/")
    assert re.search(rf"^\| [^|]*`{folder}/`", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)


def test_no_class_name_means_two_things():
    def names(node):
        if isinstance(node, ast.ClassDef):
            return [node.name]
        is_alias = isinstance(node, ast.Assign) and not ast.unparse(node.value).startswith("TypeVar")
        return [ast.unparse(target) for target in node.targets] if is_alias else []

    found = Counter(name for tree in MODULES.values() for node in tree.body for name in names(node))
    assert [name for name, count in found.items() if count > 1 and re.match("[A-Z][a-z]", name)] == []


def test_the_engine_asks_its_neighbours_and_reaches_through_none():
    reaches = [
        f"{name}: {text}"
        for name, tree in MODULES.items()
        if part_of("foldchunk", name) in ("api", "engine", "distributed", "device")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and re.fullmatch(r"(?!np\.|torch\.|triton\.)\w+(\.\w+){3,}", text := ast.unparse(node))
    ]
    assert reaches == []
