"""Fails if code imports from a layer above its own, or if modules of the Python package import one another.

docs/architecture.md draws the layers.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent

# From the lowest up. A layer is a folder or a file of its crate.
LAYERS = {
    "crates/core/src": ["error", "names", "types", "threads", "kernels", "column", "eval", "ops"],
    "src": [
        *["error", "cores", "memory", "render", "files", "store", "functions", "repairs", "plan", "sql"],
        *["session", "loader", "arrays", "cluster", "cli"],
    ],
}

# A path from the root, or from as many folders up as it says.
PATH = re.compile(r"\b(crate::|(?:super::)+)(\{[^;]*\}|\w+)")


def code(path: Path) -> str:
    return re.sub(r"//.*", "", path.read_text(encoding="utf-8"))


def heads(path: str) -> list[str]:
    """The first name of each path in braces."""
    inside = path.removeprefix("{").removesuffix("}")
    while "{" in inside:
        inside = re.sub(r"\{[^{}]*\}", "", inside, count=1) if "}" in inside else ""
    return [part.split("::")[0].strip() for part in inside.split(",")]


def rust_faults(crate: Path, layers: list[str]) -> Iterator[str]:
    exports = re.findall(r"(?m)^pub use (\w+)::([^;]*);", code(crate / "lib.rs"))
    owners = {name: layer for layer, names in exports for name in re.findall(r"\w+", names)}
    owners |= {layer: layer for layer in layers}
    for path in sorted(set(crate.rglob("*.rs")) - {crate / "lib.rs", crate / "main.rs"}):
        modules = [part for part in path.relative_to(crate).with_suffix("").parts if part != "mod"]
        if modules[0] not in layers:
            yield f"{path.relative_to(ROOT)} is in no layer"
            continue
        above = layers[layers.index(modules[0]) + 1 :]
        for start, rest in PATH.findall(code(path)):
            if start == "crate::" or start.count("super") == len(modules):
                for layer in filter(above.__contains__, map(owners.get, heads(rest))):
                    yield f"{path.relative_to(ROOT)} imports from {layer}, which is above {modules[0]}"


def python_faults(package: Path) -> Iterator[str]:
    def name(path: Path) -> str:
        return ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")

    paths = {name(path): path for path in package.rglob("*.py*") if path.suffix in (".py", ".pyi")}

    def imported(path: Path) -> Iterator[str]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                folders = path.relative_to(package.parent).parts[: -node.level] if node.level else ()
                source = ".".join(filter(None, [*folders, node.module]))
                inner = (f"{source}.{alias.name}" for alias in node.names)
                yield from (module if module in paths else source for module in inner)

    try:
        graphlib.TopologicalSorter({module: set(imported(path)) for module, path in paths.items()}).prepare()
    except graphlib.CycleError as error:
        yield f"these import one another: {', '.join(error.args[1])}"


def main() -> None:
    faults = [fault for crate, layers in LAYERS.items() for fault in rust_faults(ROOT / crate, layers)]
    sys.exit("\n".join([*faults, *python_faults(ROOT / "python/tensql")]) or None)


if __name__ == "__main__":
    main()
