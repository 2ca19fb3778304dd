"""If, Loop, Scan, sequences and functions."""

from __future__ import annotations

import numpy as np
import pytest
from oracle import assert_agrees, build, is_one_segment, noise, parse

import tiercel

YES, NO = np.array(True), np.array(False)


def test_branches_differ_in_shape(device: str) -> None:
    model = parse(
        """g (bool c, float[N, 4] x) => (float[?, ?] y) {
            shifted = Neg(x)
            picked = If(c) <
                then_branch = t () => (float[?, ?] a) { a = MatMul(shifted, w) },
                else_branch = e () => (float[?, ?] b) { b = Concat <axis = 0> (x, shifted) }>
            y = Relu(picked)
        }""",
        w=noise(4, 7),
    )
    engine = assert_agrees(device, model, *({"c": c, "x": noise(n, 4)} for n in (3, 0, 9) for c in (YES, NO)))
    assert not engine.describe()["compiled_at_first_use"]


def test_branches_differ_in_rank(device: str) -> None:
    model = parse("""g (float[N, C] x) => (float[] y) <int64[1] one = {1}> {
        channels = Shape <start = 1> (x)
        c = Equal(channels, one)
        y = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, one) },
                   else_branch = e () => (float[] b) { b = Identity(x) }>
    }""")
    assert_agrees(device, model, {"x": noise(3, 1)}, {"x": noise(3, 2)}, {"x": noise(3, 1)})
    assert is_one_segment(build(model, device, shapes={"x": ((1, 2), (4, 4), (8, 8))}))


def test_a_branch_that_cannot_run_fails_only_when_taken(device: str) -> None:
    model = parse("""g (bool c, float[6] x) => (float[] y) <int64[2] fits = {2, 3}, int64[2] wrong = {2, 4}> {
        y = If(c) <then_branch = t () => (float[] a) { a = Reshape(x, fits) },
                   else_branch = e () => (float[] b) { b = Reshape(x, wrong) }>
    }""")
    context = build(model, device).create_context()
    assert context.infer({"c": YES, "x": noise(6)})["y"].shape == (2, 3)
    with pytest.raises(tiercel.Error, match=r"\[6\] cannot be reshaped to \[2, 4\]"):
        context.infer({"c": NO, "x": noise(6)})


def test_a_branch_keeps_its_requirements_to_itself(device: str) -> None:
    model = parse("""g (bool c, float[N] x) => (float[?] y) <int64[1] k = {4}> {
        y = If(c) <then_branch = t () => (float[?] a) { a, i = TopK(x, k) },
                   else_branch = e () => (float[?] b) { b = Identity(x) }>
    }""")
    engine = assert_agrees(device, model, {"c": NO, "x": noise(2)}, {"c": YES, "x": noise(9)})
    with pytest.raises(tiercel.Error, match="K must lie between"):
        engine.create_context().infer({"c": YES, "x": noise(2)})


def test_a_loop_ends_on_its_count_or_its_condition(device: str) -> None:
    model = parse("""g (int64 n, bool c, float[3] x) => (float[3] last, float[?, 3] rows) <float limit = {50}> {
        last, rows = Loop(n, c, x) <body = b (int64 i, bool going, float[3] s) => (bool on, float[3] t, float[3] r) {
            step = Cast <to = 1> (i)
            t = Sum(s, step, x)
            most = ReduceMax <keepdims = 0> (t)
            on = Less(most, limit)
            r = Neg(s)
        }>
    }""")
    runs = [(3, YES), (1000, YES), (0, YES), (5, NO), (1, YES)]
    assert_agrees(device, model, *({"n": np.array(n), "c": c, "x": noise(3)} for n, c in runs))


def test_states_grow_and_swap(device: str) -> None:
    model = parse("""g (int64 n, float[1, 2] x, float[2, 2] y) => (float[?, 2] p, float[?, 2] q) {
        p, q = Loop(n, "", x, y) <body = b (int64 i, bool c, float[?, 2] u, float[?, 2] v)
                                      => (bool on, float[?, 2] u2, float[?, 2] v2) {
            on = Identity(c)
            u2 = Identity(v)
            v2 = Concat <axis = 0> (u, v)
        }>
    }""")
    assert_agrees(device, model, *({"n": np.array(n), "x": noise(1, 2), "y": noise(2, 2)} for n in (4, 0, 7, 1)))


