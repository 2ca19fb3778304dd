"""The crate's own tests pass, and its bindings are those of the header."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from toolchain import ROOT, run

import tiercel


def test_the_crate(build: Path, device: str) -> None:
    output = run(
        *("cargo", "test", "--offline", "--manifest-path", ROOT / "rust/Cargo.toml", "--target-dir", build / "cargo"),
        TIERCEL_LIB_DIR=build / "lib",
        TIERCEL_TEST_DEVICE=device,
    )
    assert sum(map(int, re.findall(r"(\d+) passed", output))) > 10


def test_the_bindings_and_the_version_are_current() -> None:
    assert (ROOT / "rust/src/sys.rs").read_text() == run(sys.executable, ROOT / "scripts/rust_bindings.py")
    assert f'\nversion = "{tiercel.__version__}"' in (ROOT / "rust/Cargo.toml").read_text()
