from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch
import transformers

from tiercel.export import _weights

_FEATURES = ("high_res_feats_0", "high_res_feats_1", "image_embed")


def _encode(sam: Any, image: Any) -> tuple[Any, ...]:
    fine, middle, coarse = sam.vision_encoder(image).fpn_hidden_states
    no_memory = sam.no_memory_embedding.view(1, -1, 1, 1)
    return sam.mask_decoder.conv_s0(fine), sam.mask_decoder.conv_s1(middle), coarse + no_memory


def embed_prompt(sam: Any, points: Any, labels: Any, mask: Any, has_mask: Any) -> tuple[Any, Any]:
    prompts = sam.prompt_encoder
    absent = prompts.no_mask_embed.weight.view(1, -1, 1, 1)
    sparse = prompts._embed_points(points.unsqueeze(1), labels.unsqueeze(1).long(), pad=True)
    return sparse, has_mask * prompts.mask_embed(mask) + (1 - has_mask) * absent


def decoder_on(sam: Any, embed: Any, fine: Any, middle: Any, sparse: Any, dense: Any) -> Any:
    """The mask decoder, which still needs `multimask_output`."""
    # Each prompt passes for a picture of its own, so that the features are broadcast and never repeated.
    return functools.partial(
        sam.mask_decoder,
        image_embeddings=embed.expand(sparse.shape[0], -1, -1, -1),
        image_positional_embeddings=sam.get_image_wide_positional_embeddings(),
        sparse_prompt_embeddings=sparse,
        dense_prompt_embeddings=dense,
        high_resolution_features=[fine, middle],
    )


def _decode(sam: Any, embed: Any, fine: Any, middle: Any, *prompt: Any) -> tuple[Any, Any]:
    masks, scores, *_ = decoder_on(sam, embed, fine, middle, *embed_prompt(sam, *prompt))(multimask_output=True)
    return masks[:, 0], scores[:, 0]


def _decode_padded(sam: Any, *inputs: Any) -> tuple[Any, Any]:
    """No token attends to padding. The first point always counts, as SAM2 gives a prompt with none one such."""
    labels = inputs[4]
    first_points = sam.mask_decoder.num_mask_tokens + 3
    mask = _weights.key_mask(torch.nn.functional.pad(labels[:, 1:], (first_points, 1)) < 0)
    hooks = [
        attention.register_forward_pre_hook(
            lambda _, arguments, keywords: (arguments, keywords | {"attention_similarity": mask}), with_kwargs=True
        )
        for layer in sam.mask_decoder.transformer.layers
        for attention in (layer.self_attn, layer.cross_attn_image_to_token)
    ]
    try:
        return _decode(sam, *inputs)
    finally:
        for hook in hooks:
            hook.remove()


def decoder_inputs(sam: Any, batch: int, points: int) -> dict[str, Any]:
    width = sam.mask_decoder.hidden_size
    rows, columns = sam.prompt_encoder.image_embedding_size
    return {
        "image_embed": torch.zeros(1, width, rows, columns),
        "high_res_feats_0": torch.zeros(1, width // 8, 4 * rows, 4 * columns),
        "high_res_feats_1": torch.zeros(1, width // 4, 2 * rows, 2 * columns),
        "point_coords": torch.zeros(batch, points, 2),
        "point_labels": torch.ones(batch, points),
        "mask_input": torch.zeros(batch, 1, 4 * rows, 4 * columns),
        "has_mask_input": torch.zeros(1),
    }


def load(source: str, *, for_video: bool) -> tuple[Any, str]:
    """The model, and its licence."""
    sam = _weights.load(transformers.Sam2VideoModel if for_video else transformers.Sam2Model, source)
    return sam, _weights.stated_licence(source, "SAM2's own are under Apache-2.0")


def export(sam: Any, folder: Path, licence: str, points: int | None) -> dict[Path, str]:
    side = sam.prompt_encoder.input_image_size
    image = torch.zeros(1, 3, side, side)
    written = _weights.write(folder / "sam2_encoder.onnx", sam, _encode, {"image": image}, _FEATURES, {}, licence)

    decoder, outputs = folder / "sam2_decoder.onnx", ("masks", "iou_predictions")
    if points:
        inputs = decoder_inputs(sam, 1, points)
        return written | _weights.write(decoder, sam, _decode_padded, inputs, outputs, {}, licence, masks_padding=1)
    axes = {name: {0: "prompts"} for name in ("mask_input", *outputs)}
    axes |= {name: {0: "prompts", 1: "points"} for name in ("point_coords", "point_labels")}
    return written | _weights.write(decoder, sam, _decode, decoder_inputs(sam, 2, 3), outputs, axes, licence)
