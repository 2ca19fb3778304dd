"""DETR and RT-DETR, with the metadata from which a Detector knows them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from tiercel.export import _weights

_LAYOUTS = {"detr": "detr", "rt_detr": "rtdetr", "rt_detr_v2": "rtdetr"}


def _detect(model: Any, image: Any) -> tuple[Any, Any]:
    outputs = model(pixel_values=image)
    return outputs.logits, outputs.pred_boxes


def export(source: str, folder: Path, size: tuple[int, int] | None) -> dict[Path, str]:
    model = _weights.load(transformers.AutoModelForObjectDetection, source)
    if (layout := _LAYOUTS.get(model.config.model_type)) is None:
        raise _weights.ExportError(f"'{source}' is a {model.config.model_type}, and not one of {', '.join(_LAYOUTS)}")
    processor = _weights.load_processor(source)
    sides = processor.size
    if not size and sides.get("height"):
        size = sides["width"], sides["height"]
    metadata = {
        "detector_layout": layout,
        "names": json.dumps(model.config.id2label),
        "image_mean": list(processor.image_mean) if processor.do_normalize else 0,
        "image_std": list(processor.image_std) if processor.do_normalize else 1,
    }
    if not size:
        metadata["image_sides"] = [sides.get("shortest_edge"), sides.get("longest_edge")]
    width, height = size or (160, 96)
    return _weights.write(
        folder / f"{layout}.onnx",
        model,
        _detect,
        {"pixel_values": torch.zeros(1, 3, height, width)},
        ("logits", "pred_boxes"),
        {} if size else {"pixel_values": {2: "height", 3: "width"}},
        _weights.stated_licence(source, "DETR's and RT-DETR's own are under Apache-2.0"),
        **metadata,
    )
