"""The rules that keep the code easy to find one's way in."""

import ast
import re
import sys
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

from graphreel.analysis.checks.registry import CHECKS
from graphreel.analysis.checks.runner import codes
from support.running import TESTS

ROOT = TESTS.parent


@pytest.fixture(scope="module")
def sources():
    folders = "src", "replay", "tracer", "tui"
    paths = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    return {path: ast.parse(path.read_text()) for path in sorted(paths)}


def lines_with(sources, test):
    return [
        f"{path.relative_to(ROOT.resolve())}:{node.lineno}"
        for path, tree in sources.items()
        for node in ast.walk(tree)
        if test(node)
    ]


def test_no_public_class_name_is_defined_twice(sources):
    files = defaultdict(list)
    for path, tree in sources.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(path.name)
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_modules_import_each_other_in_no_circle():
    graph = grimp.build_graph("graphreel", exclude_type_checking_imports=True, cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert "graphreel.model.graph" in imports["graphreel.model.run"]
    TopologicalSorter(imports).prepare()


def imported_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_every_library_that_is_imported_is_declared(sources):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", each)[0] for each in project["dependencies"]}
    providers, needed = packages_distributions(), set()
    for module in (each for tree in sources.values() for each in imported_modules(tree)):
        top, *inner = module.split(".")
        if top == "cuda":
            # NVIDIA's packages share this namespace, and each is named after its part.
            needed.add(f"cuda-{inner[0]}")
        elif top not in {*sys.stdlib_module_names, "graphreel"}:
            needed.add(providers.get(top, [top])[0].lower().replace("_", "-"))
    assert "numpy" in needed and needed - declared == set()


def test_the_architecture_page_has_the_layers_of_the_contract():
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    layers = [layer.split(" | ") for layer in contract["layers"]]
    table = (ROOT / "docs" / "architecture.md").read_text().partition("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`.*?) \|", table)
    assert [re.findall(r"`(\w+)`", cell) for cell in cells] == layers
    packages = {path.parent.name for path in (ROOT / "src" / "graphreel").glob("*/__init__.py")}
    assert packages <= {name for layer in layers for name in layer}


def test_a_checks_file_is_named_after_one_of_its_codes():
    assert codes()
    for check, own_codes in CHECKS.items():
        words = set(Path(import_module(check.__module__).__file__).stem.split("_"))
        assert not own_codes or any(set(code.split("-")) <= words for code in own_codes), check


def test_no_text_or_list_is_multiplied_by_a_condition(sources):
    def is_condition(node):
        is_call_of_bool = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "bool"
        return (
            is_call_of_bool
            or isinstance(node, ast.Compare | ast.BoolOp)
            or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))
        )

    def is_such_a_product(node):
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
            return False
        is_text = isinstance(getattr(node.left, "value", None), str)
        is_sequence = is_text or isinstance(node.left, ast.JoinedStr | ast.List | ast.Tuple)
        return is_sequence and is_condition(node.right)

    assert is_such_a_product(ast.parse("'s' * (n > 1)", mode="eval").body)
    assert lines_with(sources, is_such_a_product) == []
