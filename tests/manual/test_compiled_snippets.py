"""The manual's C and C++ compile against the headers, given what they leave to the reader."""

from __future__ import annotations

import subprocess

import pytest
from pages import ROOT, blocks_of

CPP_GIVENS = """
#include <iostream>
#include <coroutine>
#include <tiercel/tiercel.h>
struct Task { struct promise_type {
  Task get_return_object(); std::suspend_never initial_suspend(); std::suspend_never final_suspend() noexcept;
  void return_void(); void unhandled_exception(); }; };
extern struct Pool { void* take(size_t, size_t); void give_back(void*, size_t); } pool;
extern tiercel::Engine engine;
extern tiercel::Context context;
extern tiercel::Inputs inputs;
extern void *x_on_gpu, *y_on_gpu, *cuda_stream;
extern bool stop_requested;
"""
C_GIVENS = """
#include <stdio.h>
#include <stdlib.h>
#include <tiercel/c_api.h>
static void check(tiercel_error* error);
void on_end(void* user, const tiercel_error* error);
extern tiercel_context* context;
extern const int64_t shape[4];
extern void *pixels, *x_on_gpu, *y_on_gpu, *cuda_stream, *request;
"""


def source_of(language: str, pages: list[str]) -> str:
    """Statements go into a function of their own, and definitions stay outside."""
    parts = []
    for number, (_, text) in enumerate(x for page in pages for x in blocks_of(ROOT / "docs" / page, language)):
        if "TIERCEL_PLUGINS" in text or text.startswith("static"):
            parts.append(text)
        else:
            parts.append(f"{'Task' if 'co_await' in text else 'void'} snippet_{number}(void) {{\n{text}}}\n")
    assert parts
    return "".join(parts)


@pytest.mark.parametrize(
    ("command", "language", "givens", "pages"),
    [
        ("cc -xc -std=c11 -Werror", "c", C_GIVENS, ["c.md"]),
        ("c++ -xc++ -std=c++20", "cpp", CPP_GIVENS, ["cpp.md", "memory.md", "plugins.md"]),
    ],
    ids=["c", "cpp"],
)
def test_the_snippets_compile(command: str, language: str, givens: str, pages: list[str]) -> None:
    words = [*command.split(), "-fsyntax-only", f"-I{ROOT / 'include'}", "-"]
    source = givens + source_of(language, pages)
    result = subprocess.run(words, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
