"""The camera warp: by itself, in front of a model, and as a command."""

from __future__ import annotations

import shutil
import subprocess
import zlib
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from samples import Array, model
from scenes import command, noise, resized

import tiercel
from tiercel import camera
from tiercel.camera import Frame, FrameLayout, Warp

SIZE = (44, 18)
PADDED = FrameLayout(60, 40, 64, 2688)
TILTED = np.float32([[1.3, 0.05, -2], [-0.04, 2.1, 1.5], [1e-3, 2e-3, 1]])


def expected_warp(data: Array, layout: FrameLayout, matrix: Array, fill: tuple[int, int, int] | None = None) -> Array:
    def plane(component: int) -> Array:
        step = 2 if component else 1
        m = matrix * np.float32([[1, 1, 1 / step], [1, 1, 1 / step], [step, step, 1]])
        y, x = np.indices((SIZE[1] // step, SIZE[0] // step), np.float32)
        with np.errstate(all="ignore"):
            across, down, depth = ((a * x + b * y) + c for a, b, c in m)
            column, row = np.rint(across / depth), np.rint(down / depth)
        i = np.nan_to_num(column).clip(0, layout.width // step - 1).astype(int)
        j = np.nan_to_num(row).clip(0, layout.height // step - 1).astype(int)
        found = data[(layout.uv_offset + component - 1 if component else 0) + j * layout.stride + i * step]
        return found if fill is None else np.where((i == column) & (j == row), found, fill[component]).astype(np.uint8)

    return np.stack([*(plane(0)[y::2, x::2] for x in (0, 1) for y in (0, 1)), plane(1), plane(2)])


class Recorder:
    """What a camera's results should be."""

    def __init__(self, history: int) -> None:
        self.frames = [np.zeros((6, SIZE[1] // 2, SIZE[0] // 2), np.uint8)] * history

    def add(self, *arguments: Any) -> Array:
        self.frames = [*self.frames[1:], expected_warp(*arguments)]
        return np.concatenate([self.frames[0], self.frames[-1]])[None]


@pytest.mark.parametrize(
    ("size", "layout", "focal_length", "virtual", "numbers", "checksum"),
    [
        ((1928, 1208), (2048, 2490368, 4804608), 2648, camera.ROAD_MODEL,
         "2.94040346 -0.00997373089 131.69278 0.049133379 2.92223072 398.97467 3.3180102e-05 2.16359549e-05 "
         "0.989826143", 0x37DA5AED),
        ((1344, 760), (1408, 1081344, 2428928), 425.25, camera.WIDE_MODEL,
         "0.978736579 0.0191763099 405.342712 0.0345610082 0.950825095 218.06575 6.63602041e-05 4.32719098e-05 "
         "0.975793242", 0x0E855A9D),
    ],
)  # fmt: skip
def test_the_known_checksums(
    device: str, size: Any, layout: Any, focal_length: float, virtual: Any, numbers: str, checksum: int
) -> None:
    assert (*FrameLayout.qualcomm(*size)[2:], FrameLayout.qualcomm_bytes(*size)) == layout
    lens = camera.Intrinsics(focal_length, size[0] / 2, size[1] / 2)
    matrix = camera.matrix_from_calibration((0.01, 0.02, -0.03), lens, virtual)
    assert_array_equal(matrix.ravel(), np.array(numbers.split(), np.float32))
    data = (np.arange(layout[2], dtype=np.uint32) * np.uint32(2654435761) >> 24).astype(np.uint8)
    result = Warp(device=device, cameras=1).process({"img": Frame.qualcomm(data, *size)}, {"img": matrix})["img"]
    assert (result.shape, result.device) == ((1, 12, 128, 256), tiercel.find_device(device))
    assert zlib.crc32(result.numpy()[0, 6:].tobytes()) == checksum


@pytest.mark.parametrize("history", [1, 2, 5])
def test_history_survives_changes_of_size_cameras_and_memory(device: str, history: int) -> None:
    warp, random = Warp(SIZE, history, device), np.random.default_rng(0)
    recorders = {name: Recorder(history) for name in "abc"}
    for step, names in enumerate(["ab", "ab", "b", "", "cba", "ab", "ac", "a", "ab", "ab"]):
        layout = [PADDED, FrameLayout.tight(2, 2), FrameLayout.tight(34, 22), PADDED][step % 4]
        data = noise(layout.nbytes, seed=step)
        pinned = tiercel.Tensor(data.shape, np.uint8, device, pinned=True)
        tiercel.copy(pinned, data)
        buffer = [data, data.tobytes(), pinned, tiercel.Tensor.from_numpy(data, device), memoryview(data)][step % 5]
        matrices = {"a": TILTED + step / 64, "b": np.float32(random.normal(0, 9, (3, 3))), "c": np.zeros((3, 3), "f4")}
        results = warp.process(dict.fromkeys(names, Frame(buffer, *layout)), matrices)
        assert list(results) == list(names)
        for name in names:
            assert_array_equal(results[name].numpy(), recorders[name].add(data, layout, matrices[name]), strict=True)
    warp.reset()
    result = warp.process({"a": Frame(data, *layout)}, {"a": TILTED})["a"]
    assert_array_equal(result.numpy(), Recorder(history).add(data, layout, TILTED))


def test_queued_calls_each_get_their_own_matrix(device: str) -> None:
    warp, stream, data = Warp(SIZE, 1, device, cameras=1), tiercel.Stream(device), noise(PADDED.nbytes)
    frames = {"a": Frame(tiercel.Tensor.from_numpy(data, device), *PADDED)}
    matrices = [TILTED + np.float32([[0, 0, step / 4]] * 2 + [[0, 0, 0]]) for step in range(100)]
    kept = [tiercel.Tensor((1, 12, 9, 22), np.uint8, device) for _ in matrices]
    for matrix, copy in zip(matrices, kept, strict=True):
        stream.copy(copy, warp.process(frames, {"a": matrix}, stream)["a"])
    stream.synchronize()
    for matrix, copy in zip(matrices, kept, strict=True):
        assert_array_equal(copy.numpy()[0, 6:], expected_warp(data, PADDED, matrix))


@pytest.mark.parametrize("history", [2, 5, 11])
def test_buffers_that_are_refilled_and_buffers_that_take_turns(device: str, history: int) -> None:
    warp, streams = Warp(SIZE, history, device), [tiercel.Stream(device) for _ in range(2)]
    buffers = [tiercel.Tensor((PADDED.nbytes,), np.uint8, device) for _ in range(3)]
    recorders, kept = {name: Recorder(history) for name in "ab"}, []
    for step, number in enumerate([0] * 13 + [1, 2, 0, 1] + [2] * 13):
        stream, data, names = streams[step // 3 % 2], noise(PADDED.nbytes, seed=step), "b" if step == 6 else "ab"
        stream.wait_for(streams[1 - step // 3 % 2].record())
        stream.copy(buffers[number], data)
        matrices = {"a": TILTED + step // 2 / 64, "b": TILTED.T}
        results = warp.process(dict.fromkeys(names, Frame(buffers[number], *PADDED)), matrices, stream)
        for name, result in results.items():
            kept.append(
                (tiercel.Tensor(result.shape, np.uint8, device), recorders[name].add(data, PADDED, matrices[name]))
            )
            stream.copy(kept[-1][0], result)
    stream.synchronize()
    for result, expected in kept:
        assert_array_equal(result.numpy(), expected)


def test_matrices_and_mappings_come_in_many_forms(device: str) -> None:
    warp, data = Warp(SIZE, 1, device), noise(PADDED.nbytes)
    frames, matrix = MappingProxyType(dict.fromkeys("ba", Frame(data, *PADDED))), np.float32(TILTED)
    for form in (matrix.tolist(), np.float64(matrix), np.asfortranarray(matrix), matrix.astype(">f4")):
        results = warp.process(frames, MappingProxyType({"a": form, "b": matrix.T}))
        assert list(results) == ["b", "a"]
        assert_array_equal(results["a"].numpy()[0, 6:], expected_warp(data, PADDED, matrix))
    for wrong in ({1: frames["a"]}, {"a": data}, {"a": results["a"]}, [frames["a"]]):
        with pytest.raises(tiercel.Error, match="a dict of Frames"):
            warp.process(wrong, {"a": matrix})


def test_a_refused_call_leaves_the_history(device: str) -> None:
    warp, recorder, data = Warp(SIZE, 2, device), Recorder(2), noise(PADDED.nbytes)
    good = Frame(data, *PADDED)
    for frame, matrix, message in [
        (Frame(data[:-1], *PADDED), TILTED, "has 3963 bytes.*needs 3964"),
        (Frame(data, 31, 20, 31, 620), TILTED, "even sides"),
        (Frame(data, 30, 20, 28, 600), TILTED, "stride"),
        (Frame(data, 30, 20, 30, 100), TILTED, "inside its luma"),
        (Frame(data.astype(np.float32), *PADDED), TILTED, "must be uint8"),
        (good, TILTED[:2], "3x3"),
        (good, TILTED.ravel(), "3x3"),
        (good, None, "no matrix"),
    ]:
        with pytest.raises(tiercel.Error, match=message):
            warp.process({"a": good, "b": frame}, {"a": -TILTED.T} | ({} if matrix is None else {"b": matrix}))
        assert_array_equal(warp.process({"a": good}, {"a": TILTED})["a"].numpy(), recorder.add(data, PADDED, TILTED))


def test_a_saved_warp_keeps_its_options(device: str, tmp_path: Path) -> None:
    Warp(SIZE, 3, device, fill=(1, 2, 3), cameras=1).save(tmp_path / "w.engine")
    warp, recorder, data = Warp.load(tmp_path / "w.engine", device), Recorder(3), noise(PADDED.nbytes)
    assert (warp.size, warp.history) == (SIZE, 3)
    for matrix in (TILTED * np.float32([[2], [1], [1]]), np.zeros((3, 3), np.float32), TILTED):
        result = warp.process({"a": Frame(data, *PADDED)}, {"a": matrix})["a"]
        assert_array_equal(result.numpy(), recorder.add(data, PADDED, matrix, (1, 2, 3)))
    tiercel.build(model("(float x) => (float y) { y = Neg(x) }")).save(tmp_path / "m.engine")
    with pytest.raises(tiercel.Error, match="not a saved warp"):
        Warp.load(tmp_path / "m.engine")


def test_bilinear_sampling_is_a_resize(device: str) -> None:
    data, (across, down) = noise(60, 60), (60 / SIZE[0], 40 / SIZE[1])
    matrix = [[across, 0, across / 2 - 0.5], [0, down, down / 2 - 0.5], [0, 0, 1]]
    result = Warp(SIZE, 1, device, sampling="bilinear", cameras=1).process({"a": Frame(data, 60, 40)}, {"a": matrix})
    assert_allclose(result["a"].numpy()[0, 1], resized(data[:40], *SIZE[::-1])[1::2, ::2], atol=0.51)


DRIVING = model("""(uint8[1,12,9,22] road, float[1,12,9,22] wide, float[1] memory)
    => (float[1,12,9,22] y, float[1] next) {
    r = Cast<to=1>(road)  both = Sub(r, wide)  y = Add(both, memory)
    one = Constant<value_float=1.0>()  next = Add(memory, one) }""")


def test_a_warp_in_front_of_a_model(device: str) -> None:
    warps = {"road": tiercel.CameraWarp(PADDED, history=3), "wide": tiercel.CameraWarp(history=2)}
    built = tiercel.build(DRIVING, device=device, warps=warps, state={"memory": "next"})
    assert [kernel["kind"] for kernel in built.describe()["kernels"]].count("Warp") == 1
    engine = tiercel.load(built.serialize(), device=device)
    assert [info.name for info in engine.inputs] == ["road", "wide", "road.matrix", "wide.matrix", "wide.layout"]
    context, tight = engine.create_context(), FrameLayout.tight(34, 22)
    for _ in range(2):
        road, wide = Recorder(3), Recorder(2)
        for step in range(5):
            data, matrix = noise(PADDED.nbytes, seed=step), TILTED + step / 64
            inputs = {
                "road": data,
                "wide": data,
                "road.matrix": matrix,
                "wide.matrix": TILTED,
                "wide.layout": np.int32(tight),
            }
            with pytest.raises(tiercel.Error, match="at least 3964"):
                context.infer(inputs | {"road": data[:-1]})
            if step % 2:
                result = context.infer(inputs)["y"]
            else:
                for name, array in inputs.items():
                    context.bind(name, tiercel.Tensor.from_numpy(array, device))
                context.enqueue()
                result = context.output("y").numpy()
            expected = road.add(data, PADDED, matrix).astype(np.float32) - wide.add(data, tight, TILTED) + step
            assert_array_equal(result, expected)
        context.reset()
    with pytest.raises(tiercel.Error, match="fixed shape"):
        tiercel.build(DRIVING, device=device, warps={"memory": tiercel.CameraWarp()})


def test_the_command_reads_a_file_or_a_pipe(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    frames = noise(3, 3968)
    Path("née 1.NV12").write_bytes(frames.tobytes())
    layout = ["--frame-size", "60x40", "--stride", 64, "--uv-offset", 2688, "--matrix", ",".join(map(str, TILTED.flat))]
    command("warp", "--save", "w.engine", "--size", "44x18", "--history", 3)
    command("warp", "née 1.NV12", *layout, "--size", "44x18", "--history", 3, "--output-dir", "a", "--preview", "p.png")
    assert (
        "3 of 60x40"
        in command("warp", "-", *layout, "--load", "w.engine", "--output-dir", "b", stdin=frames.tobytes())[0]
    )
    recorder = Recorder(3)
    for number, frame in enumerate(frames):
        expected = recorder.add(frame, PADDED, TILTED)
        for folder in "ab":
            assert_array_equal(np.load(f"{folder}/{number:06}.npy"), expected, strict=True)
    assert Image.open("p.png").size == (96, 18)
    assert (
        "ends 32 bytes into a frame"
        in command("warp", "-", *layout, "--preview", "p.png", stdin=bytes(4000), status=1)[1]
    )
    assert "no frames" in command("warp", "-", *layout, "--preview", "p.png", status=1)[1]
    assert "--frame-size" in command("warp", "née 1.NV12", "--preview", "p.png", status=1)[1]
    assert "what to write" in command("warp", "-", *layout, status=2)[1]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
def test_the_command_reads_a_video(tmp_path: Path) -> None:
    video, preview = tmp_path / "odd: é.mkv", tmp_path / "p.png"
    source = ["-f", "lavfi", "-i", "color=0xE07020:size=66x48,format=yuv444p,scale=65:47", "-frames:v", "4"]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-c:v", "ffv1", f"file:{video}"], check=True)
    assert "4 of 64x46" in command("warp", video, "--preview", preview)[0]
    assert_allclose(np.asarray(Image.open(preview))[100, 100], (0xE0, 0x70, 0x20), atol=4)
    printed, complaints = command("warp", video, "--preview", preview, "--max-frames", 2)
    assert ("2 of 64x46" in printed, complaints) == (True, "")


def test_a_padded_buffer_is_not_taken_as_tight(tmp_path: Path) -> None:
    padded = noise(FrameLayout.qualcomm_bytes(60, 40))
    with pytest.raises(tiercel.Error, match="pass stride and uv_offset"):
        Frame(padded, 60, 40)
    with pytest.raises(tiercel.Error, match="pass uv_offset"):
        Frame(padded, 60, 40, stride=128)
    assert Frame(padded[: 64 * 60], 60, 40, stride=64).layout == (60, 40, 64, 64 * 40)
    padded.tofile(tmp_path / "f.nv12")
    flags = ["--frame-size", "60x40", "--max-frames", 1, "--preview", tmp_path / "p.png"]
    assert "give --qualcomm" in command("warp", tmp_path / "f.nv12", *flags, status=1)[1]
    assert "1 of 60x40" in command("warp", tmp_path / "f.nv12", "--qualcomm", *flags)[0]


def test_a_result_is_read_only_once_its_stream_has_written_it(device: str) -> None:
    warp, stream, data = Warp(SIZE, 1, device, cameras=1), tiercel.Stream(device), noise(PADDED.nbytes)
    large = [tiercel.Tensor((1 << 26,), np.uint8, device) for _ in range(2)]
    frames = {"a": Frame(tiercel.Tensor.from_numpy(data, device), *PADDED)}
    for matrix in (TILTED, TILTED.T):
        stream.copy(*large)  # It keeps the warp waiting.
        result, copy = warp.process(frames, {"a": matrix}, stream)["a"], np.empty((1, 12, 9, 22), np.uint8)
        if device == "cpu":
            copy[:] = np.from_dlpack(result)
        else:
            tiercel.copy(copy, result)
        assert_array_equal(copy[0, 6:], expected_warp(data, PADDED, matrix))


@pytest.mark.gpu
def test_a_frame_is_read_only_once_pytorch_has_written_it() -> None:
    torch = pytest.importorskip("torch")
    warp, buffer = Warp(SIZE, 1, "cuda", cameras=1), torch.zeros(PADDED.nbytes, dtype=torch.uint8, device="cuda")
    frames = {"a": Frame(buffer, *PADDED)}
    for seed in range(3):
        source = torch.tensor(data := noise(PADDED.nbytes, seed=seed), device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            buffer.copy_(source)
            result = warp.process(frames, {"a": TILTED})["a"]
        assert_array_equal(result.numpy()[0, 6:], expected_warp(data, PADDED, TILTED))
