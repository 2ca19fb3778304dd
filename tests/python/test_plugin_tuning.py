"""The choice among a plugin's types, layouts and tactics."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plugin_samples import Desc, add_kernel, network_of, ramp
from samples import Array, fails

import tiercel
import tiercel.plugin as trtp
from tiercel.plugin import AutoTuneCombination as Combination

Way = tuple[str, str, int]
SLOW = 0.02
"""Seconds: far more than any conversion of a small tensor takes, even on a busy machine."""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TIERCEL_CACHE_DIR", str(tmp_path))


def define_probe(combinations: list[Combination], act: Callable[[Way, int], object] = lambda *_: None) -> list[Way]:
    """test::probe(x, n) gives zeros. The result lists how it was called."""
    calls: list[Way] = []

    @trtp.register("test::probe")
    def describe(x: Desc, n: int = 0) -> Desc:
        return x.like()

    trtp.autotune("test::probe")(lambda x, outputs: combinations)

    @trtp.impl("test::probe")
    def run(x, n, outputs, stream, tactic):
        y = outputs[0]
        zeros = np.zeros(y.numel() * y.dtype.itemsize, np.uint8)
        tiercel.copy(tiercel.Tensor.from_address(y.data_ptr, zeros.shape, np.uint8, y.device), zeros)
        calls.append((f"{x.dtype.name} {y.dtype.name}", f"{x.format.name} {y.format.name}", tactic))
        act(calls[-1], n)

    return calls


def way_of(engine: tiercel.Engine, calls: list[Way], shape: tuple[int, ...] = (2,)) -> Way:
    engine.create_context().infer({"x": ramp(*shape)})
    return calls[-1]


def test_every_combination_is_timed_and_the_fastest_is_kept(device: str) -> None:
    fastest = ("HALF FLOAT", "HWC LINEAR", 2)
    by_position = Combination()
    by_position.pos(0, "FP32")
    by_position.pos([1], "FP32")
    by_position.tactics([2, 3])
    combinations = [Combination("FP32*FP16, FP32", "LINEAR|HWC, LINEAR", [1, 2]), by_position, Combination("FP16")]
    calls = define_probe(combinations, lambda way, _: time.sleep(0 if way == fastest else SLOW))
    engine = tiercel.build(network_of("probe", (2, 3, 4)), device=device, precision="fp16")

    expected = set(itertools.product(["FLOAT FLOAT", "HALF FLOAT"], ["LINEAR LINEAR", "HWC LINEAR"], [1, 2]))
    assert set(calls) == expected | {("FLOAT FLOAT", "LINEAR LINEAR", 3), ("HALF HALF", "LINEAR LINEAR", 0)}
    assert way_of(engine, calls, (2, 3, 4)) == fastest
    (report,) = engine.describe()["plugins"]
    assert (report["types"], report["layouts"], report["tactic"]) == ("FP16,FP32", "HWC,LINEAR", 2)
    assert report["combinations"] == 10


def test_linked_and_independent_entries() -> None:
    seen = set()

    @trtp.register("test::pair")
    def describe(a: Desc, b: Desc) -> Desc:
        return a.like()

    trtp.autotune("test::pair")(lambda a, b, outputs: [Combination("FP32*FP16, FP32|FP16, FP32|FP16")])
    trtp.impl("test::pair")(lambda a, b, outputs, stream: seen.add(tuple(x.dtype.itemsize for x in (a, b, *outputs))))
    network = tiercel.Network()
    x = network.add_input("x", np.float32, [2])
    network.mark_output(network.add_plugin(trtp.op.test.pair(x, x)))
    tiercel.build(network, device="cpu")
    assert seen == {(4, 4, 4), (2, 4, 4), (4, 2, 2), (2, 2, 2)}


def test_the_cached_choice_depends_on_the_attributes_and_the_shape(device: str) -> None:
    calls = define_probe([Combination("FP32", tactics=[1, 2])], lambda way, n: time.sleep(0 if way[2] == n else SLOW))
    for n, size, is_timed in [(1, 2, True), (2, 2, True), (1, 2, False), (2, 2, False), (2, 3, True)]:
        calls.clear()
        engine = tiercel.build(network_of("probe", (size,), n=n), device=device)
        assert bool(calls) == is_timed
        assert way_of(engine, calls, (size,))[2] == n


def test_an_engine_keeps_its_choice(device: str) -> None:
    define_probe([Combination("FP32", tactics=[1, 2])], lambda way, _: time.sleep(0 if way[2] == 2 else SLOW))
    stored = tiercel.build(network_of("probe"), device=device).serialize()
    trtp.unregister("test::probe")
    calls = define_probe([Combination("FP32", tactics=[1])])
    engine = tiercel.load(stored, device=device, cache_directory="")
    assert not calls
    assert way_of(engine, calls)[2] == 2


@pytest.mark.parametrize(
    ("precision", "types"), [("fp32", "FLOAT FLOAT"), ("bf16", "FLOAT FLOAT"), ("fp16", "HALF HALF")]
)
def test_a_narrower_type_wins_only_where_the_precision_allows(precision: str, types: str) -> None:
    calls = define_probe([Combination("FP16|FP32|INT32")], lambda way, _: time.sleep(SLOW if "FLOAT" in way[0] else 0))
    assert way_of(tiercel.build(network_of("probe"), device="cpu", precision=precision), calls)[0] == types
    assert {way[0] for way in calls} == {"FLOAT FLOAT", "HALF HALF"}


def test_a_tactic_that_fails_is_dropped(device: str, caplog: pytest.LogCaptureFixture) -> None:
    calls = define_probe([Combination("FP32", tactics=[1, 2])], lambda way, n: 1 / (n * (way[2] - 1)))
    assert way_of(tiercel.build(network_of("probe", n=1), device=device), calls)[2] == 2
    assert "'test::probe' is not used as FP32,FP32 LINEAR,LINEAR tactic 1" in caplog.text
    with fails("invalid_argument", "every combination of the plugin 'test::probe' failed.*ZeroDivisionError"):
        tiercel.build(network_of("probe", n=0), device=device)


def test_an_interruption_is_no_fault_of_a_tactic() -> None:
    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt

    calls = define_probe([Combination("FP32", tactics=[1, 2])], interrupt)
    with pytest.raises(KeyboardInterrupt):
        tiercel.build(network_of("probe"), device="cpu")
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("combinations", "pattern"),
    [
        ([], "gave no combination"),
        ([Combination("FP32, FP32, FP32")], "3 entries, but there are 2"),
        ([Combination()], r"sets the positions \[\], not 0 to 1"),
        ([Combination("INT8")], "input 0 is float32, and is not converted to int8"),
        ([Combination("FP32", "HWC")], "too few axes"),
    ],
)
def test_combinations_that_do_not_suit_are_refused(combinations: list[Combination], pattern: str) -> None:
    define_probe(combinations)
    with fails("invalid_argument", pattern):
        tiercel.build(network_of("probe"), device="cpu")


def laid_out(x: Array, layout: str) -> Array:
    group = int(layout[3:] or 1)
    x = np.pad(x, [(0, 0), (0, -x.shape[1] % group), (0, 0), (0, 0)])
    if layout.startswith("HWC"):
        return x.transpose(0, 2, 3, 1)
    return x.reshape(len(x), -1, group, *x.shape[2:]).transpose(0, 1, 3, 4, 2)


@pytest.mark.parametrize("layout", ["HWC", "HWC8", "HWC16", "CHW2", "CHW4", "CHW16", "CHW32"])
def test_layouts(device: str, layout: str) -> None:
    seen: dict[str, Any] = {}

    @trtp.register("test::copy")
    def describe(x: Desc) -> Desc:
        return x.like()

    trtp.autotune("test::copy")(lambda x, outputs: [Combination("FP16", layout)])

    @trtp.impl("test::copy")
    def run(x, outputs, stream):
        count = x.shape[0] * x.strides[0]
        source, result = (tiercel.Tensor.from_address(t.data_ptr, [count], t.dtype, t.device) for t in (x, *outputs))
        tiercel.Stream(x.device, handle=stream).synchronize()
        seen.update(memory=source.numpy(), view=np.array(x) if x.device == "cpu" else None)
        tiercel.copy(result, source)

    context = tiercel.build(network_of("copy", (2, -1, 3, -1)), device=device).create_context()
    for x in (ramp(2, 5, 3, 4), ramp(2, 33, 3, 1)):
        assert_array_equal(context.infer({"x": x})["y"], x, strict=True)
        assert_array_equal(seen["memory"], laid_out(x, layout).reshape(-1))
        if device == "cpu":
            assert_array_equal(seen["view"], x if layout.startswith("HWC") else laid_out(x, layout))


@pytest.mark.gpu
@pytest.mark.driver_error
def test_aot_kernels_are_timed_and_those_that_fail_are_dropped(caplog: pytest.LogCaptureFixture) -> None:
    @trtp.register("test::add")
    def describe(x: Desc, fast: int) -> Desc:
        return x.like()

    trtp.autotune("test::add")(lambda x, outputs: [Combination("FP32", tactics=[1, 2, 3, 4, 5])])

    @trtp.aot_impl("test::add")
    def kernel(x, fast, outputs, tactic):
        name, code, launch, arguments = add_kernel(x, 7)
        launch.block_x = 2000 if tactic == 4 else launch.block_x
        delay = "" if tactic == fast else "for (auto start = clock64(); clock64() - start < 10000000;) {}"
        return name, ".version 8.0 nonsense" if tactic == 5 else code.replace("if (", delay + "if ("), launch, arguments

    for fast in (2, 3, 1, 2):
        engine = tiercel.build(network_of("add", fast=fast), device="cuda")
        assert_array_equal(engine.create_context().infer({"x": ramp(300)})["y"], ramp(300) + 7)
        assert engine.describe()["plugins"][0]["tactic"] == fast
    assert "tactic 4: the kernel" in caplog.text
    assert "tactic 5: the kernel 'add<float>' of the plugin 'test::add' does not load" in caplog.text
