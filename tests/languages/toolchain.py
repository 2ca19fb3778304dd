"""Builds programs as a user would: outside the checkout, against an installed Tiercel."""

from __future__ import annotations

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
from language_models import EXAMPLE, ROOT

HOST_CUDA = ROOT / "examples/languages/tensorrt/host"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}
EXAMPLES_PRINT = "".join(
    "y:" + "".join(f" {value:g}" for value in EXAMPLE["answer"](np.arange(4 * n, dtype="f").reshape(n, 4)).flat) + "\n"
    for n in (1, 2, 3, 4)
)


def attempt(*command: object, **variables: object) -> subprocess.CompletedProcess[str]:
    hidden = ("PYTHONPATH", "TIERCEL_LIB_DIR", "CARGO_TARGET_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [*map(str, command)], check=False, capture_output=True, text=True, env=environment, timeout=900
    )


def run(*command: object, **variables: object) -> str:
    result = attempt(*command, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def flags_from(pkgconfig: Path, package: str) -> list[str]:
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=pkgconfig))
    return [*flags, f"-Wl,-rpath,{pkgconfig.parent}"]
