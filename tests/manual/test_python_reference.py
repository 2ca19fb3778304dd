"""Keeps docs/python-reference.md true. Running this file writes it.

It reads the sources and imports nothing, since some modules need PyTorch or Ray.
"""

from __future__ import annotations

import ast
import functools
import re

from pages import ROOT

PAGE = ROOT / "docs" / "python-reference.md"
GUIDES = {
    "tiercel": "python.md",
    "tiercel.vision": "vision.md",
    "tiercel.camera": "camera.md",
    "tiercel.plugin": "plugins.md",
    "tiercel.torch": "pytorch.md",
    "tiercel.ray": "ray.md",
    "tiercel.compat": "tensorrt.md",
    "tiercel.backend": "operators.md",
}


@functools.cache
def statements_of(module: str) -> list[ast.stmt]:
    path = ROOT / "python" / module.replace(".", "/")
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()).body


def name_of(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return getattr(statement, "name", "")


def find(module: str, name: str) -> tuple[ast.stmt, list[ast.stmt]] | None:
    """The definition and its neighbours, or None for a module."""
    for statement in reversed(statements := statements_of(module)):
        if name_of(statement) == name:
            return statement, statements
        if isinstance(statement, ast.ImportFrom) and statement.module not in (None, module):
            for alias in statement.names:
                if (alias.asname or alias.name) == name:
                    return find(str(statement.module), alias.name)
    return None


def docstring_of(statement: ast.stmt, neighbours: list[ast.stmt]) -> str:
    if isinstance(statement, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
        return ast.get_docstring(statement) or ""
    match neighbours[neighbours.index(statement) + 1 :]:
        case [ast.Expr(value=ast.Constant(value=str(text))), *_]:
            return text
    return ""


def paragraphs_of(docstring: str) -> list[str]:
    """Each on one line. Arguments become a list."""
    text, _, arguments = f"\n{docstring}".partition("\nArgs:\n")
    listed = re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    paragraphs = [" ".join(paragraph.split()) for paragraph in text.split("\n\n") if paragraph.strip()]
    return paragraphs + [f"- `{name}`: {' '.join(meaning.split())}" for name, meaning in listed]


def signature_of(statement: ast.stmt, name: str) -> str:
    if isinstance(statement, ast.AnnAssign):
        default = f" = {ast.unparse(statement.value)}" if statement.value else ""
        return f"{name}: {ast.unparse(statement.annotation)}{default}"
    if not isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return name
    result = ast.unparse(statement.returns) if statement.returns else "None"
    if any(ast.unparse(decorator).endswith("property") for decorator in statement.decorator_list):
        return f"{name}: {result}"
    arguments = re.sub(r"^(self|cls)\b(: [^,]*)?(, )?", "", ast.unparse(statement.args))
    return f"{name}({arguments})" + ("" if result == "None" else f" -> {result}")


def describe_members(owner: ast.ClassDef) -> list[str]:
    lines = []
    for member in owner.body:
        name, decorators = name_of(member), " ".join(map(ast.unparse, getattr(member, "decorator_list", [])))
        if not name or (name.startswith("_") and name != "__init__") or re.search("setter|overload", decorators):
            continue
        if name == "__init__":
            if re.search(r"native|\bloan\b|: _[A-Z]", signature_of(member, name)):
                continue  # Only Tiercel makes these.
            name = owner.name
        elif re.search("classmethod|staticmethod", decorators):
            name = f"{owner.name}.{name}"
        paragraphs = paragraphs_of(docstring_of(member, owner.body))
        text = "".join(f"\n  {x}" if x.startswith("- ") else f" {x}" for x in paragraphs)
        lines.append(f"- `{signature_of(member, name)}`{':' if text else ''}{text}")
    return lines


def describe(name: str, statement: ast.stmt, neighbours: list[ast.stmt]) -> str:
    parts = [f"### {name}"]
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
        parts.append(f"`{signature_of(statement, name)}`")
    parts += paragraphs_of(docstring_of(statement, neighbours))
    if isinstance(statement, ast.ClassDef):
        bases = [base for base in map(ast.unparse, statement.bases) if not base.startswith(("_", "Generic"))]
        parts += [f"Derives from `{'`, `'.join(bases)}`."] if bases else []
        parts += describe_members(statement)
    return re.sub(r"(?m)^(- .*)\n(?=\n- )", r"\1", "\n\n".join(parts))


def write_page() -> str:
    parts = ["# Python reference", "Generated from the docstrings by `python tests/manual/test_python_reference.py`."]
    for module, guide in GUIDES.items():
        parts += [f"## {module}", f"See the [guide]({guide})."]
        (exported,) = (x.value for x in statements_of(module) if isinstance(x, ast.Assign) and name_of(x) == "__all__")
        parts += [describe(name, *found) for name in ast.literal_eval(exported) if (found := find(module, name))]
    return "\n\n".join(parts) + "\n"


def test_the_page_is_current() -> None:
    page = write_page()
    assert "- `infer(inputs: Inputs) -> Outputs`: Runs" in page
    assert PAGE.read_text() == page, "run python tests/manual/test_python_reference.py"


if __name__ == "__main__":
    PAGE.write_text(write_page())
