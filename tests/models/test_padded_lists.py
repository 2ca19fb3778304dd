"""With its lists at their capacity a model is one segment, and the host reads a count when it is asked."""

from __future__ import annotations

import numpy as np
import onnx
import pytest
from capture import captured
from oracle import Array, assert_agrees, build, is_one_segment, noise, parse

import tiercel

CONSTANTS = {
    **{name: np.array([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "five": 5, "end": 2**62}.items()},
    "columns": np.array([0, 2]),
    "level": np.float32([0.5]),
    "peak": np.float32([1.2]),
    "origin": np.array(0),
    "unit": np.array(1),
    "nothing": np.zeros(0, np.int64),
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


VALUES = "v = GatherND(x, rows)  c = Gather(places, two)  d = Squeeze(c, zero)  e = Gather(table, d)"


@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ("y = ReduceSum(rows, zero)  f = Neg(v)  g = Exp(v)  z = ReduceMax(f)  w = ReduceMin(g)", "y z w"),
        ("y = Concat <axis = 0> (e, table, e)  z = Concat <axis = 0> (table, e)", "y z"),
        ("y = Flatten <axis = 0> (places)  back = Neg(two)  z = Slice(rows, back, end)", "y z"),
        ("back = Neg(one)  low = Neg(end)  y = Slice(v, back, low, zero, back)  z = CumSum(y, origin)", "y z"),
        ("n = Shape(v)  k = Min(n, five)  y, z = TopK(v, k)  w, u = TopK <largest = 0> (v, n)", "y z w u"),
        ("high = Greater(v, peak)  again = NonZero(high)  y = Gather(e, again)", "y again"),
        ("t = Transpose(e)  y = MatMul(t, e)  z = LogSoftmax <axis = 0> (e)", "y z"),
        ("t = Transpose(e)  s = MatMul(table, t)  p = Softmax(s)  y = MatMul(p, e)", "y"),
        ('zeros = Sub(x, x)  y = ScatterND(zeros, rows, v)  z = ScatterND <reduction = "add"> (x, rows, v)', "y z"),
        ("n = Size(v)  r = Range(origin, n, unit)  y = Mul(r, n)", "y"),
    ],
)
def test_lists_whose_length_matters(device: str, tail: str, outputs: str) -> None:
    model = finding(f"{VALUES}  {tail}", outputs)
    assert is_one_segment(assert_agrees(device, model, *FEEDS, caps={"places": 16}))


def test_the_best_of_a_list_that_may_be_empty(device: str) -> None:
    model = finding(f"{VALUES}  y = ArgMax <select_last_index = 1> (e)  f = Neg(v)  z = ArgMax(f)", "y z")
    engine = assert_agrees(device, model, FEEDS[0], FEEDS[2], caps={"places": 144})
    assert is_one_segment(engine)
    with pytest.raises(tiercel.Error, match="do not suit the model") as caught:
        engine.create_context().infer(FEEDS[1])
    assert caught.value.code == tiercel.ErrorCode.invalid_argument


def test_a_count_from_a_sum(device: str) -> None:
    model = finding(
        """flags = Cast <to = 7> (strong)  total = ReduceSum <keepdims = 0> (flags)  n = Unsqueeze(total, zero)
        y = Slice(table, zero, n)  z = ReduceSum(y, zero)""",
        "y z",
    )
    assert is_one_segment(assert_agrees(device, model, *FEEDS, caps={"places": 144}))


def test_attention_over_a_list_is_one_kernel(device: str) -> None:
    model = finding(f"{VALUES}  t = Transpose(e)  s = MatMul(e, t)  p = Softmax(s)  y = MatMul(p, e)")
    kernels = assert_agrees(device, model, *FEEDS, caps={"places": 144}).describe()["kernels"]
    assert device != "cpu" or [kernel["kind"] for kernel in kernels].count("Attention") == 1


def test_a_guard_against_no_boxes_needs_no_branch(device: str) -> None:
    model = finding(
        f"""{VALUES}  n = Size(e)  none = Equal(n, origin)
        kept = If(none) <then_branch = t () => (int64[0] u) {{ u = Identity(nothing) }},
            else_branch = f () => (int64[?] w) {{
                top = ReduceMax(e)  moved = Add(e, top)  boxes = Unsqueeze(moved, zero)
                row = Unsqueeze(v, zero)  scores = Unsqueeze(row, zero)
                found = NonMaxSuppression(boxes, scores, end, level)
                column = Gather <axis = 1> (found, two)  w = Squeeze(column, one) }}>
        y = Slice(kept, zero, five)"""
    )
    assert is_one_segment(assert_agrees(device, model, *FEEDS))


