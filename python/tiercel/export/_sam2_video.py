"""SAM2's video mode, in shapes that stay the same from frame to frame."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from transformers.models.sam2_video.modeling_sam2_video import NO_OBJ_SCORE, get_1d_sine_pe

from tiercel.export import _sam2, _weights

_RESULTS = ("masks", "iou_predictions", "object_score", "pointer")


def _add_tables(sam: Any) -> None:
    """Positions, by token. As buffers they reach the file once, where a constant would for each use."""

    def positions(encoding: Any) -> Any:
        shape = torch.Size([1, 1, *sam.prompt_encoder.image_embedding_size])
        return encoding(shape, "cpu", torch.float32).flatten(2).transpose(1, 2).contiguous()

    image = positions(sam.vision_encoder.neck.position_encoding)
    attention = sam.memory_attention
    cos, sin = attention.rotary_emb(image, attention.position_ids)
    # The encoder's file adds the embedding for a frame with no memory, which this takes away again.
    tables = {"image": 0.1 * image - sam.no_memory_embedding, "cos": cos, "sin": sin}
    tables["memory"] = positions(sam.memory_encoder.position_encoding)
    sam.tables = torch.nn.Module()
    for name, table in tables.items():
        sam.tables.register_buffer(name, table)


def _attend_to_memory(sam: Any, embed: Any, memories: Any, memory_ages: Any, pointers: Any, pointer_ages: Any) -> Any:
    """An age counts frames. It is 0 for a prompted frame's memory, and -1 for an empty slot."""
    tables = sam.tables
    objects, tokens, width = memories.shape[0], tables.memory.shape[1], sam.mem_dim
    pieces = sam.hidden_dim // width

    def rotated(x: Any) -> Any:
        return x * tables.cos + torch.stack([-x[..., 1::2], x[..., 0::2]], 4).flatten(3) * tables.sin

    def each(x: Any, count: int) -> Any:
        return x.unsqueeze(2).expand(-1, -1, count, -1).flatten(1, 2)

    times = sam.memory_temporal_positional_encoding.flatten(1)
    places = torch.where(memory_ages > 0, memory_ages - 1, sam.num_maskmem - 1).long()
    memory_keys = memories + tables.memory + functional.embedding(places, times).unsqueeze(2)
    pointer_keys = pointer_values = pointers.reshape(objects, -1, width)
    if sam.config.enable_temporal_pos_encoding_for_object_pointers:
        waves = get_1d_sine_pe(pointer_ages / (sam.config.max_object_pointers_in_encoder - 1), sam.hidden_dim)
        pointer_keys = pointer_values + each(sam.temporal_positional_encoding_projection_layer(waves), pieces)
    values = torch.cat([memories.flatten(1, 2), pointer_values], 1).unsqueeze(1)
    ages = torch.cat([each(memory_ages.unsqueeze(2), tokens), each(pointer_ages.unsqueeze(2), pieces)], 1)
    mask = _weights.key_mask(ages.flatten(1) < 0)

    x = (embed.flatten(2).transpose(1, 2) + tables.image).unsqueeze(1)
    for layer in sam.memory_attention.layers:
        own, cross = layer.self_attn, layer.cross_attn_image
        normed = layer.layer_norm1(x)
        queries, keys = rotated(own.q_proj(normed)), rotated(own.k_proj(normed))
        # A sum takes its first term's order in memory, and the products' is the one that the norms want.
        x = own.o_proj(functional.scaled_dot_product_attention(queries, keys, own.v_proj(normed))) + x

        queries = rotated(cross.q_proj(layer.layer_norm2(x))).expand(objects, -1, -1, -1)
        keys = torch.cat([rotated(cross.k_proj(memory_keys)).flatten(1, 2), cross.k_proj(pointer_keys)], 1)
        # A row's weights add up to one, so the values can be widened after they are mixed, at a quarter of the cost.
        mixed = functional.scaled_dot_product_attention(queries, keys.unsqueeze(1), values, mask)
        x = x + cross.o_proj(cross.v_proj(mixed))
        x = x + layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(x))))
    return sam.memory_attention.layer_norm(x).squeeze(1).transpose(1, 2).reshape(objects, *embed.shape[1:])


def _choose(sam: Any, point_count: Any, decode: Any) -> tuple[Any, ...]:
    """One mask, score and token for each object. Only an ambiguous prompt is answered by the best of three."""
    config = sam.config
    masks, scores, tokens, presence = (part[:, 0] for part in decode(multimask_output=True))
    best = [masks[:, :1], scores[:, :1], tokens[:, 0]]
    for i in range(1, sam.mask_decoder.num_multimask_outputs):
        best = _where(scores[:, i] > best[1][:, 0], [masks[:, i : i + 1], scores[:, i : i + 1], tokens[:, i]], best)
    if point_count is not None:
        masks, scores, tokens, _ = (part[:, 0] for part in decode(multimask_output=False))
        best = _where(point_count > config.multimask_max_pt_num, [masks, scores, tokens[:, 0]], best)
    mask, pointer = _where(
        presence[:, 0] > 0,
        [best[0], sam.object_pointer_proj(best[2])],
        [torch.tensor(NO_OBJ_SCORE), sam.no_object_pointer],
    )
    return mask, best[1], presence, pointer


