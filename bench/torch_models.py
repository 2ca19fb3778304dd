"""The models of the headline table, in PyTorch: real architectures with seeded weights, so nothing is downloaded."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import timm
import torch
import transformers

from tiercel.export import _keypoints, _sam2

KEYPOINTS = 1024


@dataclasses.dataclass
class Case:
    network: Any
    forward: Callable[..., Sequence[Any]]
    """Of the network and the inputs."""
    inputs: list[Any]
    keyed: Callable[..., tuple[Any, list[Any]]] | None = None
    """For outputs that near ties reorder: gives an integer that identifies each row, and the floats of each row."""


def reseeded(network: Any) -> Any:
    """The libraries' own initial weights are so small that a wrong layer would hardly move the output."""
    for weight in network.requires_grad_(False).parameters():
        if weight.ndim > 1 and len(weight) > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
    return network.eval()


def sam2_encoder() -> Case:
    return Case(
        reseeded(transformers.Sam2Model(transformers.Sam2Config())), _sam2._encode, [torch.randn(1, 3, 1024, 1024)]
    )


def sam2_decoder() -> Case:
    features = [torch.randn(1, channels, side, side) for channels, side in ((256, 64), (32, 256), (64, 128))]
    prompt = [torch.tensor([[[400.0, 600.0]]]), torch.ones(1, 1), torch.randn(1, 1, 256, 256), torch.ones(1)]
    return Case(reseeded(transformers.Sam2Model(transformers.Sam2Config())), _sam2._decode, features + prompt)


def superpoint() -> Case:
    def keyed(points: Any, scores: Any, descriptors: Any) -> tuple[Any, list[Any]]:
        image = torch.arange(len(points), device=points.device)[:, None]
        return ((image * 4096 + points[..., 1]) * 4096 + points[..., 0]).flatten(), [
            scores.flatten(),
            descriptors.flatten(0, 1),
        ]

    network = reseeded(transformers.SuperPointForKeypointDetection(transformers.SuperPointConfig()))
    # Descriptors are sampled at float32 coordinates, whatever the type of the weights.
    network.descriptor_decoder.conv_descriptor_b.register_forward_hook(lambda _layer, _inputs, result: result.float())
    forward = functools.partial(_keypoints._extract, _keypoints.Limits(None, KEYPOINTS, is_fixed=True))
    return Case(network, forward, [torch.rand(2, 1, 768, 1024)], keyed)


def lightglue() -> Case:
    def forward(glue: Any, points0: Any, points1: Any, descriptors0: Any, descriptors1: Any) -> tuple[Any, ...]:
        return _keypoints._match(False, glue, points0, points1, descriptors0, descriptors1)

    def keyed(partners: Any, _back: Any, scores: Any, _back_scores: Any) -> tuple[Any, list[Any]]:
        rows = torch.arange(KEYPOINTS, device=partners.device)
        return rows * (KEYPOINTS + 1) + partners[0], [scores[0]]

    network = reseeded(transformers.LightGlueForKeypointMatching(transformers.LightGlueConfig(filter_threshold=0.0)))
    points = [2 * torch.rand(1, KEYPOINTS, 2) - 1 for _ in range(2)]
    descriptors = [torch.randn(1, KEYPOINTS, 256) / 16 for _ in range(2)]
    return Case(network, forward, points + descriptors, keyed)


def classifier(architecture: str, batch: int, side: int = 224) -> Case:
    network = reseeded(timm.create_model(architecture))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None  # The statistics become those of the batch below.
            layer.weight.clamp_(min=0.2)  # Residual branches start switched off.
    network.train()(torch.randn(4, 3, side, side))
    return Case(network.eval(), lambda net, images: [net(images)], [torch.randn(batch, 3, side, side)])


CASES: dict[str, Callable[[], Case]] = {
    "SAM2 encoder": sam2_encoder,
    "SAM2 decoder": sam2_decoder,
    "SuperPoint": superpoint,
    "LightGlue": lightglue,
    "ResNet-50": functools.partial(classifier, "resnet50", 1),
    "ResNet-50, batch 32": functools.partial(classifier, "resnet50", 32),
    "ViT-B/16": functools.partial(classifier, "vit_base_patch16_224", 1),
    "Swin-T": functools.partial(classifier, "swin_tiny_patch4_window7_224", 1),
    "MobileNetV3-Large, batch 8": functools.partial(classifier, "mobilenetv3_large_100", 8),
}


def make_case(name: str) -> Case:
    """One of CASES, or any of timm's architectures as NAME:BATCH or NAME:BATCH:SIDE."""
    torch.manual_seed(0)
    if name in CASES:
        return CASES[name]()
    architecture, *sizes = name.split(":")
    if not 1 <= len(sizes) <= 2:
        raise SystemExit(f"'{name}' is neither NAME:BATCH nor one of: {'; '.join(CASES)}")
    return classifier(architecture, *map(int, sizes))
