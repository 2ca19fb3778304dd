"""Hostile models, indices and accidents: each is refused or contained, and the process goes on."""

from __future__ import annotations

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from samples import dense, fails, model, parse, run_script

import tiercel

PROGRAM = Path(tiercel.__file__).parent / "bin" / "tiercel"
X = "(float[2] x) => (float[] y)"


def generated(count: int, size: int) -> bytes:
    """Small in the file, but each of its constants would have `size` different elements."""
    nodes = [f"r{i} = Range(zero, end{i}, one)  s{i} = Sin(r{i})  m{i} = ReduceSum(s{i})" for i in range(count)]
    ends = {f"end{i}": np.float32(size + 1024 * i) for i in range(count)}
    total = ", ".join(f"m{i}" for i in range(count))
    return model(f"{X} {{ {' '.join(nodes)}  y = Sum(x, {total}) }}", zero=np.float32(0), one=np.float32(1), **ends)


def sparse(count: int) -> bytes:
    proto = parse(f"{X} {{ y = Neg(x) }}")
    for i in range(count):
        values, indices = (
            onnx.numpy_helper.from_array(np.ones(1, np.float32), f"s{i}"),
            onnx.numpy_helper.from_array(np.zeros(1, np.int64)),
        )
        proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2**26]))
    return proto.SerializeToString()


def nested(depth: int) -> bytes:
    def field(number: int, data: bytes) -> bytes:
        return bytes([number << 3 | 2, len(data) & 127 | 128, len(data) >> 7 & 127 | 128, len(data) >> 14]) + data

    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return b"\x08\x08" + field(7, graph)


HOSTILE = {
    "cycle": (model(f"{X} {{ a = Add(x, y)  y = Neg(a) }}"), "has a cycle"),
    "truncated": (dense()[:-20], "truncated"),
    "corrupt": (dense()[:4] + b"\xff" * 40, "corrupt"),
    "nested": (nested(5000), "nested more than 64 deep"),
    "input": (model(f"(float[{2**40}, {2**40}] x) => (float[] y) {{ y = Neg(x) }}"), "too large"),
    "overflow": (model(f"{X} {{ y = Tile(x, n) }}", n=np.array([2**62])), "does not fit in 64 bits"),
    "taps": (model(f"(float[1, 1, 3] x, float[1, 1, {2**31}] w) => (float[] y) {{ y = ConvTranspose(x, w) }}"), "taps"),
    "filled": (model(f"{X} {{ c = ConstantOfShape(n)  y = Add(x, c) }}", n=np.array([2**31, 2])), "constants"),
    "folded": (generated(1, 2**30), "constants"),
    "many folded": (generated(50, 2**25), "constants"),
    "sparse": (sparse(100), "unpack"),
}


def test_hostile_models_are_refused_in_little_memory_and_time(tmp_path: Path) -> None:
    for name, (source, _) in HOSTILE.items():
        (tmp_path / name).write_bytes(source)
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for path in sys.argv[1:]:
            try:
                tiercel.build(path, device="cpu", threads=1)
                print("built")
            except tiercel.Error as error:
                print(str(error).removeprefix(path))
    """
    result = run_script(script, *(tmp_path / name for name in HOSTILE))
    assert result.returncode == 0, result.stderr
    for (name, (_, cause)), message in zip(HOSTILE.items(), result.stdout.splitlines(), strict=True):
        assert cause in message, name


def test_a_product_too_slow_to_fold_is_left_for_the_run() -> None:
    graph = (
        f"{X} {{ c = ConstantOfShape<value = float[1] {{1}}>(n)  p = MatMul(c, c)  s = ReduceMax(p)  y = Add(x, s) }}"
    )
    engine = tiercel.build(model(graph, n=np.array([4096, 4096])), device="cpu")
    assert "MatMul" in [kernel["kind"] for kernel in engine.describe()["kernels"]]


@pytest.mark.parametrize("index", [4, -5, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)])
def test_indices_cannot_reach_outside_a_tensor(device: str, index: int) -> None:
    source = model("""(float[4] x, int64[1] i, float[1] u) => (float[] a, float[] b, float[] c, float[4] d, float[4] e)
        <int64[2] square = {1, 1}> { j = Reshape(i, square)  a = Gather(x, i)  b = GatherElements(x, i)
        c = GatherND(x, j)  d = ScatterElements(x, i, u)  e = ScatterND<reduction = "add">(x, j, u) }""")
    context = tiercel.build(source, device=device).create_context()
    with fails("invalid_argument", "outside its axis"):
        context.infer({"x": [1, 2, 3, 4], "i": [index], "u": [10]})
    assert_array_equal(context.infer({"x": [1, 2, 3, 4], "i": [-1], "u": [10]})["e"], [1, 2, 3, 14])


@pytest.mark.parametrize("body", ["y = Expand(x, n)", "e = Expand(x, n)  c = CumSum(e, zero)  y = ReduceMax(c)"])
@pytest.mark.driver_error
def test_running_out_of_memory_is_an_error_and_the_context_goes_on(device: str, body: str) -> None:
    source = model(f"(float[1] x, int64[1] n) => (float[] y) {{ {body} }}", zero=np.int64(0))
    context = tiercel.build(source, device=device).create_context()
    with fails("out_of_memory", "room|memory"):
        context.infer({"x": [2.0], "n": [2**46]})
    assert context.infer({"x": [2.0], "n": [1]})["y"].tolist() == [2]


def test_a_killed_build_leaves_the_old_engine(tmp_path: Path) -> None:
    (tmp_path / "m.engine").write_bytes(b"the old engine")
    script = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        engine = tiercel.build(samples.dense(), device="cpu")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        engine.save(sys.argv[1])
    """
    assert run_script(script, tmp_path / "m.engine").returncode < 0
    assert (tmp_path / "m.engine").read_bytes() == b"the old engine"


@pytest.mark.nvrtc
def test_builds_share_a_cache_that_is_full_or_damaged(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    proto = parse(f"{X} {{ y = Neg(x) }}")
    proto.graph.node[0].name = "*/\n#error a name in the source\n"
    onnx.save(proto, tmp_path / "m.onnx")

    def build_twice() -> dict[Path, bytes]:
        line = [PROGRAM, "build", "m.onnx", "--arch=sm_90", "--cache-dir=cache", "-o", "m.engine"]
        builds = [subprocess.Popen(line, stdout=subprocess.DEVNULL) for _ in range(2)]
        assert [build.wait(300) for build in builds] == [0, 0]
        return {path: path.read_bytes() for path in [Path("m.engine"), *Path("cache").rglob("*")] if path.is_file()}

    script = """
        import logging, resource
        logging.basicConfig()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        tiercel.build(sys.argv[1], architecture="sm_90", cache_directory=sys.argv[2])
    """
    assert "the cache is not being kept" in run_script(script, tmp_path / "m.onnx", tmp_path / "cache").stderr
    monkeypatch.chdir(tmp_path)
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]
    whole = build_twice()
    assert len(whole) > 1
    for path, contents in whole.items():
        path.write_bytes(contents[:-10])
    assert build_twice() == whole