def test_control_flow_nests_around_data_dependent_sizes(device: str) -> None:
    model = parse("""g (int64 n, float[N] x) => (float total, int64[?] counts) <float zero = {0}, int64 two = {2}> {
        total, counts = Loop(n, "", zero) <body = outer (int64 i, bool c, float sum) => (bool on, float s, int64 m) {
            on = Identity(c)
            level = Cast <to = 1> (i)
            above = Greater(x, level)
            kept = Compress(x, above)
            m = Size(kept)
            few = Less(m, two)
            s = If(few) <
                then_branch = t () => (float a) { a = Neg(sum) },
                else_branch = e () => (float b) {
                    b = Loop(m, "", sum) <body = inner (int64 j, bool d, float u) => (bool more, float v) {
                        more = Identity(d)
                        item = Gather(kept, j)
                        v = Add(u, item)
                    }>
                }>
        }>
    }""")
    assert_agrees(device, model, *({"n": np.array(5), "x": 2 * noise(n)} for n in (20, 1, 50)))


def test_a_short_loop_that_builds_a_sequence_is_unrolled(device: str) -> None:
    model = parse("""g (float[3, N] x) => (float[?, ?] y) <int64 n = {3}, int64 second = {1}> {
        empty = SequenceEmpty()
        pieces = SplitToSequence <keepdims = 0> (x)
        all = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float[?]) s) => (bool on, seq(float[?]) t) {
            on = Identity(c)
            piece = SequenceAt(pieces, i)
            t = SequenceInsert(s, piece)
        }>
        some = SequenceErase(all, second)
        mapped = SequenceMap(some) <body = m (float[?] item) => (float[?] doubled) { doubled = Add(item, item) }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (mapped)
    }""")
    assert is_one_segment(assert_agrees(device, model, {"x": noise(3, 5)}, {"x": noise(3, 2)}))


def test_a_loop_with_a_count_still_obeys_its_body(device: str) -> None:
    model = parse("""g (float x) => (float y) <int64 n = {10}, float limit = {20}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float s) => (bool on, float t) {
            t = Add(s, s)
            on = Less(t, limit)
        }>
    }""")
    assert_agrees(device, model, *({"x": np.array(x, np.float32)} for x in (1, 0.001)))


@pytest.mark.parametrize(("start", "body"), [('""', "Less(s, x)"), ("yes", "Identity(c)")])
def test_an_endless_loop_is_refused(start: str, body: str) -> None:
    model = parse(f"""g (float x) => (float y) <bool yes = {{1}}> {{
        y = Loop("", {start}, x) <body = b (int64 i, bool c, float s) => (bool on, float t) {{
            t = Neg(s)
            on = {body}
        }}>
    }}""")
    with pytest.raises(tiercel.Error, match="would never end"):
        build(model)


def test_subgraphs_list_their_initializers_as_inputs(device: str) -> None:
    model = parse(
        """g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t (float[2] u) => (float[2] a) <float[2] u = {1, 2}> { a = Add(x, u) },
                   else_branch = e (float[2] v) => (float[2] b) <float[2] v = {3, 4}> { b = Mul(x, v) }>
    }""",
        opset=8,
    )
    model.ir_version = 3
    assert_agrees(device, model, {"c": YES, "x": noise(2)}, {"c": NO, "x": noise(2)})


@pytest.mark.parametrize("direction", [0, 1])
def test_the_first_scan_takes_lengths(device: str, direction: int) -> None:
    model = parse(
        f"""g (int64[2] lengths, float[2, 3] first, float[2, 4, 3] x) => (float[2, 3] last, float[2, 4, 3] y) {{
        last, y = Scan(lengths, first, x) <num_scan_inputs = 1, directions = [{direction}],
            body = b (float[3] s, float[3] item) => (float[3] t, float[3] row) {{
                t = Sub(item, s)
                row = Mul(t, item)
            }}>
    }}""",
        opset=8,
    )
    assert_agrees(device, model, {"lengths": np.array([2, 4]), "first": noise(2, 3), "x": noise(2, 4, 3)})


@pytest.mark.parametrize("length", ["4", "T"])
def test_scan_along_other_axes_and_backwards(device: str, length: str) -> None:
    model = parse(f"""g (float[3] first, float[3, {length}] x) => (float[3] last, float[3, ?] y) {{
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                  scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[3] s, float[3] item) => (float[3] t, float[3] row) {{
                t = Sub(item, s)
                row = Mul(t, item)
            }}>
    }}""")
    assert_agrees(device, model, {"first": noise(3), "x": noise(3, 4)})


def test_functions_pass_attributes_on_and_have_defaults(device: str) -> None:
    model = parse("""g (float[5] x) => (float[5] y, float[5] z) {
        y = local.Twice <slope = 0.5> (x)
        z = local.Leaky(x)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Twice <slope> (a) => (c) {
        b = local.Leaky <leak: float = @slope> (a)
        c = local.Leaky <leak: float = @slope> (b)
    }
    <domain: "local", opset_import: ["": 18]>
    Leaky <leak: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @leak> (a) }""")
    got = build(model, device).create_context().infer({"x": -np.ones(5, np.float32) * 8})
    assert (got["y"].tolist(), got["z"].tolist()) == ([-2] * 5, [-2] * 5)
