import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import imgpca

PACKAGE = Path(imgpca.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
}

# Each may import from itself and from later lines, as docs/architecture.md draws them.
LAYERS = [
    "__init__ __main__",
    "cli pillow",
    "batch",
    "api plot",
    "jobs",
    "zarr io.formats",
    "denoising codec",
    "models",
    "noise",
    "io",
    "pipeline",
    "image",
    "options locations",
    "option_checks",
    "pca ssim",
    "runtime limits",
    "arrays errors notes text",
]
DEPTHS = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}


def layer(module):
    return max((name for name in DEPTHS if f"{module}.".startswith(f"{name}.")), key=len)


def imports(node):
    """The modules of this package that a node imports when it runs."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "imgpca":
        names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        yield from {name.removeprefix("imgpca.") for name in names} & TREES.keys()
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


@pytest.mark.parametrize("name", DEPTHS)
def test_imports_go_one_way(name):
    modules = [module for module in TREES if layer(module) == name]
    assert modules
    for module in modules:
        others = set(map(layer, imports(TREES[module]))) - {name}
        assert not [other for other in others if DEPTHS[other] <= DEPTHS[name]], module


def test_no_modules_import_each_other():
    graph = {module: set(imports(tree)) - {module} for module, tree in TREES.items()}
    assert set(TopologicalSorter(graph).static_order()) == TREES.keys()


def test_the_package_is_marked_as_typed():
    assert (PACKAGE / "py.typed").is_file()


def test_no_two_classes_have_one_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
