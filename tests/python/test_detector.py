"""The Detector, on models of each layout that answer with known boxes, and whose scores show what they were fed."""

from __future__ import annotations

import json
import shutil

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from PIL import Image
from samples import model
from scenes import MEAN, STD, command, noise, resized_bytes

import tiercel
from tiercel import Preprocess
from tiercel.vision import Detector, Picture, VideoReader, VideoWriter

WIDTH, HEIGHT, CELLS = 96, 64, 96 + 24 + 6
NAMES = ["cat", 'potter\'s "wheel"', "éclair"]
ULTRALYTICS = {"names": str(dict(enumerate(NAMES))), "stride": "32"}
# In the network's pixels, with a score and a class. The second lies under the first, and the last is too faint.
RAW = np.float32([
    [20, 12, 50, 40, 0.9, 1], [21, 12, 51, 41, 0.8, 1], [21, 13, 50, 40, 0.7, 2], [60, 20, 110, 45, 0.6, 0],
    [5, 15, 15, 30, 0.1, 0],
])  # fmt: skip
FINAL = np.delete(RAW, 1, 0)
UNITS = np.float32([WIDTH, HEIGHT] * 2)
WIDE, TALL = noise(100, 240, 3), noise(130, 70, 3)


def answering(path, outputs, metadata=None, opset=17, shape=(1, 3, HEIGHT, WIDTH), inputs=()):
    """The outputs are constants, but float ones come through the image, so that nothing behind them is folded."""
    nodes = [
        helper.make_node("ReduceMin", ["images"], ["least"], keepdims=0),
        helper.make_node("Sub", ["least"] * 2, ["zero"]),
    ]
    for name, value in outputs.items():
        op, operands = ("Add", ["zero"]) if value.dtype == np.float32 else ("Identity", [])
        nodes.append(helper.make_node(op, [f"{name}.value", *operands], [name]))
    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info("images", 1, shape), *inputs],
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in outputs.items()
        ],
        [numpy_helper.from_array(value, f"{name}.value") for name, value in outputs.items()],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    helper.set_model_props(proto, metadata or {})
    onnx.save(proto, path)
    return path


def centred(rows):
    return np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]])


def by_class(rows):
    return np.eye(3)[rows[:, 5].astype(int)] * rows[:, 4:5]


def table(count, *columns):
    rows = np.hstack(columns)
    return np.float32(np.pad(rows, [(count - len(rows), 0), (0, 0)])[None, ::-1])


def with_objectness(boxes):
    return boxes, np.full((5, 1), 0.95), by_class(RAW) / 0.95


