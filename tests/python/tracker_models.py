"""Tiny models with the tensors of SAM2's video mode. A black frame hides every object."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from samples import model

CONSTANTS = {f"n{i}": np.int64([i]) for i in range(4)} | {
    "zero": np.float32(0), "tenth": np.float32(0.1), "shift": np.float32(1.9), "gone": np.float32(-1024),
    "pixels": np.int64([2, 3]), "pairs": np.int64([1, 2]), "flat": np.int64([0, -1]), "tokens": np.int64([0, 4, 1]),
    "square": np.int64([-1, 1, 2, 2]), "scales": np.float32([1, 1, 4, 4]),
}  # fmt: skip
FEATURES = "float[1,1,8,8] high_res_feats_0, float[1,1,2,2] high_res_feats_1"


def decoder(rows: object, inputs: str = "", bend: str = "bent = Identity(large)") -> str:
    return f"""(float[{rows},1,2,2] image_embed, {FEATURES} {inputs}) => (float[{rows},1,8,8] masks,
        float[{rows},1] iou_predictions, float[{rows},1] object_score, float[{rows},1] pointer) {{
    both = Add(image_embed, high_res_feats_1)  large = Resize(both, , scales)  {bend}
    logits = Add(bent, high_res_feats_0)  mean = ReduceMean<keepdims=0>(logits, pixels)
    iou_predictions = Cos(mean)  pointer = Sin(mean)
    light = ReduceMean<keepdims=0>(high_res_feats_0, pixels)  none = Mul(mean, zero)
    object_score = Sum(light, shift, none)  shows = Greater(object_score, zero)  wide = Unsqueeze(shows, pixels)
    masks = Where(wide, logits, gone) }}"""


MODELS = {
    "encoder": f"""(float[1,3,32,32] image) => ({FEATURES}, float[1,1,2,2] image_embed) {{
    red, green, blue = Split<axis=1, num_outputs=3>(image)
    high_res_feats_0 = AveragePool<kernel_shape=[4,4], strides=[4,4]>(green)
    high_res_feats_1 = AveragePool<kernel_shape=[16,16], strides=[16,16]>(blue)
    image_embed = AveragePool<kernel_shape=[16,16], strides=[16,16]>(red) }}""",
    "memory_attention": """(float[1,1,2,2] image_embed, float[B,S,4,1] memories, float[B,S] memory_ages,
        float[B,P,1] pointers, float[B,P] pointer_ages) => (float[B,1,2,2] features) {
    empty = Less(memory_ages, zero)  wave = Cos(memory_ages)  weight = Where(empty, zero, wave)
    weights = Unsqueeze(weight, pixels)  each = Mul(memories, weights)  sum = ReduceSum<keepdims=0>(each, n1)
    remembered = Reshape(sum, square)
    void = Less(pointer_ages, zero)  turn = Cos(pointer_ages)  share = Where(void, zero, turn)
    shares = Unsqueeze(share, n2)  parts = Mul(pointers, shares)  total = ReduceSum(parts, n1)
    pointed = Unsqueeze(total, n3)  past = Add(remembered, pointed)  small = Mul(past, tenth)
    features = Add(image_embed, small) }""",
    "tracking_decoder": decoder("B"),
    "prompted_decoder": decoder(
        1,
        ", float[1,P,2] point_coords, float[1,P] point_labels, float[1,1,8,8] mask_input, float[1] has_mask_input",
        """raised = Add(point_labels, tenth)  column = Unsqueeze(raised, n2)  weighted = Mul(point_coords, column)
        summary = ReduceSum(weighted, pairs)  turn = Sin(summary)  small = Mul(turn, tenth)
        earlier = Mul(mask_input, has_mask_input)  bent = Sum(large, small, earlier)""",
    ),
    "memory_encoder": """(float[1,1,2,2] image_embed, float[B,1,8,8] masks, float[B,1] object_score,
        float[B,1] has_prompt) => (float[B,4,1] memory) {
    shares = Tanh(masks)  small = AveragePool<kernel_shape=[4,4], strides=[4,4]>(shares)  seen = Add(small, image_embed)
    row = Reshape(seen, flat)  all = Sum(row, object_score, has_prompt)  memory = Reshape(all, tokens) }""",
}


def write_tracker(folder: Path) -> Path:
    for part, text in MODELS.items():
        proto = onnx.load_from_string(model(text, **{name: x for name, x in CONSTANTS.items() if name in text}))
        onnx.helper.set_model_props(proto, {"recent_memories": "3", "recent_pointers": "5"})
        onnx.save(proto, folder / f"sam2_{part}.onnx")
    return folder
