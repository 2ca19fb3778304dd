"""Packages that use ONNX Runtime inside give the same results on the stand-in, unedited."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.doors

MAGIKA = """
import json, pathlib, magika
files = [pathlib.Path(json.__file__), pathlib.Path(magika.__file__).parent / "config" / "content_types_kb.min.json"]
results = magika.Magika().identify_paths(files)
print(json.dumps([[str(result.output.label), result.score] for result in results]))
"""
RAPID_OCR = """
import json, cv2, numpy as np, rapidocr_onnxruntime
picture = np.full((200, 640, 3), 255, np.uint8)
for row, line in enumerate(["Falcons hunt by day", "Platform 9, 17:45"]):
    cv2.putText(picture, line, (20, 70 + 80 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3)
lines, _ = rapidocr_onnxruntime.RapidOCR()(picture)
print(json.dumps([[[box, text], float(score)] for box, text, score in lines]))
"""


@pytest.mark.parametrize(
    ("package", "script"), [("magika", MAGIKA), ("rapidocr_onnxruntime", RAPID_OCR)], ids=["magika", "ocr"]
)
def test_a_package_gives_the_same_results(package, script, tmp_path):
    pytest.importorskip(package)
    (tmp_path / "script.py").write_text(script + "import onnxruntime\nprint(onnxruntime.__name__)")

    def results(runtime, *launcher):
        done = subprocess.run(
            [sys.executable, *launcher, tmp_path / "script.py"], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        printed, name = done.stdout.splitlines()
        assert name == runtime
        return json.loads(printed)

    expected = results("onnxruntime")
    assert len(expected) >= 2
    got = results("tiercel.compat.onnxruntime", "-m", "tiercel.compat", "--onnxruntime")
    assert got == [[answer, pytest.approx(score, abs=1e-4)] for answer, score in expected]
