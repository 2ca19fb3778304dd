"""Small models that differ in kind, each spelt as an exporter spells it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tiercel import Network, NetworkTensor


class Layers(Network):
    """A network with seeded weights, since zeros and ones would be folded away."""

    def __init__(self) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)

    def image(self, *shape: int) -> NetworkTensor:
        return self.add_input("x", np.float32, shape)

    def weights(self, *shape: int) -> np.ndarray:
        return self.random.uniform(0.01, 0.1, shape).astype(np.float32)

    def reshape(self, x: NetworkTensor, *shape: int) -> NetworkTensor:
        return self.add("Reshape", x, np.int64(shape))

    def linear(self, x: NetworkTensor, inputs: int, outputs: int) -> NetworkTensor:
        return self.add("Add", self.add("MatMul", x, self.weights(inputs, outputs)), self.weights(outputs))

    def conv(self, x: NetworkTensor, inputs: int, outputs: int, size: int, stride: int = 1, **options: int) -> Any:
        axes, group = options.get("axes", 2), options.get("group", 1)
        operands = x, self.weights(outputs, inputs // group, *[size] * axes), self.weights(outputs)
        return self.add("Conv", *operands, strides=[stride] * axes, pads=[size // 2] * 2 * axes, group=group)

    def relu(self, x: NetworkTensor) -> NetworkTensor:
        return self.add("Relu", x)

    def silu(self, x: NetworkTensor) -> NetworkTensor:
        return self.add("Mul", x, self.add("Sigmoid", x))

    def norm(self, x: NetworkTensor, width: int) -> NetworkTensor:
        return self.add("LayerNormalization", x, self.weights(width), self.weights(width))

    def mlp(self, x: NetworkTensor, width: int) -> NetworkTensor:
        return self.linear(self.add("Gelu", self.linear(x, width, 4 * width)), 4 * width, width)

    def heads(self, x: NetworkTensor, width: int, size: int) -> NetworkTensor:
        split = self.reshape(self.linear(x, width, width), 0, 0, width // size, size)
        return self.add("Transpose", split, perm=[0, 2, 1, 3])

    def attend(self, q: Any, k: Any, v: Any, width: int, mask: Callable[[Any], Any] = lambda x: x) -> NetworkTensor:
        scores = self.add("Mul", self.add("MatMul", q, self.add("Transpose", k, perm=[0, 1, 3, 2])), np.float32(0.125))
        mixed = self.add("MatMul", self.add("Softmax", mask(scores)), v)
        return self.linear(self.reshape(self.add("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, width), width, width)


@dataclasses.dataclass
class Case:
    write: Callable[[Layers], NetworkTensor]
    options: dict[str, Any]

    def network(self) -> Network:
        layers = Layers()
        layers.mark_output(self.write(layers), "y")
        return layers


CASES: dict[str, Case] = {}


def case(precision: str = "fp16", **options: Any) -> Callable[[Callable[[Layers], NetworkTensor]], None]:
    return lambda write: CASES.update({write.__name__: Case(write, {"precision": precision, **options})})


@case()
def residual_network(g: Layers) -> NetworkTensor:
    x = g.relu(g.conv(g.image(8, 3, 224, 224), 3, 64, 7, 2))
    x = g.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = g.conv(g.relu(g.conv(g.relu(g.conv(x, 64, 128, 1)), 128, 128, 3, 2)), 128, 256, 1)
    x = g.relu(g.add("Add", y, g.conv(x, 64, 256, 1, 2)))
    return g.linear(g.add("Flatten", g.add("GlobalAveragePool", x)), 256, 1000)


@case()
def mobile_block_with_odd_channels(g: Layers) -> NetworkTensor:
    x = g.add("HardSwish", g.conv(g.conv(g.image(4, 24, 56, 56), 24, 58, 1), 58, 120, 1))
    x = g.add("HardSwish", g.conv(x, 120, 120, 5, group=120))
    gate = g.add("HardSigmoid", g.conv(g.relu(g.conv(g.add("GlobalAveragePool", x), 120, 32, 1)), 32, 120, 1))
    return g.conv(g.relu(g.conv(g.add("Mul", x, gate), 120, 58, 1)), 58, 64, 3)


@case()
def convolutions_and_a_pool(g: Layers) -> NetworkTensor:
    x = g.relu(g.conv(g.relu(g.conv(g.image(1, 1, 480, 640), 1, 64, 3)), 64, 64, 3))
    return g.conv(g.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 64, 128, 3)


@case()
def large_depthwise_and_grouped(g: Layers) -> NetworkTensor:
    x = g.relu(g.conv(g.relu(g.conv(g.image(8, 96, 56, 56), 96, 256, 1)), 256, 256, 3, group=4))
    x = g.add("Transpose", g.conv(x, 256, 256, 7, group=256), perm=[0, 2, 3, 1])
    return g.mlp(g.norm(x, 256), 256)


@case()
def vision_transformer(g: Layers) -> NetworkTensor:
    x = g.linear(g.image(4, 197, 768), 768, 192)
    y = g.norm(x, 192)
    x = g.add("Add", x, g.attend(*(g.heads(y, 192, 64) for _ in "qkv"), 192))
    return g.add("Add", x, g.mlp(g.norm(x, 192), 192))


@case("tf32", shapes=dict.fromkeys(("tokens", "mask"), ((1, 1), (8, 128), (16, 512))))
def masked_encoder_of_any_length(g: Layers) -> NetworkTensor:
    x = g.norm(g.add("Gather", g.weights(1000, 384), g.add_input("tokens", np.int64, [-1, -1])), 384)
    shown = g.add("Unsqueeze", g.add_input("mask", np.bool_, [-1, -1]), np.int64([1, 2]))
    heads = (g.heads(x, 384, 64) for _ in "qkv")
    return g.add("Add", x, g.attend(*heads, 384, lambda scores: g.add("Where", shown, scores, np.float32(-np.inf))))


@case("bf16")
def causal_decoder(g: Layers) -> NetworkTensor:
    x = g.image(1, 1024, 512)
    y = g.add("RMSNormalization", x, g.weights(512))
    future = np.triu(np.full((1024, 1024), -np.inf, np.float32), 1)
    x = g.add("Add", x, g.attend(*(g.heads(y, 512, 128) for _ in "qkv"), 512, lambda s: g.add("Add", s, future)))
    return g.linear(g.add("Mul", g.silu(g.linear(x, 512, 1024)), g.linear(x, 512, 1024)), 1024, 512)


@case()
def rotary_attention(g: Layers) -> NetworkTensor:
    x, cosines, sines = g.linear(g.image(2, 1024, 128), 128, 256), g.weights(1024, 64), g.weights(1024, 64)
    x = g.relu(x)

    def rotate(y: NetworkTensor) -> NetworkTensor:
        even, odd = g.add("Split", g.reshape(y, 0, 0, 0, 32, 2), axis=4, num_outputs=2, outputs=2)
        swapped = g.reshape(g.add("Concat", g.add("Neg", odd), even, axis=4), 0, 0, 0, 64)
        return g.add("Add", g.add("Mul", y, cosines), g.add("Mul", swapped, sines))

    return g.attend(rotate(g.heads(x, 256, 64)), rotate(g.heads(x, 256, 64)), g.heads(x, 256, 64), 256)


@case()
def upsampling_with_group_norm(g: Layers) -> NetworkTensor:
    x = g.reshape(g.conv(g.image(1, 64, 128, 128), 64, 128, 3), 0, 32, -1)
    x = g.reshape(g.add("InstanceNormalization", x, np.ones(32, "f4"), np.zeros(32, "f4")), 1, 128, 128, 128)
    x = g.silu(g.add("Add", g.add("Mul", x, g.weights(128, 1, 1)), g.weights(128, 1, 1)))
    return g.conv(g.add("Resize", x, None, np.float32([1, 1, 2, 2]), mode="nearest"), 128, 64, 3)


@case("fp32", shapes={"x": ((1, 80, 100), (1, 80, 3000), (4, 80, 3000))})
def speech_in_fp32(g: Layers) -> NetworkTensor:
    x = g.add("Gelu", g.conv(g.image(-1, 80, -1), 80, 256, 3, axes=1))
    x = g.add("Transpose", g.add("Gelu", g.conv(x, 256, 256, 3, 2, axes=1)), perm=[0, 2, 1])
    return g.attend(*(g.heads(x, 256, 64) for _ in "qkv"), 256)


@case()
def keypoint_selection(g: Layers) -> NetworkTensor:
    scores = g.image(1, 1, 480, 640)
    is_peak = g.add("Equal", scores, g.add("MaxPool", scores, kernel_shape=[9, 9], pads=[4] * 4))
    peaks = g.reshape(g.add("Where", is_peak, scores, np.float32(0)), 1, -1)
    return g.add("TopK", peaks, np.int64([1024]), outputs=2)[1]


@case("fp32")
def long_rows(g: Layers) -> NetworkTensor:
    ordered = g.add("TopK", g.add("Softmax", g.image(1, 100_000)), np.int64([100_000]), outputs=2)[0]
    return g.add("CumSum", ordered, np.int64(1))


@case()
def perceptron_of_one_row(g: Layers) -> NetworkTensor:
    return g.add("Softmax", g.linear(g.relu(g.linear(g.image(1, 512), 512, 1024)), 1024, 100))


@case()
def detection_head(g: Layers) -> NetworkTensor:
    rows = g.reshape(g.conv(g.silu(g.conv(g.image(1, 64, 40, 40), 64, 64, 3)), 64, 84, 1), 1, 84, -1)
    boxes, logits = g.add("Split", rows, np.int64([4, 80]), axis=1, outputs=2)
    limits = np.int64([100]), np.float32([0.5]), np.float32([0.25])
    return g.add("NonMaxSuppression", g.add("Transpose", boxes, perm=[0, 2, 1]), g.add("Sigmoid", logits), *limits)


def requantized(g: Layers, x: NetworkTensor | np.ndarray) -> NetworkTensor:
    scale, zero = np.float32(0.01), np.int8(0)
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, scale, zero), scale, zero)


@case()
def residual_block_in_int8(g: Layers) -> NetworkTensor:
    def layer(x: NetworkTensor, inputs: int, outputs: int, size: int) -> NetworkTensor:
        weights = requantized(g, g.weights(outputs, inputs, size, size))
        return g.add("Conv", x, weights, g.weights(outputs), pads=[size // 2] * 4)

    x = requantized(g, g.relu(layer(requantized(g, g.image(8, 3, 56, 56)), 3, 64, 3)))
    inner = requantized(g, g.relu(layer(x, 64, 64, 3)))
    return g.relu(g.add("Add", layer(inner, 64, 64, 1), x))
