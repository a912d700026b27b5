"""Imports point down the layers, each folder states its job, and the wheel holds them all."""

import ast
import inspect
import re
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from foldchunk.model import network
from tests.commands import fold_sequences
from tests.paths import ROOT

# For a package, its parts from the top down. Parts on one line do not import each other.
LAYERS = {
    "foldchunk": [
        ["__main__"],
        ["cli"],
        ["__init__", "bench", "checks"],
        ["reporting"],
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
        ["job_run", "login_node"],
        ["plans"],
        ["status", "ranks", "work_left"],
        ["ledger", "preparation", "preflight", "record", "msa_share", "background"],
        ["claims", "predict"],
        ["workdir"],
        ["identity", "command", "log_file", "account"],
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
MODULES["foldchunk.__init__"] = ast.parse((ROOT / "foldchunk" / "__init__.pyi").read_text())  # It lists the imports.
PACKAGES = sorted({name.rpartition(".")[0] for name in MODULES})


def imported(module):
    """The full name of all that a module imports, in functions and for annotations too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def part_of(package, name):
    return name.removeprefix(f"{package}.").partition(".")[0] if name.startswith(f"{package}.") else None


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    depth = {part: depth for depth, parts in enumerate(LAYERS[package]) for part in parts}
    assert depth.keys() == {part_of(package, name) for name in MODULES} - {None}
    for name in MODULES:
        if own := part_of(package, name):
            others = {part_of(package, each) for each in imported(name)} - {own, None}
            assert [other for other in others if depth[other] <= depth[own]] == [], name


def test_every_package_that_holds_others_has_its_layers():
    assert {name.rpartition(".")[0] for name in PACKAGES} - {""} == LAYERS.keys()


def test_kernels_import_nothing_else_of_ours():
    names = [each for name in MODULES if part_of("foldchunk.kernels", name) for each in imported(name)]
    assert {part_of("foldchunk", name) for name in names} == {"kernels", None}


def test_of_the_engine_only_predict_uses_the_network():
    users = [
        name
        for name in MODULES
        if part_of("foldchunk.engine", name) and any(part_of("foldchunk.model", each) for each in imported(name))
    ]
    assert {part_of("foldchunk.engine", name) for name in users} == {"predict"}


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert sorted(listed) == PACKAGES


@pytest.mark.parametrize("package", PACKAGES[1:])
def test_a_folder_states_its_job_and_the_manual_shows_it(package):
    assert ast.get_docstring(MODULES[f"{package}.__init__"])
    folder = package.removeprefix("foldchunk.").replace(".", "/")
    assert re.search(rf"^\| [^|]*`{folder}/`", (ROOT / "docs/dev/architecture.md").read_text(), re.MULTILINE)


def test_no_class_name_means_two_things():
    def names(node):
        if isinstance(node, ast.ClassDef):
            return [node.name]
        is_alias = isinstance(node, ast.Assign) and not ast.unparse(node.value).startswith("TypeVar")
        return [ast.unparse(target) for target in node.targets] if is_alias else []

    found = Counter(name for tree in MODULES.values() for node in tree.body for name in names(node))
    assert [name for name, count in found.items() if count > 1 and re.match("[A-Z][a-z]", name)] == []


def test_at_most_three_modules_lie_loose():
    assert len([name for name in MODULES if name.count(".") == 1]) <= 3


def test_no_modules_import_each_other_in_a_circle():
    def module_of(name):
        parent = name.rpartition(".")[0]
        return next(
            (each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in MODULES), None
        )

    graph = {name: set(filter(None, map(module_of, imported(name)))) for name in MODULES}
    assert graph["foldchunk.engine.batch"] >= {"foldchunk.engine.job_run"}
    assert graph["foldchunk.kernels.attention"] >= {"foldchunk.kernels.launch"}
    TopologicalSorter(graph).prepare()


def test_a_block_is_at_most_fourteen_frames_from_the_command(small_data, tmp_path, monkeypatch):
    block, depths = network.evoformer_block_, []

    def counting(*arguments, **options):
        ours = [frame for frame in inspect.stack(0) if frame.frame.f_globals["__name__"].startswith("foldchunk.")]
        depths.append(len(ours) + 1)
        block(*arguments, **options)

    monkeypatch.setattr(network, "evoformer_block_", counting)
    assert fold_sequences(tmp_path, small_data, "ACD", "EF", flags=["--skip-output", "plots"]) == 0
    assert 1 < max(depths) <= 14


def test_no_text_or_list_is_multiplied_by_a_truth_value():
    def is_sequence(node):
        return isinstance(node, ast.JoinedStr | ast.List | ast.Tuple) or isinstance(getattr(node, "value", 0), str)

    def is_truth_value(node):
        return isinstance(node, ast.Compare) or re.match(r"(bool|any|all|isinstance)\(|not ", ast.unparse(node))

    products = [
        (name, node.lineno)
        for name, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        if any(map(is_sequence, (node.left, node.right))) and any(map(is_truth_value, (node.left, node.right)))
    ]
    assert products == []
