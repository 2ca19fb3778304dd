"""What exporters write for SAM2, SuperPoint, LightGlue and transformers, in small."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from oracle import assert_agrees, build, is_one_segment, noise, parse

import tiercel


def kinds(engine: tiercel.Engine) -> list[str]:
    return [kernel["kind"] for kernel in engine.describe()["kernels"]]


def test_one_hot_feeds_tile(device: str) -> None:
    model = parse("""g (float[1, 1, 3] x, float[B, 2] prompts) => (float[?, ?, ?] y)
    <int64[1] axis = {1}, int64 rank = {3}, int64[1] one = {1}> {
        batch = Shape <end = 1> (prompts)
        values = Concat <axis = 0> (one, batch)
        row = OneHot(axis, rank, values)
        repeats = Squeeze(row)
        y = Tile(x, repeats)
    }""")
    engine = assert_agrees(device, model, *({"x": noise(1, 1, 3), "prompts": noise(n, 2)} for n in (1, 4)))
    assert is_one_segment(engine)
    assert engine.outputs[0].shape == (1, -1, 3)


def test_expand_through_where_on_minus_one(device: str) -> None:
    model = parse("""g (float[1, 1, 4] token, float[B, S, 4] x) => (float[?, ?, 4] y)
    <int64[2] rest = {-1, -1}, int64 minus = {-1}> {
        batch = Shape <end = 1> (x)
        wanted = Concat <axis = 0> (batch, rest)
        rank = Shape(wanted)
        ones = ConstantOfShape <value = int64[1] {1}> (rank)
        minus_ones = Mul(ones, minus)
        open = Equal(wanted, minus_ones)
        shape = Where(open, ones, wanted)
        tokens = Expand(token, shape)
        y = Concat <axis = 1> (tokens, x)
    }""")
    feeds = ({"token": noise(1, 1, 4), "x": noise(*shape, 4)} for shape in ((2, 3), (1, 0)))
    assert is_one_segment(assert_agrees(device, model, *feeds))


def test_windows_are_padded_to_a_multiple(device: str) -> None:
    model = parse("""g (float[H, 3] x) => (float[?, 4, 3] y)
    <int64[1] window = {4}, int64[1] zero = {0}, int64[3] shape = {-1, 4, 3}> {
        height = Shape <end = 1> (x)
        negated = Neg(height)
        extra = Mod(negated, window)
        pads = Concat <axis = 0> (zero, zero, extra, zero)
        padded = Pad(x, pads)
        y = Reshape(padded, shape)
    }""")
    assert is_one_segment(assert_agrees(device, model, *({"x": noise(n, 3)} for n in (1, 8, 14))))


@pytest.mark.parametrize(("factor", "vanishes"), [(1.5, True), (0.7, False)])
def test_sizes_that_pass_through_floats(device: str, factor: float, vanishes: bool) -> None:
    model = parse(
        """g (float[1, 1, H, W] x) => (float[1, 1, ?, ?] y) {
            size = Shape <start = 2> (x)
            real = Cast <to = 1> (size)
            scaled = Mul(real, factor)
            floored = Floor(scaled)
            wanted = Cast <to = 7> (floored)
            y = Resize <mode = "linear", axes = [2, 3]> (x, "", "", wanted)
        }""",
        factor=np.array(factor, np.float32),
    )
    engine = assert_agrees(device, model, {"x": noise(1, 1, 10, 7)}, {"x": noise(1, 1, 3, 20)})
    assert is_one_segment(engine) == vanishes


def test_a_static_dimension_of_a_dynamic_shape_is_a_constant(device: str) -> None:
    model = parse("""g (float[B, 5, 8] q, float[B, S, 8] k) => (float[B, 5, 8] y) <int64 last = {-1}> {
        shape = Shape(q)
        width = Gather(shape, last)
        real = Cast <to = 1> (width)
        root = Sqrt(real)
        turned = Transpose <perm = [0, 2, 1]> (k)
        products = MatMul(q, turned)
        scores = Div(products, root)
        weights = Softmax(scores)
        y = MatMul(weights, k)
    }""")
    assert_agrees(device, model, {"q": noise(2, 5, 8), "k": noise(2, 9, 8)})
    # A GPU takes attention whole only in 16 bits, to which it first converts each input.
    conversions = ["Elementwise"] * 2 if device == "cuda" else []
    assert kinds(build(model, device, precision="fp16")) == [*conversions, "Attention"]


def test_the_original_size_is_an_input(device: str) -> None:
    model = parse("""g (float[1, 2, 4, 4] masks, int32[2] size) => (float[1, 2, ?, ?] y) {
        head = Shape <end = 2> (masks)
        tail = Cast <to = 7> (size)
        sizes = Concat <axis = 0> (head, tail)
        y = Resize <mode = "linear"> (masks, "", "", sizes)
    }""")
    feeds = ({"masks": noise(1, 2, 4, 4), "size": np.array(size, np.int32)} for size in ([9, 5], [3, 17]))
    engine = assert_agrees(device, model, *feeds)
    assert not engine.describe()["compiled_at_first_use"]
    assert engine.outputs[0].shape == (1, 2, -1, -1)


def test_a_constant_if_with_a_wrong_annotation(device: str) -> None:
    model = parse("""g (float[2, 3] x) => (float[?, ?] y) <int64 two = {2}> {
        size = Size(x)
        c = Greater(size, two)
        y = If(c) <then_branch = t () => (float[?, ?] a) { a = Neg(x) },
                   else_branch = e () => (float[?, ?] b) { b = Transpose(x) }>
    }""")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [7]))
    engine = build(model, device)
    assert is_one_segment(engine)
    np.testing.assert_array_equal(engine.create_context().infer({"x": noise(2, 3)})["y"], -noise(2, 3))


@pytest.mark.parametrize("region", [np.s_[:, 1:3], np.s_[1:2, 2:], np.s_[:, ::2], np.s_[::-1, :2]], ids=str)
def test_a_write_to_a_slice(device: str, region: tuple[slice, slice]) -> None:
    tuples = np.stack(np.indices((3, 5)), -1)[region]
    rows, columns, _ = tuples.shape
    model = parse(
        f"g (float[3, 5, 2] x, float[{rows}, {columns}, 2] u) => (float[3, 5, 2] y) {{ y = ScatterND(x, at, u) }}",
        at=tuples,
    )
    assert_agrees(device, model, {"x": noise(3, 5, 2), "u": noise(rows, columns, 2, seed=1)})


def test_one_name_for_sizes_that_differ(device: str) -> None:
    model = parse("""g (float[B, 3] masks, float[B] has_mask) => (float[B, 3] y) <int64[1] one = {1}> {
        column = Unsqueeze(has_mask, one)
        y = Mul(masks, column)
    }""")
    feeds = ({"masks": noise(b, 3), "has_mask": noise(h)} for b, h in ((1, 1), (4, 1), (4, 4), (1, 2)))
    engine = assert_agrees(device, model, *feeds)
    with pytest.raises(tiercel.Error, match="cannot be broadcast"):
        engine.create_context().infer({"masks": noise(4, 3), "has_mask": noise(2)})


@pytest.mark.parametrize("shapes", [None, {"x": ((0, 3), (4, 3), (9, 3))}], ids=["open", "profile"])
def test_dividing_by_the_last_row_needs_one_compilation(
    device: str, shapes: dict[str, Any] | None, caplog: pytest.LogCaptureFixture
) -> None:
    model = parse("""g (float[N, 3] x) => (float[?, 3] y) <int64[1] last = {-1}, int64[1] end = {9223372036854775807}> {
        row = Slice(x, last, end)
        y = Div(x, row)
    }""")
    with caplog.at_level("INFO", "tiercel"):
        engine = assert_agrees(device, model, {"x": noise(5, 3)}, {"x": noise(1, 3)}, shapes=shapes)
    assert "for these inputs" not in caplog.text
    assert engine.create_context().infer({"x": noise(0, 3)})["y"].shape == (0, 3)


def test_a_long_chain_of_broadcasts_stays_simple(device: str) -> None:
    chain = "\n".join(f"t{i + 1} = Add(t{i}, {'abc'[i % 3]})" for i in range(60))
    model = parse(f"g (float[T] t0, float[A] a, float[B] b, float[C] c) => (float[?] t60) {{ {chain} }}")
    assert_agrees(device, model, {"t0": noise(1), "a": noise(4), "b": noise(1), "c": noise(4)})


def test_a_dimension_that_the_graph_fixes_is_static() -> None:
    model = parse("g (float[N, K] x) => (float[?, ?] y) { y = MatMul(x, w) }", w=noise(6, 2))
    assert build(model).inputs[0].shape == (-1, 6)


def test_position_embeddings_are_cut_to_the_length(device: str) -> None:
    model = parse(
        """g (float[B, S, 4] x) => (float[?, ?, 4] y) <int64[1] zero = {0}, int64[1] one = {1}> {
            length = Shape <start = 1, end = 2> (x)
            ids = Slice(all_ids, zero, length, one)
            positions = Gather(table, ids)
            y = Add(x, positions)
        }""",
        all_ids=np.arange(16)[None],
        table=noise(16, 4),
    )
    engine = assert_agrees(device, model, {"x": noise(2, 5, 4)}, {"x": noise(1, 16, 4)})
    with pytest.raises(tiercel.Error, match="cannot be broadcast"):
        engine.create_context().infer({"x": noise(1, 17, 4)})


def test_keypoints_are_capped_by_an_if_around_top_k(device: str) -> None:
    model = parse("""g (float[H, W] scores) => (int64[?, 2] keypoints, float[?] best)
    <float threshold = {1}, int64[1] limit = {5}> {
        strong = Greater(scores, threshold)
        columns = NonZero(strong)
        found = Transpose(columns)
        values = GatherND(scores, found)
        count = Shape(values)
        many = Greater(count, limit)
        keypoints, best = If(many) <
            then_branch = t () => (int64[?, 2] a, float[?] b) {
                b, order = TopK(values, limit)
                a = Gather(found, order)
            },
            else_branch = e () => (int64[?, 2] c, float[?] d) {
                c = Identity(found)
                d = Identity(values)
            }>
    }""")
    assert_agrees(device, model, {"scores": noise(20, 30)}, {"scores": noise(3, 4)}, {"scores": noise(5, 5) - 9})


def test_mutual_best_matches_with_no_keypoints_on_one_side(device: str) -> None:
    model = parse("""g (float[N, 4] left, float[4, M] right) => (int64[?] matches)
    <int64[1] one = {1}, int64 zero = {0}, int64 step = {1}, float threshold = {0}> {
        scores = MatMul(left, right)
        best, forth = TopK <axis = 1> (scores, one)
        unused, back = TopK <axis = 0> (scores, one)
        partner = Gather <axis = 1> (forth, zero)
        score = Gather <axis = 1> (best, zero)
        chooser = Gather(back, zero)
        returned = GatherElements(chooser, partner)
        count = Size(partner)
        own = Range(zero, count, step)
        mutual = Equal(returned, own)
        strong = Greater(score, threshold)
        kept = And(mutual, strong)
        matches = Compress(partner, kept)
    }""")
    context = assert_agrees(device, model, {"left": noise(9, 4), "right": noise(4, 7)}).create_context()
    assert context.infer({"left": noise(0, 4), "right": noise(4, 0)})["matches"].shape == (0,)
    for n, m in ((0, 5), (5, 0)):
        with pytest.raises(tiercel.Error, match=rf"of \[{n}, {m}\] has no element to choose"):
            context.infer({"left": noise(n, 4), "right": noise(4, m)})


def test_top_k_takes_k_from_the_data(device: str) -> None:
    model = parse("""g (float[6000] x) => (float[?] y, int64[?] i) <float zero = {0}, int64[1] most = {4096}> {
        positive = Greater(x, zero)
        ones = Cast <to = 7> (positive)
        count = ReduceSum(ones)
        k = Min(count, most)
        y, i = TopK(x, k)
    }""")
    assert_agrees(device, model, *({"x": noise(6000) + shift} for shift in (0, 2, -9)))


def test_reshape_to_a_shape_that_is_an_input(device: str) -> None:
    model = parse("g (float[2, 3, 4] x, int64[3] shape) => (float[?, ?, ?] y) { y = Reshape(x, shape) }")
    feeds = ({"x": noise(2, 3, 4), "shape": np.array(shape)} for shape in ([0, -1, 2], [4, 0, 2], [1, 1, -1]))
    engine = assert_agrees(device, model, *feeds)
    with pytest.raises(tiercel.Error, match="cannot be reshaped"):
        engine.create_context().infer({"x": noise(2, 3, 4), "shape": np.array([5, 5, 5])})


def test_an_input_of_unknown_rank(device: str) -> None:
    model = parse("g (float[] x) => (float[] y) { y = Transpose(x) }")
    assert_agrees(device, model, {"x": noise(2, 3)}, {"x": noise(2, 3, 4)})


def test_nodes_out_of_order_and_an_initializer_listed_as_input(device: str) -> None:
    model = parse("g (float[3] x, float[3] w) => (float[3] y) { y = Neg(t)\n t = Add(x, w) }", w=noise(3))
    engine = build(model, device)
    assert [info.name for info in engine.inputs] == ["x"]
    np.testing.assert_array_equal(engine.create_context().infer({"x": noise(3)})["y"], -2 * noise(3))


def test_external_and_sparse_weights(device: str, tmp_path: Path) -> None:
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Sum(x, dense, sparse) }", dense=noise(2, 3))
    values = onnx.numpy_helper.from_array(np.array([5, 7], np.float32), "sparse")
    indices = onnx.numpy_helper.from_array(np.array([[0, 1], [1, 2]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    got = tiercel.build(tmp_path / "m.onnx", device=device).create_context().infer({"x": -noise(2, 3)})
    np.testing.assert_array_equal(got["y"], [[0, 5, 0], [0, 0, 7]])