def _where(by_object: Any, chosen: list[Any], others: list[Any]) -> list[Any]:
    return [torch.where(by_object.view(-1, *[1] * (a.ndim - 1)), a, b) for a, b in zip(chosen, others, strict=True)]


def _decode_tracked(sam: Any, embed: Any, fine: Any, middle: Any) -> tuple[Any, ...]:
    prompts = sam.prompt_encoder
    nothing = prompts.not_a_point_embed.weight.view(1, 1, 1, -1).expand(embed.shape[0], 1, 2, -1)
    absent = prompts.no_mask_embed.weight.view(1, -1, 1, 1)
    return _choose(sam, None, _sam2.decoder_on(sam, embed, fine, middle, nothing, absent))


def _decode_prompted(
    sam: Any, embed: Any, fine: Any, middle: Any, points: Any, labels: Any, mask: Any, has_mask: Any
) -> tuple[Any, ...]:
    prompt = _sam2.embed_prompt(sam, points, labels, mask, has_mask)
    return _choose(sam, (labels >= 0).sum(1), _sam2.decoder_on(sam, embed, fine, middle, *prompt))


def _encode_memory(sam: Any, embed: Any, masks: Any, presence: Any, has_prompt: Any) -> Any:
    large = functional.interpolate(masks, scale_factor=4.0, mode="bilinear")
    shares = torch.where(has_prompt.view(-1, 1, 1, 1) > 0, (large > 0).float(), large.sigmoid())
    scaled = shares * sam.config.sigmoid_scale_for_mem_enc + sam.config.sigmoid_bias_for_mem_enc
    memory = sam.memory_encoder(embed - sam.no_memory_embedding.view(1, -1, 1, 1), scaled)[0].flatten(2).transpose(1, 2)
    if (hidden := sam.occlusion_spatial_embedding_parameter) is not None:
        memory = memory + (presence <= 0).float().unsqueeze(2) * hidden
    return memory


def export(sam: Any, folder: Path, licence: str) -> dict[Path, str]:
    config = sam.config
    is_usual = config.multimask_output_in_sam and config.multimask_output_for_tracking
    if not is_usual or config.multimask_min_pt_num != 0 or config.memory_attention_num_attention_heads != 1:
        raise _weights.ExportError(
            "only a SAM2 with one head of memory attention, that tracks by three masks, is known"
        )
    _add_tables(sam)
    prompt = _sam2.decoder_inputs(sam, 1, 3)
    embed = prompt["image_embed"]
    memories, pointers = sam.num_maskmem, config.max_object_pointers_in_encoder

    def write(
        part: str, function: Any, inputs: Any, outputs: tuple[str, ...], axes: Any, **metadata: object
    ) -> dict[Path, str]:
        return _weights.write(folder / f"sam2_{part}.onnx", sam, function, inputs, outputs, axes, licence, **metadata)

    def by_object(*names: str) -> dict[str, dict[int, str]]:
        return {name: {0: "objects"} for name in names}

    bank = {
        "image_embed": embed,
        "memories": torch.zeros(2, 3, *sam.tables.memory.shape[1:]),
        "memory_ages": torch.zeros(2, 3),
        "pointers": torch.zeros(2, 5, sam.hidden_dim),
        "pointer_ages": torch.zeros(2, 5),
    }
    slots = {name: {0: "objects", 1: "memories" if "memor" in name else "pointers"} for name in list(bank)[1:]}
    tracked = {name: prompt[name] for name in list(prompt)[:3]} | {"image_embed": embed.repeat(2, 1, 1, 1)}
    results = {
        "image_embed": embed,
        "masks": prompt["mask_input"].repeat(2, 1, 1, 1),
        "object_score": torch.zeros(2, 1),
        "has_prompt": torch.zeros(2, 1),
    }
    points = {name: {1: "points"} for name in ("point_coords", "point_labels")}
    rings = {"recent_memories": memories - 1, "recent_pointers": pointers - 1}
    return (
        write("memory_attention", _attend_to_memory, bank, ("features",), slots | by_object("features"), **rings)
        | write("tracking_decoder", _decode_tracked, tracked, _RESULTS, by_object("image_embed", *_RESULTS))
        | write("prompted_decoder", _decode_prompted, prompt, _RESULTS, points)
        | write("memory_encoder", _encode_memory, results, ("memory",), by_object(*list(results)[1:], "memory"))
    )
