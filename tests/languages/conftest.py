from __future__ import annotations

from pathlib import Path

import pytest
from language_models import write_models
from toolchain import run

import tiercel

BUILD = Path(tiercel.__file__).parents[2]


@pytest.fixture(autouse=True)
def among_the_models(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    write_models(tmp_path)


@pytest.fixture
def build() -> Path:
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("Tiercel was not imported from a CMake build folder")
    return BUILD


@pytest.fixture
def prefix(build: Path, tmp_path: Path) -> Path:
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    return tmp_path / "prefix"


@pytest.fixture
def pkgconfig(prefix: Path) -> Path:
    return next(prefix.rglob("pkgconfig"))