def yolox_rows():
    """The boxes come from the last cells: those of stride 32, in two rows of three."""
    cells = np.float32([(i % 3, i // 3) for i in range(1, 6)])
    rows = np.hstack(with_objectness(np.hstack([centred(RAW)[:, :2] / 32 - cells, np.log(centred(RAW)[:, 2:] / 32)])))
    return np.float32(np.pad(rows, [(CELLS - 5, 0), (0, 0)])[None])


def queries(logits):
    return {"logits": np.float32([logits]), "pred_boxes": np.float32([centred(FINAL) / UNITS])}


SHARES = by_class(FINAL).clip(1e-9)
LISTS = {"labels": np.int64([FINAL[:, 5]]), "boxes": FINAL[None, :, :4], "scores": FINAL[None, :, 4]}
YOLOV8 = {"output0": table(CELLS, centred(RAW), by_class(RAW)).transpose(0, 2, 1)}
PLAIN = {"preprocess": Preprocess()}
# By name: the layout, its fit, the outputs, the metadata, and what the user must say.
CASES = {
    "v5": ("yolov5", "letterbox", {"output0": table(3 * CELLS, *with_objectness(centred(RAW)))}, ULTRALYTICS, {}),
    "v8": ("yolov8", "letterbox", YOLOV8, ULTRALYTICS, {}),
    "v8 with masks": (
        "yolov8",
        "letterbox",
        {
            "output0": table(CELLS, centred(RAW), by_class(RAW), np.ones((5, 2))).transpose(0, 2, 1),
            "output1": np.ones((1, 2, 4, 4), "f4"),
        },
        ULTRALYTICS | {"task": "segment"},
        {},
    ),
    "v10": ("yolo_end_to_end", "letterbox", {"output0": table(300, FINAL)}, ULTRALYTICS, {}),
    "v7": (
        "yolov7_end_to_end",
        "letterbox",
        {"output": table(4, np.zeros((4, 1)), FINAL[:, [0, 1, 2, 3, 5, 4]])[0]},
        {},
        {"layout": "yolov7_end_to_end"},
    ),
    "x": ("yolox", "top_left", {"output": yolox_rows()}, {}, {"layout": "yolox"}),
    "x decoded": (
        "yolox_decoded",
        "top_left",
        {"output": table(CELLS, *with_objectness(centred(RAW)))},
        {},
        {"layout": "yolox_decoded"},
    ),
    "detr": (
        "detr",
        "stretch",
        queries(np.log(np.hstack([SHARES, 1 - FINAL[:, 4:5]]))),
        {"detector_layout": "detr"},
        {},
    ),
    "rtdetr": ("rtdetr", "stretch", queries(np.log(SHARES / (1 - SHARES))), {}, {"layout": "rtdetr"}),
    "rtdetr by ultralytics": (
        "rtdetr_ultralytics",
        "stretch",
        {"output0": table(300, centred(FINAL) / UNITS, by_class(FINAL))},
        ULTRALYTICS | {"description": "Ultralytics rt-detr-l model"},
        {},
    ),
    "lists": ("boxes", "stretch", LISTS, {}, PLAIN),
    "unnamed lists": ("boxes", "stretch", {f"out{i}": x[0] for i, x in enumerate(LISTS.values())}, {}, PLAIN),
    "five columns": ("boxes", "stretch", {"dets": FINAL[None, :, :5], "labels": LISTS["labels"]}, {}, PLAIN),
    "counted": (
        "boxes",
        "letterbox",
        {
            "num_dets": np.int32([[3]]),
            "det_boxes": LISTS["boxes"],
            "det_scores": np.float32([[0.9, 0.7, 0.6, 1]]),
            "det_classes": np.int32(LISTS["labels"]),
        },
        {},
        {"preprocess": Preprocess(fit="letterbox")},
    ),
    "tensorflow": (
        "tensorflow",
        "stretch",
        {
            "detection_boxes": (LISTS["boxes"] / UNITS)[..., [1, 0, 3, 2]],
            "detection_scores": LISTS["scores"],
            "detection_classes": FINAL[None, :, 5],
        },
        {},
        PLAIN | {"layout": "tensorflow"},
    ),
}


def in_picture(boxes, picture, fit):
    size, room = np.array(picture.shape[1::-1]), np.array([WIDTH, HEIGHT])
    exact = size * (room / size).min()
    used = {"stretch": room, "letterbox": exact.round(), "top_left": np.floor(exact + 1e-9)}[fit]
    margin = (room - used) // 2 if fit == "letterbox" else 0
    return ((boxes.reshape(-1, 2) - margin) * size / used).clip(0, size).reshape(-1, 4)


def check(found, picture, fit, rows=FINAL[:3]):
    assert_allclose(found.boxes, in_picture(rows[:, :4], picture, fit), atol=0.01)
    assert_allclose(found.scores, rows[:, 4], atol=1e-4)
    assert found.classes.tolist() == rows[:, 5].tolist()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=pytest.mark.gpu)])
def test_each_layout_gives_boxes_in_the_pictures_pixels(device, tmp_path, case, precision):
    layout, fit, outputs, metadata, options = CASES[case]
    detector = Detector(
        answering(tmp_path / "m.onnx", outputs, metadata), device=device, precision=precision, **options
    )
    assert detector.layout == layout
    for picture in (WIDE, TALL, WIDE):
        found = detector.detect(picture)
        check(found, picture, fit)
        assert found.names == [NAMES[i] if "names" in metadata else str(i) for i in (1, 2, 0)]


