"""The manual's Python and its commands run as they are printed, on small models that stand in for the real ones."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pages import PAGES, blocks_of

import tiercel

COMMAND = re.compile(r"(timeout .* )?tiercel |python -m tiercel\.compat ")
"""Other lines install, download or build something."""
LEFT_OUT = {
    "tiercel page": "it serves until it is interrupted",
    "--plugin demo.py": "tests/python/test_plugin_files.py has such files",
    "import ray": "`make test-ray` starts a cluster",
    "from ray import": "the same",
    "import tritonclient": "the same",
}
NEEDS_GPU = ('device="cuda"', "aot_impl", "autotune", "--arch sm_90")
"""The last needs only NVRTC, but that is slow."""
TIMED = re.compile("tiercel (bench|profile|trtexec)")
"""These keep every core busy for seconds, so the CPU runs each only on its own page."""
NEEDS = {r"\btorch\b": "torch", r"tiercel\.torch|dynamo=True": "onnxscript", r"\bcv2\b": "cv2", r"\.mp4": "ffmpeg"}
PRINTS = {("plugins", "cpu"): ["[[0., 0., 3., 6.]]"], ("plugins", "cuda"): ["[[0., 0., 3., 6.]]", "'combinations': 4"]}


def snippets_of(page: Path) -> list[tuple[str, str]]:
    snippets = []
    for language, text in blocks_of(page, "python", "sh"):
        pieces = [text] if language == "python" else filter(COMMAND.match, text.splitlines())
        snippets += [(language, piece) for piece in pieces if not any(mark in piece for mark in LEFT_OUT)]
    return snippets


def missing_for(text: str) -> set[str]:
    needs = {need for pattern, need in NEEDS.items() if re.search(pattern, text)}
    return {need for need in needs if not (shutil.which if need == "ffmpeg" else importlib.util.find_spec)(need)}


@pytest.mark.parametrize("page", [page for page in PAGES if snippets_of(page)], ids=lambda page: page.stem)
def test_a_page_runs(page: Path, device: str, tmp_path: Path) -> None:
    snippets = [x for x in snippets_of(page) if device != "cpu" or not any(mark in x[1] for mark in NEEDS_GPU)]
    if device == "cpu" and page.stem not in ("command", "diagnostics", "tensorrt"):
        snippets = [snippet for snippet in snippets if not TIMED.match(snippet[1])]
    missing = set().union(*(missing_for(text) for _, text in snippets))
    if missing and page.stem in ("pytorch", "exporting"):
        pytest.skip(f"needs {', '.join(sorted(missing))}")
    programs = [Path(tiercel.__file__).parent / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    variables = {"PATH": os.pathsep.join(map(str, programs))} | (
        {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    )
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("stage.py"), page.stem, device],
        input=json.dumps([snippet for snippet in snippets if not missing_for(snippet[1])]),
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
        timeout=280,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr.rpartition("--- running")[2]
    assert device == "cpu" or "using the CPU" not in result.stderr, result.stderr
    assert [text for text in PRINTS.get((page.stem, device), []) if text not in result.stdout] == []
    if missing:
        pytest.skip(f"the other snippets ran, but some need {', '.join(sorted(missing))}")
