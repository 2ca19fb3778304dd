"""The camera warp beside OpenCV, and what the Segmenter adds to its two engines.

python bench/vision.py warp [--device cuda] [--threads N]
python bench/vision.py segment ENCODER.onnx DECODER.onnx [--device cuda] [--precision fp16]
"""

from __future__ import annotations

import argparse
import functools
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tiercel
from tiercel import camera
from tiercel.vision import Picture, Segmenter

CAMERA = (1928, 1208)
LENSES = {"img": (2648, camera.ROAD_MODEL), "big_img": (567, camera.WIDE_MODEL)}


def median_microseconds(call: Callable[[], object], seconds: float = 1.0) -> float:
    times: list[float] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(times) < 4:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[len(times) // 4 :])


def report(title: str, microseconds: float) -> None:
    print(f"{title:<58}{microseconds:10.1f} us")


def pinned(array: NDArray[Any], device: str) -> tiercel.Tensor:
    tensor = tiercel.Tensor(array.shape, array.dtype, device, pinned=True)
    tiercel.copy(tensor, array)
    return tensor


def time_opencv(buffers: dict[str, NDArray[Any]], matrices: dict[str, NDArray[Any]], threads: int) -> None:
    import cv2  # noqa: PLC0415  Only this comparison needs it.

    cv2.setNumThreads(threads or -1)
    width, height, stride, uv_offset = camera.FrameLayout.qualcomm(*CAMERA)
    sample = functools.partial(
        cv2.warpPerspective, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE
    )
    planes, results = {}, {name: np.zeros((12, 128, 256), np.uint8) for name in buffers}
    for name, buffer in buffers.items():
        chroma = buffer[uv_offset:][: stride * height // 2].reshape(-1, stride // 2, 2)[:, : width // 2]
        halved = matrices[name] * [[1, 1, 0.5], [1, 1, 0.5], [2, 2, 1]]
        planes[name] = buffer[: stride * height].reshape(-1, stride)[:, :width], chroma, halved

    def warp(packs: bool) -> None:
        for name, (luma, chroma, halved) in planes.items():
            y, uv, result = sample(luma, matrices[name], (512, 256)), sample(chroma, halved, (256, 128)), results[name]
            if packs:
                result[:6] = result[6:]
                result[6:10].reshape(2, 2, 128, 256)[:] = y.reshape(128, 2, 256, 2).transpose(3, 1, 0, 2)
                result[10:] = uv.transpose(2, 0, 1)

    report(f"OpenCV {cv2.__version__}, with packing and history", median_microseconds(lambda: warp(True)))
    report("OpenCV, the four warpPerspective calls alone", median_microseconds(lambda: warp(False)))


def time_on_gpu(call: Callable[[int], object], device: str) -> None:
    stream = tiercel.Stream(device)
    busy = [tiercel.Tensor((1 << 28,), np.uint8, device) for _ in range(2)]

    def between_events(calls: int, behind_other_work: bool) -> float:
        if behind_other_work:
            stream.copy(*busy)
        start = stream.record()
        for _ in range(calls):
            call(stream.handle)
        return 1e3 * stream.record().milliseconds_since(start) / calls

    for title, calls, behind_other_work in [
        ("  between events, queued behind other work", 1, True),
        ("  between events, on an idle GPU, with the Python call", 1, False),
        ("  each of 100 calls in a row", 100, False),
    ]:
        report(title, statistics.median(between_events(calls, behind_other_work) for _ in range(50)))


def time_warp(device: str, threads: int) -> None:
    random, size = np.random.default_rng(0), camera.FrameLayout.qualcomm_bytes(*CAMERA)
    buffers: dict[str, NDArray[Any]] = {name: random.integers(0, 256, size, np.uint8) for name in LENSES}
    matrices = {
        name: camera.matrix_from_calibration((0.01, 0.02, -0.03), camera.Intrinsics(focal, 964, 604), model)
        for name, (focal, model) in LENSES.items()
    }
    warp = camera.Warp(device=device, threads=threads)
    turns = itertools.cycle([matrices, {name: matrix * np.float32(1.001) for name, matrix in matrices.items()}])

    def process(frames: dict[str, camera.Frame], stream: int | None = None) -> None:
        warp.process(frames, next(turns), stream)  # The matrices change on every call.

    places: dict[str, Callable[[NDArray[Any]], Any]] = {"ordinary": lambda buffer: buffer}
    if warp.device != "cpu":
        places["pinned"] = lambda buffer: pinned(buffer, device)
        places["device"] = lambda buffer: tiercel.Tensor.from_numpy(buffer, device)
    for place, move in places.items():
        frames = {name: camera.Frame.qualcomm(move(buffer), *CAMERA) for name, buffer in buffers.items()}
        call = functools.partial(process, frames)
        report(f"two cameras on {warp.device}, from {place} memory", median_microseconds(call))
        if place != "ordinary":
            time_on_gpu(call, device)
    if warp.device == "cpu":
        time_opencv(buffers, matrices, threads)
    else:
        others = {name: camera.Frame.qualcomm(move(buffer), *CAMERA) for name, buffer in buffers.items()}
        in_turn = itertools.cycle([frames, others])
        print("the same, with the frames in other buffers on each call")
        time_on_gpu(lambda stream: process(next(in_turn), stream), device)


def time_engine(engine: tiercel.Engine) -> float:
    context = engine.create_context()
    for info in engine.inputs:
        shape = info.profile.opt if info.profile else info.shape
        context.bind(
            info.name,
            tiercel.Tensor.from_numpy(np.random.default_rng(0).random(shape).astype(info.dtype), engine.device),
        )
    return median_microseconds(lambda: context.enqueue().wait())


def time_segmenter(encoder_file: str, decoder_file: str, **options: Any) -> None:
    click = {"point_coords": (1, 1, 2), "point_labels": (1, 1), "mask_input": (1, 1, 256, 256)}
    encoder, decoder = tiercel.build(encoder_file, **options), tiercel.build(decoder_file, shapes=click, **options)
    encoding, decoding = time_engine(encoder), time_engine(decoder)
    report("the encoder alone", encoding)
    report("the decoder alone", decoding)
    segmenter = Segmenter(encoder, decoder)

    def from_frame(picture: Picture) -> None:
        segmenter.set_picture(picture)
        segmenter.predict((900, 500))

    for form, shape in {"rgb": (1080, 1920, 3), "nv12": (1620, 1920)}.items():
        picture = Picture(pinned(np.random.default_rng(0).integers(0, 256, shape, np.uint8), encoder.device), form)
        total = median_microseconds(functools.partial(from_frame, picture))
        report(f"a pinned 1080p {form} frame to a mask on the host, adds", total - encoding - decoding)
    report("a further click adds", median_microseconds(lambda: segmenter.predict((900, 500))) - decoding)
    kept = median_microseconds(lambda: segmenter.predict((900, 500), on_device=True))
    report("a further click with the mask left on the device adds", kept - decoding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["warp", "segment"])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, default=0)
    flags = parser.parse_args()
    if len(flags.models) != (2 if flags.what == "segment" else 0):
        parser.error("segment takes an encoder and a decoder, and warp takes no model")
    if flags.what == "warp":
        time_warp(flags.device, flags.threads)
    else:
        encoder, decoder = flags.models
        time_segmenter(encoder, decoder, device=flags.device, precision=flags.precision, threads=flags.threads)


if __name__ == "__main__":
    main()
