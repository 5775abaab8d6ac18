"""The import direction, in the order that docs/architecture.md gives."""

import ast
import re
from pathlib import Path

import jlr

ROOT = Path(__file__).parent.parent
LAYERS = [
    "jlr." + folder.removesuffix(".py").replace("/", ".")
    for folder in re.findall(r"^\| `jlr/(.+?)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
]


def layer_of(name):
    (position,) = [position for position, layer in enumerate(LAYERS) if f"{name}.".startswith(f"{layer}.")]
    return position


def names_used_by(path):
    """Yield all that a module takes from jlr, with public names traced to their homes."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            names = [ast.unparse(node).partition("(")[0]] if isinstance(node, ast.Attribute) else []
        for name in names:
            if name.startswith("jlr.") and name != "jlr.__version__":
                yield getattr(getattr(jlr, name.split(".")[1], None), "__module__", name)


def test_modules_import_only_from_their_own_layer_and_those_above():
    for path in (ROOT / "jlr").rglob("[!_]*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for name in names_used_by(path):
            assert layer_of(name) <= layer_of(module), f"{module} imports {name}"


def test_every_public_name_loads():
    assert all(getattr(jlr, name) for name in jlr.__all__)