def test_a_window_along_a_list_waits(device: str) -> None:
    tail = "r = Unsqueeze(v, zero)  s = Unsqueeze(r, zero)  y = MaxPool <kernel_shape = [2]> (s)"
    model = finding(f"{VALUES}  {tail}")
    assert not is_one_segment(assert_agrees(device, model, FEEDS[0], FEEDS[2], caps={"places": 16}))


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
@pytest.mark.parametrize("options", [{}, {"caps": {"places": 100}}], ids=["at its bound", "with a cap"])
def test_a_queued_run_gives_the_real_shape(device: str, room: int | None, options: dict[str, object]) -> None:
    context = build(finding("", "places"), device, **options).create_context()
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


@pytest.mark.parametrize("options", [{}, {"caps": {"places": 100}}], ids=["at its bound", "with a cap"])
def test_no_padding_goes_behind_a_bare_address(device: str, options: dict[str, object]) -> None:
    context = build(finding("", "places"), device, **options).create_context()
    memory = tiercel.Tensor.from_numpy(np.full(1000, 77), device)
    context.bind("x", tiercel.Tensor.from_numpy(FEEDS[0]["x"], device))
    context.bind_address("places", memory.address)
    context.enqueue().wait()
    want = places_of(FEEDS[0]).ravel()
    np.testing.assert_array_equal(memory.numpy(), np.concatenate([want, np.full(1000 - want.size, 77)]))


def test_verify_follows_the_padding(device: str) -> None:
    engine = build(finding("y = GatherND(x, rows)", "y places"), device)
    assert tiercel.verify(engine, FEEDS[0])["agrees"]


@pytest.mark.parametrize("name", ["places", "rows"])
def test_a_queued_run_reports_too_little_room(device: str, name: str) -> None:
    context = build(finding("", "rows"), device, caps={name: 4}).create_context()
    context.bind("x", tiercel.Tensor.from_numpy(FEEDS[0]["x"], device))
    with pytest.raises(tiercel.Error, match="more results than it has room for") as caught:
        context.enqueue().wait()
    assert caught.value.code == tiercel.ErrorCode.overflow
    for _ in range(2):
        context.enqueue().wait()
        np.testing.assert_array_equal(context.output("rows").numpy(), places_of(FEEDS[0]).T)


@pytest.mark.parametrize(
    ("caps", "message"),
    [
        ({"strong": 4}, "caps names 'strong', which is no node or output with a size that depends on data"),
        ({"places": 0}, "must lie between 1 and"),
        ({"places": 2.5}, "takes a number of results"),
    ],
)
def test_bad_caps(caps: dict[str, int], message: str) -> None:
    with pytest.raises(tiercel.Error, match=message):
        build(finding("", "places"), caps=caps)


def test_memory_follows_the_count_and_not_its_bound(device: str) -> None:
    model = parse(
        """g (float[50000] x) => (float[?] y) {
        strong = Greater(x, level)  places = NonZero(strong)  d = Squeeze(places, zero)
        e = Gather(wide, d)  spread = Mul(e, ramp)  p = Softmax(spread)  y = ReduceMax <keepdims = 0> (p, one) }""",
        wide=noise(50000, 1),
        ramp=noise(512),
        **CONSTANTS,
    )
    feeds = [{"x": noise(50000) - np.float32(shift)} for shift in (3, 0.8, 9)]
    engine = assert_agrees(device, model, *feeds)
    assert engine.describe()["context_bytes"] < 50000 * 512 * 4 / 5
    # The first queued run tries the capacity that was guessed.
    context = engine.create_context()
    context.bind("x", tiercel.Tensor.from_numpy(feeds[1]["x"], device))
    context.enqueue().wait()
    assert context.shape("y") == (np.count_nonzero(feeds[1]["x"] > 0.5),)


@pytest.mark.gpu
def test_a_run_can_be_captured() -> None:
    context = build(finding("", "places"), "cuda", caps={"places": 100}).create_context()
    x = tiercel.Tensor.from_numpy(FEEDS[0]["x"], "cuda")
    context.bind("x", x)
    context.enqueue().wait()
    with captured(context) as replay:
        for feed in (FEEDS[1], FEEDS[0], FEEDS[3]):
            tiercel.copy(x, feed["x"])
            replay()
            np.testing.assert_array_equal(context.output("places").numpy(), places_of(feed))
        tiercel.copy(x, FEEDS[2]["x"])
        replay()
        with pytest.raises(tiercel.Error, match="more results than it has room for"):
            context.output("places")
