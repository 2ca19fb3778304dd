"""Where a count only sizes the outputs, the model is one segment, and the host reads the count when it is asked."""

from __future__ import annotations

import numpy as np
import onnx
import pytest
from oracle import Array, assert_agrees, build, is_one_segment, noise, parse

import tiercel

CONSTANTS = {
    **{name: np.array([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "five": 5, "end": 2**62}.items()},
    "columns": np.array([0, 2]),
    "level": np.float32([0.5]),
    "table": noise(12, 4),
}
FOUND = "strong = Greater(x, level)  places = NonZero(strong)  rows = Transpose(places)"
FEEDS = [{"x": noise(3, 12, 4, seed=seed) + shift} for seed, shift in enumerate(np.float32([0, -9, 9, -1.8, 0]))]


def finding(tail: str, outputs: str = "y", shape: str = "3, 12, 4") -> onnx.ModelProto:
    model = parse(f"g (float[{shape}] x) => (float y) {{ {FOUND}  {tail} }}", **CONSTANTS)
    del model.graph.output[:]
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in outputs.split())
    return model


@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ("", "places rows strong"),
        ("v = GatherND(x, rows)  y = Sigmoid(v)  n = Shape(v)", "y n"),
        ("y = Slice(rows, zero, five)  z = Slice(places, one, end, one)", "y z"),
        ("c = Gather(places, one)  y = Gather(table, c)  z = Gather <axis = 1> (x, c)", "y"),
        ("weak = Not(strong)  y = NonZero(weak)", "y rows"),
        ("f = Flatten <axis = 0> (strong)  s = Squeeze(f)  y = Compress(x, s)", "y"),
        # These would divide by zero in the padding, where the position is -1.
        ("c = Gather(places, two)  d = Add(c, one)  y = Div(c, d)", "y"),
    ],
)
def test_lists_that_are_computed_entry_by_entry(device: str, tail: str, outputs: str) -> None:
    assert is_one_segment(assert_agrees(device, finding(tail, outputs), *FEEDS))


@pytest.mark.parametrize(
    "tail",
    [
        "y = ReduceSum(rows, zero)",
        "y = Concat <axis = 0> (rows, rows)",
        "y = Flatten <axis = 0> (places)",
        "back = Neg(two)  y = Slice(rows, back, end)",
    ],
)
def test_lists_whose_length_matters(device: str, tail: str) -> None:
    assert not is_one_segment(assert_agrees(device, finding(tail), *FEEDS))


def test_the_capacity_follows_the_inputs_shape(device: str) -> None:
    model = finding("y = GatherND(x, rows)", "y places", "N, 12, 4")
    feeds = [{"x": noise(count, 12, 4)} for count in (2, 5, 1)]
    shapes = {"x": ((1, 12, 4), (2, 12, 4), (5, 12, 4))}
    assert is_one_segment(assert_agrees(device, model, *feeds, shapes=shapes))


@pytest.mark.parametrize("classes", [1, 3])
def test_a_detectors_tail(device: str, classes: int) -> None:
    model = parse(
        f"""g (float[1, 50, 4] boxes, float[1, {classes}, 50] scores) => (float[?, 4] y, float[?] z) {{
        kept = NonMaxSuppression(boxes, scores, five, level, level)
        places = Gather <axis = 1> (kept, columns)
        y = GatherND(boxes, places)
        z = GatherND(scores, kept) }}""",
        **CONSTANTS,
    )
    feeds = [{"boxes": noise(1, 50, 4), "scores": noise(1, classes, 50) + np.float32(x)} for x in (0, -9, -1.5)]
    assert is_one_segment(assert_agrees(device, model, *feeds))


def test_a_real_entry_is_still_checked(device: str) -> None:
    context = build(finding("c = Gather(places, two)  y = Div(c, c)"), device).create_context()
    assert context.infer(FEEDS[1])["y"].size == 0
    with pytest.raises(tiercel.Error, match="zero"):
        context.infer(FEEDS[2])


def places_of(feed: dict[str, Array]) -> Array:
    return np.array(np.nonzero(feed["x"] > 0.5))


@pytest.mark.parametrize("room", [None, 3 * 144, 3 * 60], ids=["unbound", "roomy", "tight"])
def test_a_queued_run_gives_the_real_shape(device: str, room: int | None) -> None:
    context = build(finding("", "places"), device).create_context()
    x = tiercel.Tensor((3, 12, 4), device=device)
    context.bind("x", x)
    if room:
        context.bind("places", bound := tiercel.Tensor((3, room // 3), dtype="int64", device=device))
    assert context.shape("places") == (3, -1)
    for feed in (FEEDS[0], FEEDS[1], FEEDS[3]):
        tiercel.copy(x, feed["x"])
        context.enqueue()
        want = places_of(feed)
        assert context.shape("places") == want.shape
        np.testing.assert_array_equal(context.output("places").numpy(), want)
        if room:
            np.testing.assert_array_equal(bound.numpy().ravel()[: want.size], want.ravel())


def test_no_padding_goes_behind_a_bare_address(device: str) -> None:
    context = build(finding("", "places"), device).create_context()
    memory = tiercel.Tensor.from_numpy(np.full(1000, 77), device)
    context.bind("x", tiercel.Tensor.from_numpy(FEEDS[0]["x"], device))
    context.bind_address("places", memory.address)
    context.enqueue().wait()
    want = places_of(FEEDS[0]).ravel()
    np.testing.assert_array_equal(memory.numpy(), np.concatenate([want, np.full(1000 - want.size, 77)]))


def test_verify_follows_the_padding(device: str) -> None:
    engine = build(finding("y = GatherND(x, rows)", "y places"), device)
    assert tiercel.verify(engine, FEEDS[0])["agrees"]


@pytest.mark.gpu
def test_a_run_can_be_captured() -> None:
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    context = build(finding("", "places"), "cuda").create_context()
    x = torch.zeros(3, 12, 4, device="cuda")
    torch.cuda.synchronize()
    context.bind("x", x)
    context.enqueue().wait()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context.enqueue(stream=torch.cuda.current_stream().cuda_stream)
    for feed in FEEDS:
        x.copy_(torch.from_numpy(feed["x"]))
        graph.replay()
        torch.cuda.synchronize()
        np.testing.assert_array_equal(context.output("places").numpy(), places_of(feed))
