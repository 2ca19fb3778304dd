"""Runs snippets, given as JSON on stdin, among the files and the variables that their page takes for granted.

python stage.py PAGE DEVICE
"""

from __future__ import annotations

import ast
import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
import samples
import scenes

import tiercel

RANDOM = np.random.default_rng(0)
ARRAY = RANDOM.random((1, 3, 224, 224), np.float32)
FC_WEIGHT, FC_BIAS = RANDOM.random((10, 16), np.float32), RANDOM.random(10, np.float32)
FILTERS = RANDOM.random((16, 3, 3, 3), np.float32)


def write_classifier(path: str, shape: str = "1, 3, 224, 224", name: str = "x") -> None:
    proto = samples.parse(
        f"""(float[{shape}] {name}) => (float[N, 10] y) {{
        c = Conv<pads = [1, 1, 1, 1], strides = [4, 4]>({name}, filters)  r = Relu(c)  p = GlobalAveragePool(r)
        f = Flatten(p)  y = Gemm<transB = 1>(f, "fc.weight", "fc.bias") }}""",
        **{"filters": FILTERS, "fc.weight": FC_WEIGHT, "fc.bias": FC_BIAS},
    )
    proto.graph.node[-1].name = "/head/Gemm"
    onnx.save(proto, path)


def write(path: str, graph: str, **constants: Any) -> None:
    Path(path).write_bytes(samples.model(graph, **constants))


def write_samples() -> dict[str, Any]:
    import onnxruntime  # noqa: PLC0415

    np.savez("inputs.npz", x=ARRAY)
    np.savez("pytorch_outputs.npz", y=onnxruntime.InferenceSession("model.onnx").run(None, {"x": ARRAY})[0])
    return {"inputs": {"x": ARRAY}}


def write_images() -> None:
    for seed, name in enumerate(["photo.jpg", "a.jpg", "b.jpg"]):
        Image.fromarray(scenes.noise(40, 48, 3, seed=seed).repeat(10, 0).repeat(10, 1)).save(name)
    if shutil.which("ffmpeg"):
        source = ["-f", "lavfi", "-i", "testsrc=size=480x400:rate=25", "-frames:v", "42", "-preset", "ultrafast"]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *source, "drive.mp4"], check=True)
        shutil.copy("drive.mp4", "phone.mov")


def torch_module(device: str) -> dict[str, Any]:
    from torch import nn, rand  # noqa: PLC0415

    layers = nn.Conv2d(3, 16, 3, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)
    example = rand(2, 3, 224, 224, device=device)
    return {"module": nn.Sequential(*layers).to(device), "example": example, "x": example + 1}


def set_stage(page: str, device: str) -> dict[str, Any]:
    """Writes the files, and gives the variables."""
    is_dynamic = page in ("python", "command", "speed")
    write_classifier("model.onnx", "N, 3, H, W" if is_dynamic else "1, 3, 224, 224")
    given: dict[str, Any] = {"np": np, "tiercel": tiercel, "array": ARRAY}
    if page in ("precision", "troubleshooting", "diagnostics"):
        given |= write_samples()
    if page in ("inputs", "vision", "detection", "tracking", "camera"):
        write_images()
    match page:
        case "command":
            np.save("image.npy", ARRAY)
        case "diagnostics":
            tiercel.build("model.onnx").save("model.engine")
        case "operators":
            write("model.onnx", '(float[N] x) => (int64[1, M] y) { ["/NonZero"] y = NonZero(x) }')
        case "quantization":
            np.savez("typical.npz", x=ARRAY)
        case "memory":
            given |= dict.fromkeys(["detector", "classifier"], tiercel.build("model.onnx"))
        case "refit":
            shutil.copy("model.onnx", "finetuned.onnx")
            tensor = tiercel.Tensor.from_numpy(FC_BIAS * 2, device)
            given |= {"engine": tiercel.build("model.onnx"), "array": FC_WEIGHT * 2, "tensor": tensor}
        case "pytorch" | "exporting":
            given |= torch_module(device)
        case "onnxruntime" | "tensorrt":
            for name in ("my_script.py", "my_package.py"):
                Path(name).write_text(f"import {page}\nassert 'tiercel' in {page}.__file__")
        case "inputs":
            write_classifier("model.onnx", name="image")
            write(
                "silero_vad.onnx",
                """(float[1, 128] input, float[2, B, 128] state, int64 sr) => (float[] output, float[2, B, 128] stateN)
                { stateN = Add(state, input)  output = ReduceMean(stateN) }""",
            )
            given["chunks"] = RANDOM.random((3, 1, 128), np.float32)
        case "camera":
            frames = "uint8[1, 12, 128, 256]"
            write(
                "driving.onnx",
                f"({frames} img, {frames} big_img) => ({frames} y) {{ y = Max(img, big_img) }}",
            )
            buffer = scenes.noise(tiercel.FrameLayout.qualcomm_bytes(1928, 1208))
            given |= {"context": tiercel.build("driving.onnx").create_context(), "roll": 0, "pitch": 0.02, "yaw": 0}
            given |= dict.fromkeys(["buffer", "road", "wide"], buffer) | dict.fromkeys(["m", "m_wide"], np.eye(3))
        case "vision":
            import test_matcher  # noqa: PLC0415
            import test_segmenter  # noqa: PLC0415

            Path("sam2_encoder.onnx").write_bytes(test_segmenter.encoder(test_segmenter.USUAL))
            Path("sam2_decoder.onnx").write_bytes(test_segmenter.decoder(test_segmenter.USUAL))
            for extractor, matcher in (("superpoint", "lightglue"), ("xfeat", "lighterglue")):
                Path(f"{extractor}.onnx").write_bytes(test_matcher.EXTRACTOR)
                Path(f"{matcher}.onnx").write_bytes(test_matcher.matcher_model("older"))
            Image.fromarray(test_matcher.FIRST).save("a.jpg", quality=100)
            Image.fromarray(test_matcher.SECOND).save("b.jpg", quality=100)
            given |= {"frames": ["a.jpg", "b.jpg"], "boxes": [(5, 6, 40, 45), (50, 60, 200, 300)]}
        case "detection":
            import test_detector  # noqa: PLC0415

            test_detector.answering("detr.onnx", *test_detector.CASES["detr"][2:4])
        case "tracking":
            import tracker_models  # noqa: PLC0415

            Path("sam2").mkdir()
            tracker_models.write_tracker(Path("sam2"))
    return given


def main() -> None:
    variables = set_stage(*sys.argv[1:]) | {"__name__": "__main__"}
    for language, text in json.load(sys.stdin):
        print(f"--- running\n{text}", file=sys.stderr, flush=True)
        if language == "sh":
            subprocess.run(["bash", "-euo", "pipefail", "-c", text], check=True)
            continue
        code = compile(text, "snippet", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        if awaited := eval(code, variables):
            asyncio.run(awaited)


if __name__ == "__main__":
    main()
