"""The shape of the package, as docs/development.md describes it."""

import ast
import re
from pathlib import Path

import chili_meta
from chili_meta.runs.layers import METHODS

PACKAGE = Path(chili_meta.__file__).parent
LAYERS = (
    "errors process output data encoders heads model analysis learners callbacks runs study audit field web api cli"
)
SOURCES = {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def test_a_package_imports_only_from_those_before_it():
    rank = LAYERS.split().index
    backwards = [
        (path, module)
        for path, tree in SOURCES.items()
        for module in imports(tree)
        if module.startswith("chili_meta.") and path.stem != "__main__"
        if rank(module.split(".")[1]) > rank(path.parts[0].removesuffix(".py"))
    ]
    assert backwards == []


def test_encoders_heads_and_the_model_are_plain_torch():
    plain = [tree for path, tree in SOURCES.items() if path.parts[0] in ("encoders", "heads", "model")]
    assert not {module.split(".")[0] for tree in plain for module in imports(tree)} & {"lightning", "learn2learn"}


def test_only_encoders_ask_which_encoder_they_have():
    checks = [
        ast.unparse(node)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if path.parts[0] != "encoders" and isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
    ]
    assert [check for check in checks if re.search("Encoder|ResNet|Network|Pooling|Whitening", check)] == []


def test_a_method_is_named_only_in_its_own_file_and_anil_is_short():
    for method in set(METHODS) - {"ridge"}:  # Ridge regression is also a head.
        named = [path for path, tree in SOURCES.items() if re.search(rf"\b{method}\b", ast.unparse(tree), re.I)]
        assert named == [Path("learners", f"{method}.py")]
    assert len((PACKAGE / "learners/anil.py").read_text().splitlines()) < 25
