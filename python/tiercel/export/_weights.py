"""Getting weights from transformers, and writing a function of them as ONNX."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers


class ExportError(Exception):
    pass


def load(model_class: Any, source: str) -> Any:
    transformers.logging.set_verbosity_error()
    try:
        model, report = model_class.from_pretrained(source, output_loading_info=True, dtype=torch.float32)
    except (OSError, ValueError, RuntimeError, TypeError, ImportError) as problem:
        reason = str(problem).strip().partition("\n")[0]
        raise ExportError(
            f"cannot load '{source}', which should be a folder or a Hugging Face name: {reason}"
        ) from None
    # Left alone, transformers fills in random numbers.
    if missing := sorted(report["missing_keys"]):
        raise ExportError(f"'{source}' is not a {model_class.__name__}: it lacks '{missing[0]}' and other weights")
    return model.eval().requires_grad_(False)


def load_processor(source: str) -> Any:
    try:
        return transformers.AutoImageProcessor.from_pretrained(source)
    except (OSError, ValueError, ImportError) as problem:
        reason = str(problem).strip().partition("\n")[0]
        raise ExportError(f"cannot load the image processor of '{source}': {reason}") from None


def key_mask(is_ignored: Any) -> Any:
    """From bool [B, keys] to what attention adds, [B, 1, 1, keys]. It is finite, so a row with no keys is too."""
    return torch.where(is_ignored, -1e4, 0.0)[:, None, None]


def stated_licence(source: str, original: str) -> str:
    """What the source's model card says, beside the licence that the model's authors gave."""
    try:
        card = Path(transformers.utils.cached_file(source, "README.md")).read_text(errors="replace")
    except (OSError, TypeError):
        card = ""
    stated = re.search(r"^license: *(.+)$", card, re.MULTILINE)
    return f"{original}; the model card of '{source}' " + (f"says {stated[1].strip()}" if stated else "names none")


class _Traced(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.model, *inputs)


def write(
    path: Path,
    model: Any,
    function: Callable[..., Any],
    inputs: Mapping[str, Any],
    outputs: Sequence[str],
    dynamic_axes: Mapping[str, Mapping[int, str]],
    licence: str,
    **metadata: object,
) -> dict[Path, str]:
    """Traces `function(model, *inputs)`. Gives the file with its licence."""
    traced = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Traced(model, function).eval(),
            tuple(inputs.values()),
            traced,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=dynamic_axes,
            opset_version=17,
            dynamo=False,  # The newer exporter takes minutes over SAM2's encoder.
        )
    proto = onnx.load_from_string(traced.getvalue())
    onnx.helper.set_model_props(proto, {"model_license": licence} | {k: str(v) for k, v in metadata.items()})
    unfinished = path.with_name(path.name + ".part")
    unfinished.write_bytes(proto.SerializeToString())
    unfinished.replace(path)
    return {path: licence}
