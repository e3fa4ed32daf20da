import ast
from pathlib import Path

import pytest

import imgpca

PACKAGE = Path(imgpca.__file__).parent

# Each may import from itself and from later lines, as docs/architecture.md draws them.
LAYERS = [
    "__init__ __main__",
    "cli pillow",
    "batch",
    "api",
    "io plot",
    "denoising codec",
    "models",
    "noise",
    "image",
    "options metrics",
    "pca ssim",
    "runtime limits",
    "arrays errors text",
]
DEPTHS = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}


def imports(node):
    """The modules of this package that a node imports when it runs."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        names = (prefix + alias.name for alias in node.names if alias.name != "__version__")
        yield from (name.split(".")[1] for name in names if name.startswith("imgpca."))
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


@pytest.mark.parametrize("name", DEPTHS)
def test_imports_go_one_way(name):
    paths = [*PACKAGE.glob(f"{name}.py"), *PACKAGE.glob(f"{name}/**/*.py")]
    assert paths
    for path in paths:
        others = set(imports(ast.parse(path.read_text(encoding="utf-8")))) - {name}
        assert not [other for other in others if DEPTHS[other] <= DEPTHS[name]], path


def test_every_module_has_a_layer():
    found = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in found} == set(DEPTHS)