@pytest.mark.parametrize("opset", [9, 11, 13])
@pytest.mark.parametrize("case", ["v8", "rtdetr"])
def test_the_decoding_follows_the_models_opset(tmp_path, case, opset):
    _, fit, outputs, metadata, options = CASES[case]
    check(Detector(answering(tmp_path / "m.onnx", outputs, metadata, opset), **options).detect(WIDE), WIDE, fit)


def test_options_change_what_is_kept(device, tmp_path):
    path = answering(tmp_path / "m.onnx", YOLOV8, ULTRALYTICS | {"imgsz": "[64, 96]"}, shape=("N", 3, "H", "W"))
    for options, rows in [
        ({"iou": 0.95}, RAW[:4]),
        ({"threshold": 0.05}, FINAL),
        ({"max_detections": 2}, FINAL[:2]),
        ({"max_detections": 2**31 - 1}, FINAL[:3]),
        ({"threshold": 1}, RAW[:0]),
    ]:
        check(Detector(path, device=device, **options).detect(TALL), TALL, "letterbox", rows)
    detector = Detector(path, device=device, names=["a", "b", "c"])
    assert detector.detect(Picture(noise(150, 240), "nv12")).names == ["b", "c", "a"]
    check(detector.detect(WIDE[..., 0]), WIDE, "letterbox")


