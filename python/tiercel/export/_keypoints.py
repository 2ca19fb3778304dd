"""SuperPoint and LightGlue. transformers' own forward passes branch on data, so these go around them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn import functional
from transformers.models.superpoint.modeling_superpoint import simple_nms

from tiercel.export import _weights

_SUPERPOINT_LICENCE = "SuperPoint's own are for non-commercial research only, and may not be passed on"
_CELL = 8


class Limits(NamedTuple):
    size: tuple[int, int] | None
    keypoints: int
    is_fixed: bool
    """Whether there are always that many keypoints. Those to spare have a score of zero."""


def _extract(limits: Limits, net: Any, image: Any) -> tuple[Any, ...]:
    height, width = image.shape[2:]
    features = net.encoder(image).last_hidden_state
    detector, describer = net.keypoint_decoder, net.descriptor_decoder
    cells = detector.conv_score_b(detector.conv_score_a(features).relu()).softmax(1)
    # Its own method pools with no batch axis, which is not valid ONNX.
    heat = simple_nms(functional.pixel_shuffle(cells[:, :-1], _CELL), detector.nms_radius)
    if border := detector.border_removal_distance:
        heat = functional.pad(heat[:, :, border:-border, border:-border], 4 * [border])
    heat = torch.where(heat > detector.keypoint_threshold, heat, 0.0).flatten(1)
    scores, positions = heat.topk(limits.keypoints)
    if not limits.is_fixed:
        count = (scores > 0).sum()
        scores, positions = scores[:, :count], positions[:, :count]
    x, y = positions % width, positions // width

    dense = functional.normalize(describer.conv_descriptor_b(describer.conv_descriptor_a(features).relu()))
    centre = (_CELL - 1) / 2
    grid = torch.stack([(x - centre) / (width - centre - 1), (y - centre) / (height - centre - 1)], 2) * 2 - 1
    descriptors = functional.grid_sample(dense, grid.unsqueeze(1), align_corners=True)[:, :, 0].transpose(1, 2)
    return torch.stack([x, y], 2), scores, functional.normalize(descriptors, dim=2)


def _attend(layer: Any, queries: Any, keys: Any, mask: Any, angles: Any = None) -> Any:
    def heads(x: Any) -> Any:
        return x.reshape(1, -1, layer.config.num_attention_heads, layer.head_dim).transpose(1, 2)

    def rotated(x: Any) -> Any:
        if angles is None:
            return x
        return x * angles.cos() + torch.stack([-x[..., 1::2], x[..., 0::2]], 4).flatten(3) * angles.sin()

    mixed = functional.scaled_dot_product_attention(
        rotated(heads(layer.q_proj(queries))), rotated(heads(layer.k_proj(keys))), heads(layer.v_proj(keys)), mask
    )
    return layer.o_proj(mixed.transpose(1, 2).flatten(2))


def _update(mlp: Any, x: Any, message: Any) -> Any:
    return x + mlp(torch.cat([x, message], 2))


def _match(is_padded: bool, glue: Any, kpts0: Any, kpts1: Any, desc0: Any, desc1: Any) -> tuple[Any, ...]:
    """Every layer runs on every keypoint: there is no early exit, and no pruning.

    Where the number of keypoints is fixed, those whose descriptors are zero are padding, and change nothing.
    """
    masks: list[Any] = [_weights.key_mask(x.abs().amax(2) == 0) if is_padded else None for x in (desc0, desc1)]
    projected = map(glue.positional_encoder.projector, (kpts0, kpts1))
    angles = [torch.stack([halves, halves], 3).flatten(2).unsqueeze(1) for halves in projected]
    sides = [glue.input_projection(desc0), glue.input_projection(desc1)]
    for layer in glue.transformer_layers:
        sides = [
            _update(layer.self_mlp, x, _attend(layer.self_attention, x, x, mask, turn))
            for x, mask, turn in zip(sides, masks, angles, strict=True)
        ]
        sides = [
            _update(layer.cross_mlp, x, _attend(layer.cross_attention, x, y, mask))
            for x, y, mask in zip(sides, sides[::-1], masks[::-1], strict=True)
        ]

    head = glue.match_assignment_layers[-1]
    first, second = (head.final_projection(x) / head.descriptor_dim**0.25 for x in sides)
    sure0, sure1 = (functional.logsigmoid(head.matchability(x)) for x in sides)
    similarity = first @ second.transpose(1, 2)
    if is_padded:
        padding0, padding1 = masks[0][:, 0].transpose(1, 2), masks[1][:, 0]
        similarity, sure0, sure1 = similarity + padding0 + padding1, sure0 + padding0, sure1 + padding1.transpose(1, 2)
    scores = similarity.log_softmax(2) + similarity.log_softmax(1) + sure0 + sure1.transpose(1, 2)

    def one_way(axis: int) -> tuple[Any, Any]:
        best, partner = scores.max(axis)
        is_mutual = scores.argmax(3 - axis).gather(1, partner) == torch.arange(partner.shape[1], device=partner.device)
        certainty = torch.where(is_mutual, best.exp(), 0.0)
        return torch.where(certainty > glue.filter_threshold, partner, -1), certainty

    (matches0, scores0), (matches1, scores1) = one_way(2), one_way(1)
    return matches0, matches1, scores0, scores1


def _write_extractor(net: Any, folder: Path, limits: Limits, licence: str) -> dict[Path, str]:
    width, height = limits.size or (256, 192 + _CELL * (limits.keypoints // 2048))
    if limits.keypoints > width * height:
        raise _weights.ExportError(f"a picture of {width}x{height} cannot hold {limits.keypoints} keypoints")
    outputs = ("keypoints", "scores", "descriptors")
    axes = {} if limits.is_fixed else {name: {1: "keypoints"} for name in outputs}
    if not limits.size:
        axes["image"] = {2: "height", 3: "width"}
    image = torch.rand(1, 1, height, width, generator=torch.Generator().manual_seed(0))
    function = functools.partial(_extract, limits)
    return _weights.write(
        folder / "superpoint.onnx", net, function, {"image": image}, outputs, axes, licence, antialias=1
    )


def _write_matcher(glue: Any, folder: Path, limits: Limits, licence: str) -> dict[Path, str]:
    counts = 2 * [limits.keypoints] if limits.is_fixed else [5, 7]
    lengths = {"kpts": 2, "desc": glue.keypoint_detector_descriptor_dim}
    inputs = {f"{kind}{side}": torch.zeros(1, counts[side], lengths[kind]) for kind in lengths for side in (0, 1)}
    outputs = ("matches0", "matches1", "mscores0", "mscores1")
    axes = {} if limits.is_fixed else {name: {1: f"keypoints{name[-1]}"} for name in (*inputs, *outputs)}
    function = functools.partial(_match, limits.is_fixed)
    return _weights.write(
        folder / "lightglue.onnx", glue, function, inputs, outputs, axes, licence, masks_padding=int(limits.is_fixed)
    )


def export(source: str, folder: Path, limits: Limits, *, with_matcher: bool) -> dict[Path, str]:
    """LightGlue's weights come with those of the SuperPoint that they were trained for, so both are written."""
    if not with_matcher:
        net = _weights.load(transformers.SuperPointForKeypointDetection, source)
        return _write_extractor(net, folder, limits, _weights.stated_licence(source, _SUPERPOINT_LICENCE))
    glue = _weights.load(transformers.LightGlueForKeypointMatching, source)
    if not isinstance(glue.keypoint_detector, transformers.SuperPointForKeypointDetection):
        raise _weights.ExportError(f"'{source}' is a LightGlue for another extractor than SuperPoint")
    written = _write_extractor(
        glue.keypoint_detector, folder, limits, _weights.stated_licence(source, _SUPERPOINT_LICENCE)
    )
    licence = _weights.stated_licence(source, "LightGlue's own are under Apache-2.0")
    return written | _write_matcher(glue, folder, limits, licence)
