"""The operators that ONNX Runtime's optimiser leaves in files."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import pytest
from oracle import Array, all_inputs, assert_agrees, build, noise, one_node, parse, run

import tiercel

MASK = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32)
LENGTHS = np.array([3, 5], np.int32)
QKV = [noise(2, 3, 8), noise(2, 5, 8), noise(2, 5, 12)]
PROJECTED = [noise(2, 5, 8), noise(8, 24) / 3, noise(24)]
CONV = [noise(1, 2, 5, 5), noise(3, 2, 3, 3), noise(3)]
REGIONS = np.array([[0.1, 0.15, 0.8, 0.9], [-0.2, 0.3, 0.7, 1.2]], np.float32)
DECODING = [*noise(3, 2, 1, 8), None, None, *noise(2, 2, 2, 6, 4)]
BUFFERED = {"num_heads": 2, "past_present_share_buffer": 1, "outputs": 3}
ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}
EMBEDDINGS = [MASK * 2, MASK, noise(3, 8), noise(7, 8), noise(2, 8), noise(8), noise(8, seed=1), MASK]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Gelu", [noise(3, 8)], {}),
        ("BiasGelu", [noise(3, 8), noise(8)], {}),
        ("FastGelu", [3 * noise(3, 8), noise(8)], {}),
        ("QuickGelu", [noise(3, 8)], {"alpha": 1.5}),
        ("FusedConv", CONV, {"activation": "Clip", "activation_params": [0.0, 2.0]}),
        ("FusedConv", [*CONV, noise(1, 3, 3, 3)], {"activation": "Relu"}),
        ("FusedGemm", [noise(3, 4), noise(4, 5), noise(5)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        ("FusedMatMul", [noise(2, 4, 3), noise(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [noise(4, 2, 3), noise(4, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("SkipLayerNormalization", [noise(2, 3, 8), noise(1, 3, 8), *noise(3, 8)], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [noise(2, 3, 8), noise(1, 3, 8), *noise(2, 8)], {"epsilon": 0.1}),
        ("EmbedLayerNormalization", EMBEDDINGS, {"outputs": 2}),
        ("SkipLayerNormalization", [noise(2, 3, 8), noise(3, 8), noise(8)], {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", [noise(2, 3, 8), noise(3, 8), noise(8)], {"outputs": 4}),
        *(
            (
                "FusedGemm",
                [noise(3, 4), noise(4, 5)],
                {"activation": name} | {f"activation_{p}": 0.7 for p in parameters},
            )
            for name, parameters in ACTIVATIONS.items()
        ),
        ("TransposeMatMul", [noise(4, 3), noise(4, 5)], {"transA": 1}),
        ("GridSample", [noise(1, 2, 4, 5), noise(1, 3, 3, 2)], {"mode": "bicubic", "padding_mode": "border"}),
        ("Inverse", [noise(2, 4, 4) + 2 * np.eye(4, dtype=np.float32)[::-1]], {}),
        ("Trilu", [noise(3, 4), np.array(1)], {"upper": 0}),
        ("Range", [np.array(2, np.int32), np.array(7, np.int32)], {}),
        ("Pad", [noise(2, 3), np.array([1, 0, 0, 2]), noise(1)], {}),
        ("GatherND", [noise(3, 4), np.array([[2, 1], [0, 3]])], {}),
        ("ExpandDims", [noise(3, 4), np.array(-1, np.int32)], {}),
        ("CDist", [noise(3, 4), noise(5, 4)], {"metric": "euclidean"}),
        ("UnfoldTensor", [noise(2, 9, 3)], {"dim": 1, "size": 3, "step": 2}),
        ("GatedAdd", [noise(3, 4), noise(3, 4, seed=1), noise(3, 1)], {}),
        ("GatedRMSNorm", [noise(2, 3, 8), noise(4), noise(2, 3, 8, seed=1)], {}),
        (
            "ConvTransposeWithDynamicPads",
            [noise(1, 2, 3, 3), noise(2, 3, 3, 3), np.array([1, 0, 1, 2])],
            {"strides": [2, 2]},
        ),
        (
            "CausalConvWithState",
            [noise(2, 3, 5), noise(3, 1, 4), noise(3), noise(2, 3, 3)],
            {"outputs": 2, "activation": "silu"},
        ),
        (
            "LinearAttention",
            list(noise(3, 1, 4, 8)),
            {"outputs": 2, "q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"},
        ),
        *(
            (
                "CropAndResize",
                [noise(2, 2, 5, 6), REGIONS, np.array([1, 0], np.int32), np.array([3, 4], np.int32)],
                {"mode": mode},
            )
            for mode in ("bilinear", "nearest")
        ),
        ("RotaryEmbedding", [noise(2, 3, 16), np.array([2]), *noise(2, 9, 4)], {}),
        ("RotaryEmbedding", [noise(2, 2, 5, 8), MASK.astype(np.int64) * 3, *noise(2, 9, 4)], {"interleaved": 1}),
        (
            "RotaryEmbedding",
            [noise(2, 3, 16), np.array([0]), *noise(2, 9, 2)],
            {"num_heads": 2, "rotary_embedding_dim": 4},
        ),
        *(
            (
                "MRotaryEmbedding",
                [noise(1, 2, 3, 16), np.arange(9).reshape(3, 1, 3), *noise(2, 9, 8)],
                {"mrope_section": [4, 2, 2], "mrope_layout": layout},
            )
            for layout in (0, 1)
        ),
        ("Attention", PROJECTED, {"num_heads": 2, "rotary_embedding_dim": 32}),
        ("MultiHeadAttention", QKV, {"num_heads": 2, "unidirectional": 1}),
        ("MultiHeadAttention", [noise(2, 1, 8), *QKV[1:]], {"num_heads": 2, "unidirectional": 1}),
        (
            "MultiHeadAttention",
            [*QKV[:2], noise(2, 5, 8, seed=1), None, None, noise(2, 1, 3, 9), *noise(2, 2, 2, 4, 4)],
            {"num_heads": 2, "unidirectional": 1, "outputs": 3},
        ),
        ("DecoderMaskedMultiHeadAttention", [*DECODING, np.array([3], np.int32)], BUFFERED),
        (
            "DecoderMaskedMultiHeadAttention",
            [
                *DECODING,
                np.array([3], np.int32),
                np.array([2], np.int32),
                np.array([[[1, 0, 1, 0, 0, 0], [0, 0, 1, 0, 0, 0]]], np.int32),
            ],
            BUFFERED,
        ),
        ("Attention", PROJECTED, {"num_heads": 2, "unidirectional": 1}),
        ("Attention", [*PROJECTED, MASK], {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12]}),
        ("Attention", [*PROJECTED, LENGTHS, None, noise(1, 2, 5, 5)], {"num_heads": 2, "scale": 0.3}),
        ("Attention", [*PROJECTED, np.array([4, 5, 1, 2], np.int32)], {"num_heads": 2}),
        ("Attention", [*PROJECTED, None, noise(2, 2, 2, 3, 4)], {"num_heads": 2, "unidirectional": 1, "outputs": 2}),
        ("MultiHeadAttention", QKV, {"num_heads": 2}),
        ("MultiHeadAttention", [*QKV, noise(28), MASK, noise(1, 2, 3, 5)], {"num_heads": 2}),
        ("MultiHeadAttention", [*QKV, None, LENGTHS], {"num_heads": 4, "scale": 0.2}),
        (
            "MultiHeadAttention",
            [*QKV[:2], noise(2, 5, 8, seed=1), None, None, None, *noise(2, 2, 2, 4, 4)],
            {"num_heads": 2, "outputs": 3},
        ),
    ],
)
def test_agrees(device: str, operator: str, inputs: list[Array | None], attributes: dict[str, Any]) -> None:
    assert_agrees(device, *one_node(f"com.microsoft.{operator}", inputs, **attributes))


def test_scaled_silu(device: str) -> None:
    """Only the newest ONNX Runtime has this operator."""
    x = noise(3, 4)
    (got,) = run(device, *one_node("com.microsoft.ScaledSiLU", [x], alpha=0.5))
    np.testing.assert_allclose(got, x / 2 / (1 + np.exp(-x / 2)), rtol=1e-5)


def test_packed_attention_is_the_same_as_separate(device: str) -> None:
    """ONNX Runtime has no CPU kernel for the packed form."""
    model = parse("""
        g (float[B, S, 2, 3, 4] qkv) => (float[] packed, float[] separate)
        <int64[3] merged = {0, 0, 8}> {
            packed = com.microsoft.MultiHeadAttention <num_heads = 2> (qkv)
            q5, k5, v5 = Split <axis = 3, num_outputs = 3> (qkv)
            q = Reshape(q5, merged)
            k = Reshape(k5, merged)
            v = Reshape(v5, merged)
            separate = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, v)
        }""")
    got = build(model, device).create_context().infer({"qkv": noise(2, 5, 2, 3, 4)})
    assert got["packed"].shape == (2, 5, 8)
    np.testing.assert_allclose(got["packed"], got["separate"], atol=1e-6)


def fused(device: str, operator: str, inputs: list[Array | None], **attributes: Any) -> list[Array]:
    return run(device, *one_node(f"com.microsoft.{operator}", inputs, **attributes))


def close(got: Array, want: Array) -> None:
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=False)
    assert got.shape == want.shape


@pytest.mark.parametrize("operator", ["Attention", "MultiHeadAttention"])
@pytest.mark.parametrize(
    "mask",
    [LENGTHS, np.array([3, 5, 0, 5, 10, 0, 5, 10], np.int32), MASK, (noise(2, 5, 5) > -0.5).astype(np.int32)],
    ids=["lengths", "with offsets", "by key", "by query and key"],
)
def test_a_mask_of_dynamic_size(device: str, operator: str, mask: Array) -> None:
    inputs = [*PROJECTED, mask] if operator == "Attention" else [*noise(3, 2, 5, 8), None, mask]
    assert_agrees(device, *all_inputs(*one_node(f"com.microsoft.{operator}", inputs, num_heads=2)))


def test_multi_head_attention_gives_its_scores(device: str) -> None:
    model, feed = one_node(
        "com.microsoft.MultiHeadAttention",
        [*noise(3, 2, 5, 8), None, None, noise(2, 1, 5, 5), *noise(2, 2, 2, 0, 4)],
        num_heads=2,
        outputs=4,
    )
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert_agrees(device, model, feed)


def test_one_engine_takes_every_vector_mask(device: str) -> None:
    model = parse(
        "g (float[B, 5, 8] x, int32[M] mask) => (float[] y)"
        " { y = com.microsoft.Attention <num_heads = 2> (x, w, b, mask) }",
        w=PROJECTED[1],
        b=PROJECTED[2],
    )
    masks = ([3, 5], [4, 5, 1, 2], [3, 5, 1, 5, 10, 0, 5, 10])
    engine = assert_agrees(device, model, *({"x": PROJECTED[0], "mask": np.array(m, np.int32)} for m in masks))
    with pytest.raises(tiercel.Error, match="a mask of 3 numbers does not suit a batch of 2"):
        engine.create_context().infer({"x": PROJECTED[0], "mask": np.ones(3, np.int32)})


def grouped(
    steps: int, past: int, ends: list[int], extra: list[Array | None], packed: bool = False
) -> list[Array | None]:
    qkv = [noise(len(ends), steps, 64), *noise(2, len(ends), steps, 32)]
    given = [np.concatenate(qkv, 2), None, None] if packed else qkv
    cache = list(noise(2, len(ends), 2, past, 16)) if past else [None, None]
    return [*given, *cache, np.array(ends, np.int32) - 1, np.array(max(ends), np.int32), *extra]


TABLES = list(noise(2, 12, 8))


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        (grouped(4, 0, [4, 4], []), {}),
        (grouped(4, 0, [4], TABLES, packed=True), {"do_rotary": 1, "rotary_interleaved": 1}),
        (grouped(1, 5, [6, 3], TABLES), {"do_rotary": 1, "scale": 0.1}),
        (grouped(1, 9, [6, 3], []), {"local_window_size": 2}),
        (grouped(3, 4, [7], [*TABLES, np.array([[5, 1, 9]])]), {"do_rotary": 1, "local_window_size": 3}),
        (grouped(3, 4, [7], [None, None, None, noise(1, 4, 3, 7)]), {"softcap": 1.5}),
        (grouped(3, 4, [7], []), {"smooth_softmax": 1}),
        (grouped(3, 4, [7], [None, None, None, None, noise(4)]), {}),
        (grouped(3, 4, [7], []), {"causal": 0}),
        (grouped(3, 4, [7], []), {"qk_output": 1, "outputs": 4}),
        (grouped(3, 4, [7], []), {"qk_output": 2, "outputs": 4}),
    ],
)
def test_group_query_attention(
    device: str, dynamic: bool, inputs: list[Array | None], attributes: dict[str, Any]
) -> None:
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | attributes
    model, feed = one_node("com.microsoft.GroupQueryAttention", inputs, **settings)
    assert_agrees(device, *(all_inputs(model, feed) if dynamic else (model, feed)))


# ONNX Runtime has no CPU kernel for the rest, so each is compared with what it replaces.

X, ROW = noise(2, 3, 8), noise(8)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "body"),
    [
        ("BiasAdd", [X, ROW, X], {}, "y = Sum(in0, in1, in2)"),
        ("BiasDropout", [X, ROW, X], {}, "y = Sum(in0, in1, in2)"),
        (
            "BiasSplitGelu",
            [X, ROW],
            {},
            "s = Add(in0, in1) a, b = Split <axis = 2, num_outputs = 2> (s) g = Gelu(b) y = Mul(a, g)",
        ),
        ("BiasSoftmax", [X, noise(2, 1, 8)], {"axis": 2, "is_inner_broadcast": 1}, "s = Add(in0, in1) y = Softmax(s)"),
        ("BiasSoftmax", [X, noise(3, 8)], {"axis": 2, "is_inner_broadcast": 0}, "s = Add(in0, in1) y = Softmax(s)"),
        ("GemmFastGelu", [X, noise(8, 8), ROW], {}, "p = MatMul(in0, in1) y = com.microsoft.FastGelu(p, in2)"),
        ("SwiGLU", [X, -X], {}, "s = Sigmoid(in0) g = Mul(in0, s) y = Mul(g, in1)"),
        ("FusedMatMulActivation", [X, noise(8, 4)], {"activation": "Softmax"}, "p = MatMul(in0, in1) y = Softmax(p)"),
        ("TorchEmbedding", [noise(4, 8), np.array([3, 0])], {}, "y = Gather(in0, in1)"),
        (
            "NhwcConv",
            [noise(1, 5, 6, 2), noise(4, 3, 3, 2), noise(4)],
            {"strides": [2, 1]},
            "x = Transpose <perm = [0, 3, 1, 2]> (in0) w = Transpose <perm = [0, 3, 1, 2]> (in1)"
            " c = Conv <strides = [2, 1]> (x, w, in2) y = Transpose <perm = [0, 2, 3, 1]> (c)",
        ),
        (
            "NhwcFusedConv",
            [noise(1, 5, 6, 2), noise(4, 2, 3, 3)],
            {"activation": "Relu"},
            "x = Transpose <perm = [0, 3, 1, 2]> (in0) c = Conv(x, in1) r = Relu(c)"
            " y = Transpose <perm = [0, 2, 3, 1]> (r)",
        ),
        (
            "GroupNorm",
            [noise(2, 8, 3, 3), ROW, -ROW],
            {"groups": 2, "activation": 0, "channels_last": 0},
            "y = GroupNormalization <num_groups = 2> (in0, in1, in2)",
        ),
        (
            "SkipGroupNorm",
            [noise(2, 3, 3, 8), ROW, -ROW, noise(2, 1, 1, 8), ROW],
            {"groups": 2, "activation": 1},
            "s = Sum(in0, in3, in4) x = Transpose <perm = [0, 3, 1, 2]> (s)"
            " n = GroupNormalization <num_groups = 2> (x, in1, in2)"
            " g = Sigmoid(n) a = Mul(n, g) y = Transpose <perm = [0, 2, 3, 1]> (a)",
        ),
    ],
)
def test_a_fusion_is_what_it_replaces(
    device: str, operator: str, inputs: list[Array], attributes: dict[str, Any], body: str
) -> None:
    constants = {f"in{i}": array for i, array in enumerate(inputs) if i > 0}
    plain = parse(f"g (float{list(inputs[0].shape)} in0) => (float[] y) {{ {body} }}", 21, **constants)
    assert_agrees(device, plain, {"in0": inputs[0]})
    close(fused(device, operator, [*inputs], **attributes)[0], run(device, plain, {"in0": inputs[0]})[0])


def test_complex_products(device: str) -> None:
    a, b = noise(2, 3, 2), noise(3, 2)
    za, zb = a.view(np.complex64), b.view(np.complex64)
    close(fused(device, "ComplexMul", [a, b])[0], (za * zb).view(np.float32))
    close(fused(device, "ComplexMulConj", [a, b])[0], (za * zb.conj()).view(np.float32))


def test_attention_with_its_own_rotation_and_a_megatron_mask(device: str) -> None:
    x, weights, bias = PROJECTED
    angles = (np.arange(5)[:, None] * 10000.0 ** (-np.arange(2) / 2)).astype(np.float32)
    q, k, v = np.split(x @ weights + bias, 3, 2)
    q, k = (fused(device, "RotaryEmbedding", [t, np.array([0]), np.cos(angles), np.sin(angles)])[0] for t in (q, k))
    want = fused(device, "MultiHeadAttention", [q, k, v], num_heads=2, unidirectional=1)[0]
    mask = np.broadcast_to(np.tri(7, dtype=np.int32), (2, 1, 7, 7))
    close(fused(device, "Attention", [*PROJECTED, mask], num_heads=2, do_rotary=1)[0], want)


@pytest.mark.parametrize("operator", ["Attention", "DecoderMaskedSelfAttention"])
def test_a_past_in_a_buffer(device: str, operator: str) -> None:
    inputs, buffer = [noise(2, 1, 8), *PROJECTED[1:], None], noise(2, 2, 2, 6, 4)
    want, present = fused(device, "Attention", [*inputs, buffer[:, :, :, :3]], num_heads=2, outputs=2)
    got = fused(device, operator, [*inputs, buffer, None, np.array([3], np.int32)], **BUFFERED | {"outputs": 2})
    close(got[0], want)
    close(got[1], np.concatenate([present, buffer[:, :, :, 4:]], 3))


@pytest.mark.parametrize(
    "attention",
    [
        "a = com.microsoft.PackedAttention <num_heads = 2> (t, w, b, offsets, ends)",
        "p = MatMul(t, w) q, k, v = Split <axis = 1, num_outputs = 3> (p)"
        " a = com.microsoft.PackedMultiHeadAttention <num_heads = 2> (q, k, v, b, offsets, ends)",
    ],
)
def test_attention_without_padding(device: str, attention: str) -> None:
    model = parse(
        f"""g (float[B, S, 8] x, int32[B] lengths) => (float[] y) {{
            t, offsets, ends, longest = com.microsoft.RemovePadding(x, lengths)
            {attention}
            y = com.microsoft.RestorePadding(a, offsets)
        }}""",
        w=PROJECTED[1],
        b=PROJECTED[2],
    )
    want = fused(device, "Attention", [*PROJECTED, MASK], num_heads=2)[0] * MASK[:, :, None]
    close(run(device, model, {"x": PROJECTED[0], "lengths": LENGTHS})[0], want)


def test_longformer_attention(device: str) -> None:
    x, weights, bias = PROJECTED
    is_global = np.array([[1, 0, 0, 0, 0], [0, 0, 0, 1, 0]], np.int32)
    near = abs(np.arange(5)[:, None] - np.arange(5)) <= 1
    local = fused(device, "Attention", [*PROJECTED, MASK[:, None] & (near | is_global[:, None])], num_heads=2)[0]
    everywhere = fused(device, "Attention", [x, -weights, -bias, MASK], num_heads=2)[0]
    inputs = [*PROJECTED, (MASK - 1).astype(np.float32) * 10000, -weights, -bias, is_global]
    want = np.where(is_global[..., None], everywhere, local) * MASK[..., None]
    close(fused(device, "LongformerAttention", inputs, num_heads=2, window=1)[0], want)


@pytest.mark.parametrize(
    ("is_bidirectional", "row"), [(1, [3, 2, 2, 2, 2, 1, 0, 5, 6]), (0, [4, 4, 4, 3, 2, 1, 0, 0, 0])]
)
def test_relative_position_bias(device: str, is_bidirectional: int, row: list[int]) -> None:
    table = np.arange(16, dtype=np.float32).reshape(8, 2)
    got = fused(
        device,
        "RelativePositionBias",
        [table, np.array(9), np.array(9)],
        max_distance=17 if is_bidirectional else 32,
        is_bidirectional=is_bidirectional,
    )[0]
    assert got[0, :, 6].tolist() == [row, [bucket + 8 for bucket in row]]


def test_gated_relative_position_bias(device: str) -> None:
    position, weight, bias, eco = noise(1, 2, 3, 3), noise(4, 6), noise(6), noise(1, 2, 1, 1)
    linear = (X + ROW).reshape(2, 3, 2, 4).transpose(0, 2, 1, 3) @ weight + bias
    u, r = np.split(1 / (1 + np.exp(-linear.reshape(2, 2, 3, 2, 3).sum(-1))), 2, -1)
    got = fused(device, "GatedRelativePositionBias", [X, ROW, position, weight, bias, eco], num_heads=2)[0]
    close(got, (u * (r * eco - 1) + 2) * position)


def test_gemma_rotary_embedding(device: str) -> None:
    q, q_turned, k, k_turned = noise(4, 2, 2, 3, 8)
    got = fused(device, "GemmaRotaryEmbedding", [X, q, q_turned, k, k_turned], outputs=2)
    close(got[1], k * np.cos(X)[:, None] + k_turned * np.sin(X)[:, None])


def test_a_model_saved_for_one_cpu_says_what_to_do() -> None:
    with pytest.raises(tiercel.Error, match="ORT_ENABLE_EXTENDED"):
        build(one_node("com.microsoft.nchwc.ReorderInput", [noise(1, 16, 2, 2)])[0])
