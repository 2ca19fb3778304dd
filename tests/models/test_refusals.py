"""A model that cannot be run is refused, with its cause named."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import pytest
from oracle import build, noise, parse

import tiercel
from tiercel import ErrorCode


def refusal(model: onnx.ModelProto, **options: Any) -> tiercel.Error:
    with pytest.raises(tiercel.Error) as caught:
        build(model, **options)
    return caught.value


def test_all_unsupported_nodes_are_listed_at_once() -> None:
    error = refusal(
        parse("""g (float[2, 3] x, bool c) => (float[] y) {
            [first] a = local.Mystery(x)
            [second] b = Relu <sharpness = 3> (x)
            [third] d = Gelu <approximate = "cubic"> (x)
            [fourth] e = local.Mystery(a)
            y = If(c) <then_branch = t () => (float[] p) { [fifth] p = TfIdfVectorizer(e) },
                       else_branch = f () => (float[] q) { q = Add(b, d) }>
        }""")
    )
    assert error.code is ErrorCode.unsupported
    for part in ("5 nodes", "local.Mystery", "'first', 'fourth'", "'sharpness'", "'second'", "'cubic'", "'fifth'"):
        assert part in str(error)


def test_nodes_beyond_an_undecided_one_are_listed_at_build_time() -> None:
    model = parse("g (float[2] x, int64[1] axes) => (float[] y) { t = Unsqueeze(x, axes)\n y = local.Mystery(t) }")
    assert "local.Mystery" in str(refusal(model))


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ("t = Add(x, y)\n y = Neg(t)", ErrorCode.invalid_model, "cycle"),
        ("y = Add(x, ghost)", ErrorCode.invalid_model, "'ghost' is no input"),
        ("y = Neg(x)\n y = Abs(x)", ErrorCode.invalid_model, "output of two nodes"),
        ("[sum] y = Add(x, three)", ErrorCode.invalid_model, "node 'sum' (Add)"),
        ("y = Softmax <axis = 2> (x)", ErrorCode.invalid_model, "no axis 2"),
        ("y = Softmax <axis = 0.5> (x)", ErrorCode.invalid_model, "'axis' must be an integer"),
        ("y = Concat(x, x)", ErrorCode.invalid_model, "'axis' is missing"),
        ("y = Add(x)", ErrorCode.invalid_model, "input 1 is missing"),
        ("y = Gather(x, three)", ErrorCode.invalid_model, "index 3 is outside an axis of size 2"),
        ("y = Reshape(x, huge)", ErrorCode.invalid_model, "does not fit in 64 bits"),
        ("y = Split(x, three)", ErrorCode.invalid_model, "a length for each output"),
        (f"y = ReverseSequence <time_axis = {2**63 - 1}> (x, three)", ErrorCode.invalid_model, "must be 0 and 1"),
        ("y = Neg(x, x)", ErrorCode.unsupported, "input 1 ('x') is not supported"),
        ("y, z = Neg(x)", ErrorCode.unsupported, "output 1 is not supported"),
        ("y = Cast <to = 8> (x)", ErrorCode.unsupported, "element type string"),
        ("y = SequenceConstruct(x)", ErrorCode.unsupported, "output 'y' is a sequence"),
    ],
)
def test_a_bad_node(body: str, code: ErrorCode, cause: str) -> None:
    error = refusal(
        parse(f"g (float[2, 4] x) => (float[] y) {{ {body} }}", three=np.full(3, 3), huge=np.full(3, 2**40))
    )
    assert error.code is code
    assert cause in str(error)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"z": (1, 3)}, "no input 'z'; its inputs are 'x'"),
        ({"x": (1, 3, 1)}, "has the shape [N, 3] in the model"),
        ({"x": ((1, 3), (1, 3), (1, 4))}, "does not allow [1, 3] to [1, 4]"),
        ({"x": ((2, 3), (1, 3), (4, 3))}, "min <= opt <= max"),
    ],
)
def test_a_bad_profile(shapes: dict[str, Any], cause: str) -> None:
    error = refusal(parse("g (float[N, 3] x) => (float[] y) { y = Neg(x) }"), shapes=shapes)
    assert error.code is ErrorCode.invalid_argument
    assert cause in str(error)


def test_hundreds_of_run_time_lengths_need_no_size_each() -> None:
    model = parse("""g (float[N] x, int64[500] lengths) => (float[] y) <int64 last = {-1}> {
        pieces = SplitToSequence(x, lengths)
        y = SequenceAt(pieces, last)
    }""")
    engine = build(model)
    assert engine.describe()["segments"] < 5
    got = engine.create_context().infer({"x": noise(1000), "lengths": np.full(500, 2)})["y"]
    np.testing.assert_array_equal(got, noise(1000)[-2:])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "h = MaxPool <kernel_shape = [2], strides = [2]> (x)\n y = Concat <axis = 1> (h, x)",
            "[1, 2, 7] and [1, 2, 3]",
        ),
        ("h = Concat <axis = 2> (x, x)\n y = Add(h, x)", "[1, 2, 7] cannot be broadcast to [1, 2, 14]"),
        (
            "h = Concat <axis = 2> (x, x)\n t = Transpose <perm = [0, 2, 1]> (h)\n y = MatMul(x, t)",
            "[1, 2, 7] and [1, 14, 2]",
        ),
        ("y = Reshape(x, fours)", "[1, 2, 7] cannot be reshaped to [3, 4]"),
        ("y = MaxPool <kernel_shape = [8], strides = [8]> (x)", "[7] leave no room for a window of 8"),
        ("y = Gather <axis = 2> (x, nine)", "the index 9 is outside an axis of size 7"),
    ],
)
def test_a_failed_run_gives_sizes(body: str, cause: str) -> None:
    model = parse(f"g (float[1, 2, W] x) => (float[] y) {{ {body} }}", fours=np.array([-1, 4]), nine=np.array(9))
    engine = tiercel.load(build(model).serialize(), device="cpu")
    with pytest.raises(tiercel.Error) as caught:
        engine.create_context().infer({"x": noise(1, 2, 7)})
    assert caught.value.code is ErrorCode.invalid_argument
    assert cause in str(caught.value)


def test_a_failed_build_shows_no_expressions() -> None:
    model = parse("g (float[N, 3] x) => (float[] y) { h = Concat <axis = 0> (x, x)\n y = Add(h, w) }", w=noise(4))
    assert "[?, 3] and [4]" in str(refusal(model))


def test_a_pool_may_not_make_an_input_empty() -> None:
    model = parse(
        "g (float[1, 1, 6, 6] x) => (float[] y) { y = AveragePool <kernel_shape = [7, 7], strides = [7, 7]> (x) }"
    )
    assert "smaller than the kernel" in str(refusal(model))


def test_a_newer_opset() -> None:
    assert "opset 99 is newer" in str(refusal(parse("g (float[2] x) => (float[] y) { y = Neg(x) }", opset=99)))


def test_a_weight_of_the_wrong_length() -> None:
    model = parse("g (float[2] x) => (float[] y) { y = Add(x, w) }", w=noise(2))
    model.graph.initializer[0].dims[0] = 2**40
    assert "tensor 'w' holds 8 bytes" in str(refusal(model))


def test_external_data_needs_a_path() -> None:
    model = parse("g (float[2] x) => (float[] y) { y = Add(x, w) }", w=noise(2))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    assert "give the model's path" in str(refusal(model))


def test_a_function_that_calls_itself() -> None:
    model = parse("""g (float[2] x) => (float[] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }""")
    message = str(refusal(model))
    assert "nested more than 64 deep" in message
    assert len(message) < 500


def test_functions_that_double_at_every_level() -> None:
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    levels = "\n".join(f"{header} F{i} (a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}" for i in range(40))
    last = f"{header} F40 (a) => (b) {{ b = Identity(a) }}"
    model = parse(f"g (float[2] x) => (float[] y) {{ y = local.F0(x) }}\n{levels}\n{last}")
    assert "expands to more than" in str(refusal(model))
