"""Includes and imports point one way."""

from __future__ import annotations

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]

MAY_INCLUDE = {
    "core": "",
    "device": "core",
    "ir": "core",
    "plugin": "core ir",
    "onnx": "core ir plugin",
    "quantize": "core onnx",
    "passes": "core ir",
    "plan": "core ir plugin passes",
    "cpu": "core ir plugin passes plan",
    "cuda": "core device ir plugin passes plan",
    "engine": "core device ir plugin onnx quantize passes plan cpu cuda",
    "diagnostics": "core device ir plugin plan cpu onnx engine",
    "capi": "",
    "vision": "",
    "cli": "core",
}
"""Besides its own headers and the public ones."""


def test_includes_follow_the_order_of_the_folders() -> None:
    graphlib.TopologicalSorter({folder: below.split() for folder, below in MAY_INCLUDE.items()}).prepare()
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(MAY_INCLUDE)
    wrong = []
    for path in [*(ROOT / "src").rglob("*"), *(ROOT / "include").rglob("*")]:
        if path.suffix not in (".h", ".cpp", ".cuh"):
            continue
        top, folder = path.relative_to(ROOT).parts[:2]
        allowed = {folder, *MAY_INCLUDE[folder].split()} if top == "src" else set()
        for included in re.findall(r'^#include "(\w+|\.\.)/', path.read_text(), re.MULTILINE):
            if included in {*MAY_INCLUDE, ".."} - allowed:
                wrong.append(f"{path.relative_to(ROOT)} includes {included}")
    assert wrong == []


def test_python_modules_import_in_no_circle() -> None:
    sources = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "python").rglob("*.py")
    }
    sources["tiercel._native"] = None
    imports: dict[str, set[str]] = {}
    for module, path in sources.items():
        imports[module] = set()
        for node in ast.walk(ast.parse(path.read_text() if path else "")):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                imports[module] |= {member if member in sources else node.module for member in members}
    assert "tiercel._context" in imports["tiercel._engine"]
    graphlib.TopologicalSorter(imports).prepare()
