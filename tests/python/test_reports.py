"""The reports' JSON has exactly the keys and types that docs/reports.md lists."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from samples import dense, fails, model, rows

import tiercel

PAGE = (Path(__file__).parents[2] / "docs" / "reports.md").read_text()
NAMES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "object"}


def documented(*sections: str) -> dict[str, set[str]]:
    keys: dict[str, set[str]] = {}
    for section in sections:
        text = PAGE.split(f"\n## {section}\n")[1].split("\n## ")[0]
        for names, kind in re.findall(r"^\| (`.*?`) \| (.*?) \|", text, re.MULTILINE):
            parent = re.match(r"`((?:\w+(?:\[\])?\.)*)", names)[1]
            for name in re.findall(r"`(?:\w+(?:\[\])?\.)*(\w+)`", names):
                keys[parent + name] = set(kind.split(" or "))
    return keys


def found(report: dict[str, Any], prefix: str = "") -> dict[str, str]:
    keys = {}
    for name, value in report.items():
        keys[prefix + name] = "null" if value is None else NAMES[type(value)]
        if isinstance(value, dict) and name != "shapes":
            keys |= found(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            keys |= found(value[0], f"{prefix}{name}[].")
    return keys


def check(report: dict[str, Any], section: str, absent: tuple[str, ...] = ()) -> None:
    assert report["schema"] == 1
    wanted = {key: kind for key, kind in documented("Every report", section).items() if not key.startswith(absent)}
    keys = found(report)
    assert set(keys) == set(wanted)
    assert {key: kind for key, kind in keys.items() if kind not in wanted[key]} == {}


def test_describe() -> None:
    source = model("(float[N] x, float[1] s) => (float[N] y, float[1] t) { [n] y = Add(x, s)  t = Neg(s) }")
    options = {"precision": "fp16", "fp32_nodes": ["n"], "state": {"s": "t"}, "shapes": {"x": ((1,), (2,), (3,))}}
    check(tiercel.build(source, device="cpu", **options).describe(), "describe", absent=("plugins[].",))


def test_profile_and_verify(device: str) -> None:
    engine, x = tiercel.build(dense(4), device=device), rows(4)
    check(tiercel.profile(engine, {"x": x}, runs=1), "profile")
    engine = tiercel.build(model("(float[4, 4] x) => (float[4, 4] y) { y = Neg(x) }"), device=device)
    check(tiercel.verify(engine, {"x": x}, expected={"y": np.full((4, 4), 0.5)}), "verify")


def test_bench(device: str) -> None:
    engine = tiercel.build(dense("N"), device=device)
    report = tiercel.bench(engine, {"x": rows(3)}, duration=0, warmup=0, runs=5, contexts=2)
    for times in (report["without_transfers"], report.pop("with_transfers")):
        assert (times["runs"], 0 < times["median_ms"] <= times["p99_ms"] <= times["max_ms"]) == (10, True)
    assert report["shapes"] == {"x": [3, 4]}
    check(report, "bench", absent=("with_transfers",))


@pytest.mark.parametrize("options", [{"runs": 0}, {"contexts": 0}, {"duration": -1}, {"warmup": float("nan")}])
def test_bench_refuses_wrong_options(options: dict[str, Any]) -> None:
    with fails("invalid_argument", "must be|seconds"):
        tiercel.bench(tiercel.build(dense(), device="cpu"), {"x": rows(2)}, **options)