@pytest.mark.parametrize(
    ("fit", "shape"), [("stretch", (192, 431)), ("letterbox", (216, 384)), ("letterbox", (320, 90))]
)
def test_a_picture_that_shrinks_by_a_whole_factor_gives_what_it_does_on_the_device(device, tmp_path, fit, shape):
    (tmp_path / "m.onnx").write_bytes(model(
        """(float[1,3,64,96] images) => (float[1,1,6] rows) {
        squares = Mul(images, images)  mean = ReduceMean<keepdims=0>(squares)  score = Mul(mean, choice)
        rows = Add(score, box) }""",
        choice=np.float32([[[0, 0, 0, 0, 1, 0]]]), box=np.float32([[[20, 12, 50, 40, 0, 1]]]),
    ))  # fmt: skip
    detector = Detector(
        tmp_path / "m.onnx", device=device, layout="yolo_end_to_end", preprocess=Preprocess(fit=fit), threshold=0
    )
    scores = []
    for pixels in (noise(*shape, 3), noise(*shape, 3) // 2):
        scores += list(detector.detect(pixels).scores)
        assert_allclose(scores[-1:], detector.detect(tiercel.Tensor.from_numpy(pixels, device)).scores, rtol=1e-6)
    assert scores[0] > 2 * scores[1] > 0


def test_rtdetr_is_told_the_size(device, tmp_path):
    (tmp_path / "m.onnx").write_bytes(model(
        """(float[N,3,64,96] images, int64[N,2] orig_target_sizes)
        => (int64[1,4] labels, float[N,4,4] boxes, float[1,4] scores) {
        size = Cast<to=1>(orig_target_sizes)  both = Concat<axis=1>(size, size)  boxes = Mul(shares, both)
        labels = Identity(classes)  scores = Identity(ratings) }""",
        shares=LISTS["boxes"] / UNITS, classes=LISTS["labels"], ratings=LISTS["scores"],
    ))  # fmt: skip
    check(Detector(tmp_path / "m.onnx", device=device).detect(TALL), TALL, "stretch")


# One box, whose score is a mean of the input's first channel that weighs each pixel by its square.
PROBE = """(float[1,3,{size}] image, int64[1,{size}] pixel_mask) => (float[1,1,2] logits, float[1,1,4] pred_boxes) {{
    first = Gather<axis=1>(image, zero)  mask = Cast<to=1>(pixel_mask)  seen = Mul(first, mask)
    squares = Mul(seen, seen)  mean = ReduceMean(squares)  logits = Mul(mean, choice)
    pred_boxes = Identity(box) }}"""


def probe(path, size):
    constants = {"zero": np.int64(0), "choice": np.float32([1, 0]), "box": np.full((1, 1, 4), 0.5, "f4")}
    proto = onnx.load_from_string(model(PROBE.format(size=size), **constants))
    helper.set_model_props(proto, {"image_sides": "[40, 80]", "id2label": json.dumps({"0": "é"})})
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize(("size", "seen"), [("64,96", [(64, 96)] * 3), ("H,W", [(33, 80), (74, 40), (40, 60)])])
def test_detr_sees_what_its_own_pipeline_shows_it(device, tmp_path, size, seen):
    detector = Detector(probe(tmp_path / "m.onnx", size), layout="detr", device=device)
    for picture, shape in 2 * list(zip([WIDE, TALL, noise(20, 30, 3)], seen, strict=True)):
        found = detector.detect(picture)
        red = (resized_bytes(picture[..., 0], *shape) / 255 - MEAN[0]) / STD[0]
        assert_allclose(found.scores, [1 / (1 + np.exp(-np.mean(red**2)))], atol=1e-5)
        assert_allclose(found.boxes, [np.multiply(picture.shape[1::-1] * 2, [0.25, 0.25, 0.75, 0.75])], atol=1e-3)
        assert found.names == ["é"]


@pytest.mark.parametrize(("case", "value"), [("v8", (114 + 30) / 2 / 255), ("x", (114 + 90) / 2)])
def test_the_yolos_pad_and_scale_in_their_own_ways(tmp_path, case, value):
    layout, _, outputs, metadata, _ = CASES[case]
    proto = onnx.load(answering(tmp_path / "m.onnx", outputs, metadata))
    # The answer is right only where the first channel's mean is `value`.
    proto.graph.node[0].CopyFrom(helper.make_node("ReduceMean", ["first"], ["mean"], keepdims=0))
    proto.graph.node[1].CopyFrom(helper.make_node("Sub", ["mean", "value"], ["zero"]))
    proto.graph.node.insert(0, helper.make_node("Gather", ["images", "channel"], ["first"], axis=1))
    proto.graph.initializer.extend(
        [numpy_helper.from_array(np.float32(value), "value"), numpy_helper.from_array(np.int64(0), "channel")]
    )
    onnx.save(proto, tmp_path / "m.onnx")
    found = Detector(tmp_path / "m.onnx", layout=layout).detect(np.full((64, 192, 3), (30, 60, 90), np.uint8))
    assert_allclose(found.scores, FINAL[:3, 4], atol=1e-3)


def test_what_is_not_certain_is_not_guessed(tmp_path):
    path = tmp_path / "m.onnx"
    for case, options, message in [
        ("x", {}, r"(?s)for certain.*yolov5.*yolox .*yolox_decoded"),
        ("rtdetr", {}, r"(?s)for certain.*detr .*rtdetr "),
        ("tensorflow", PLAIN, r"(?s)for certain.*boxes .*tensorflow"),
        ("lists", {}, "give the preprocessing"),
        ("v8", {}, "name the layout 'yolov8'"),
        ("v8", {"layout": "detr"}, r"but the model gives 'output0' \[1, 7, 126\]"),
        ("v8", {"layout": "yolo"}, r"(?s)not a detector's layout.*yolov5"),
        ("v8", {"layout": "yolov8", "names": ["a", "b"]}, "2 names, but the detector scores 3"),
        ("v8", {"layout": "yolov8", "size": (32, 32)}, "fixed at 96x64"),
        ("v8", {"layout": "yolov8", "threshold": 25}, "from 0 to 1"),
        ("v10", {"layout": "yolo_end_to_end", "iou": 0.5}, "takes no IoU"),
    ]:
        with pytest.raises(tiercel.Error, match=message):
            Detector(answering(path, CASES[case][2]), **options)
    for arguments, message in [
        ({"outputs": {"y": np.zeros((1, 10), "f4")}}, "none of a detector's layouts"),
        ({"shape": (1, 3, "H", "W")}, "give a size"),
        ({"shape": (4, 3, 64, 96)}, "4 images at once"),
        ({"metadata": {"names": "{0: cat}"}}, "entry 'names'"),
        ({"metadata": ULTRALYTICS | {"task": "obb"}}, "upright boxes"),
        ({"inputs": [helper.make_tensor_value_info("limit", 1, [])]}, "nothing to give the input 'limit'"),
    ]:
        with pytest.raises(tiercel.Error, match=message):
            Detector(answering(path, **({"outputs": YOLOV8, "metadata": ULTRALYTICS} | arguments)))
    tiercel.build(path).save(tmp_path / "m.engine")
    with pytest.raises(tiercel.Error, match="give it the ONNX model"):
        Detector(tmp_path / "m.engine")


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_command_on_images(tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(WIDE).save(folder / "10 é.png")
    Image.fromarray(TALL).save(folder / "9.webp")
    (folder / "notes.txt").write_text("no image")
    (tmp_path / "names.txt").write_bytes("\ufeffa\r\nb c\r\né\r\n\r\n".encode())
    flags = ["--model", answering(tmp_path / "m.onnx", YOLOV8, ULTRALYTICS), "--output-dir", tmp_path]
    assert "notes.txt" in command("detect", folder, *flags, "--names", tmp_path / "names.txt")[1]
    for line, picture in zip(lines_of(tmp_path / "detections.jsonl"), (TALL, WIDE), strict=True):
        assert_allclose(
            [x["box"] for x in line["detections"]], in_picture(FINAL[:3, :4], picture, "letterbox"), atol=0.02
        )
        assert [(x["name"], x["class"], x["score"]) for x in line["detections"]] == [
            ("b c", 1, 0.9),
            ("é", 2, 0.7),
            ("a", 0, 0.6),
        ]
    assert sorted(path.name for path in (tmp_path / "detections").iterdir()) == ["10 é.png", "9.webp.jpg"]
    drawn = np.asarray(Image.open(tmp_path / "detections/10 é.png"))
    assert 0.02 < (drawn != WIDE).any(2).mean() < 0.3

    printed, _ = command(
        "detect", folder / "9.webp", *flags, "--json", "--no-draw", "--threshold", 0.8, "--preprocess", "stretch"
    )
    assert_allclose(
        [x["box"] for x in json.loads(printed)["detections"]], in_picture(RAW[:1, :4], TALL, "stretch"), atol=0.02
    )
    assert not (tmp_path / "detections.png").exists()
    (folder / "1.png").write_bytes((folder / "10 é.png").read_bytes()[:500])
    assert "the results of 2 frames are kept" in command("detect", folder, *flags, status=1)[1]
    assert "destroy an input" in command("detect", tmp_path / "detections", *flags, status=1)[1]
    assert "No such file" in command("detect", tmp_path / "absent.jpg", *flags, status=1)[1]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_the_command_keeps_what_a_truncated_video_has(tmp_path):
    with VideoWriter(tmp_path / "a.mkv") as video:
        for number in range(40):
            video.write(noise(100, 240, 3, seed=number), number / 20)
    whole = (tmp_path / "a.mkv").read_bytes()
    (tmp_path / "a.mkv").write_bytes(whole[: len(whole) // 2])
    flags = ["--model", answering(tmp_path / "m.onnx", YOLOV8, ULTRALYTICS), "--output-dir", tmp_path]
    assert "cut short" in command("detect", tmp_path / "a.mkv", *flags, status=1)[1]
    lines = lines_of(tmp_path / "detections.jsonl")
    assert 10 < len(lines) == len(list(VideoReader(tmp_path / "detections.mp4"))) < 30
    assert all(len(line["detections"]) == 3 for line in lines)
