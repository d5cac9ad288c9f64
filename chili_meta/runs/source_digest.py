"""A digest of the source code that decides a run's results, so that a change to it gives a new run key."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE_NAME = "chili_meta"
PACKAGE_DIRECTORY = Path(__file__).parents[1]
# These only write, draw or print results. Any other module counts as soon as a run imports it.
PRESENTATION_MODULES = tuple(
    f"{PACKAGE_NAME}.{name}."
    for name in (
        *("errors", "process", "output", "analysis.figures", "analysis.gradcam"),
        *("callbacks.board", "callbacks.figures", "callbacks.hparams", "callbacks.progress"),
        *("callbacks.titles", "runs.inheritance", "runs.summary"),
    )
)
LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


class ParsedModule(NamedTuple):
    digest: str
    imported_names: tuple[str, ...]


def compute_source_digest(module_names: Iterable[str]) -> str:
    """Return a digest of the built-in weights, these modules and all that they import, except installed libraries.

    Comments, docstrings and formatting do not change it.
    """
    digests: dict[Path, str] = {}
    pending_names, visited_names = list(module_names), set()
    while pending_names:
        name = pending_names.pop()
        if name in visited_names or f"{name}.".startswith(PRESENTATION_MODULES):
            continue
        visited_names.add(name)
        if path := find_source_file(name):
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            source = read_package_file(path) if path.is_relative_to(PACKAGE_DIRECTORY) else path.read_bytes()
            digests[path], imported_names = parse_module(source, package)
            pending_names += [*imported_names, package]
    weights = map(read_package_file, sorted(PACKAGE_DIRECTORY.glob("encoders/weights/*.safetensors")))
    return hashlib.sha256(b"".join([*map(str.encode, sorted(digests.values())), *weights])).hexdigest()


@cache
def read_package_file(path: Path) -> bytes:
    """Read each file once, so that an upgrade during a study does not change the keys of the running process."""
    return path.read_bytes()


def find_source_file(module_name: str) -> Path | None:
    """Return the source file of a module of this package or of the user, without importing it, or else None."""
    top_name, *inner_names = module_name.split(".")
    if not top_name or top_name in sys.stdlib_module_names:
        return None
    try:
        spec = importlib.util.find_spec(top_name)
    except ValueError:  # The module has no spec, like `__main__` in a script.
        script = getattr(sys.modules[top_name], "__file__", None)
        return Path(script) if script else None
    if spec is None:
        return None
    roots = [Path(root) for root in spec.submodule_search_locations or []]
    if spec.origin and not roots:
        roots = [Path(spec.origin).with_suffix("")]
    for root in roots:
        if top_name == PACKAGE_NAME or LIBRARY_DIRECTORIES.isdisjoint(root.parts):
            stem = root.joinpath(*inner_names)
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                if path.is_file():
                    return path
    return None


@cache
def parse_module(source: bytes, package: str) -> ParsedModule:
    """Return the digest of `source` without its docstrings, and the names that it may import as modules."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # An import that never runs may name any file.
        return ParsedModule(hashlib.sha256(source).hexdigest(), ())
    imported_names: list[str] = []
    for node in ast.walk(tree):
        imported_names += get_imported_names(node, package)
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    # Unlike `ast.dump`, `ast.unparse` does not show the node fields that a Python version adds.
    return ParsedModule(hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), tuple(imported_names))


def get_imported_names(node: ast.AST, package: str) -> Iterator[str]:
    """Yield the absolute names that an import statement may load. `from a import b` may load `a.b`."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        module_name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield module_name
        yield from (f"{module_name}.{alias.name}" for alias in node.names)
