"""Writes the Rust crate's raw bindings from <tiercel/c_api.h>, so that building the crate needs no libclang.

python scripts/rust_bindings.py > rust/src/sys.rs
"""

from __future__ import annotations

import re
from pathlib import Path

HEADER = Path(__file__).resolve().parents[1] / "include/tiercel/c_api.h"
SCALARS = {
    "char": "c_char",
    "double": "f64",
    "int32_t": "i32",
    "int64_t": "i64",
    "size_t": "usize",
    "uintptr_t": "usize",
    "void": "c_void",
}
PREAMBLE = """\
//! `<tiercel/c_api.h>` as it is, which documents all of this. `scripts/rust_bindings.py` writes this file.

#![allow(missing_docs, non_camel_case_types)]

use std::os::raw::{c_char, c_void};
"""


def rust_type(c_type: str) -> str:
    pointee, star, _ = c_type.rpartition("*")
    if not star:
        name = c_type.replace("const", "").strip()
        return SCALARS.get(name, name)
    return f"*{'const' if 'const' in pointee.rpartition('*')[2] else 'mut'} {rust_type(pointee)}"


def named(declaration: str) -> str:
    c_type, name = declaration.strip().rsplit(" ", 1)
    return f"{name}: {rust_type(c_type)}"


def signature(result: str, parameters: str) -> str:
    listed = "" if parameters == "void" else ", ".join(map(named, parameters.split(",")))
    return f"({listed})" + ("" if result == "void" else f" -> {rust_type(result)}")


def bindings() -> str:
    text = " ".join(re.sub(r"/\*.*?\*/|^#.*?$", "", HEADER.read_text(), flags=re.DOTALL | re.MULTILINE).split())
    lines = [PREAMBLE]
    for name in re.findall(r"typedef struct \w+ (\w+);", text):
        lines += ["#[repr(C)]", f"pub struct {name} {{ _opaque: [u8; 0] }}"]
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text):
        fields = [f"    pub {named(field)}," for field in body.split(";")[:-1]]
        lines += ["", "#[repr(C)]", "#[derive(Clone, Copy, Debug)]", f"pub struct {name} {{", *fields, "}"]
    lines.append("")
    lines += [f"pub type {name} = {rust_type(old)};" for old, name in re.findall(r"typedef (\w+) (\w+);", text)]
    for result, name, parameters in re.findall(r"typedef ([\w*]+) \(\*(\w+)\)\((.*?)\);", text):
        lines.append(f'pub type {name} = Option<unsafe extern "C" fn{signature(result, parameters)}>;')
    lines.append("")
    lines += [f"pub const {name}: i32 = {value};" for name, value in re.findall(r"(TIERCEL_\w+) = (\d+)", text)]
    lines += ["", 'extern "C" {']
    for result, name, parameters in re.findall(r"TIERCEL_(?:API|CHECKED) ([^(]+) (\w+)\((.*?)\);", text):
        lines.append(f"    pub fn {name}{signature(result, parameters)};")
    return "\n".join([*lines, "}"])


if __name__ == "__main__":
    print(bindings())
