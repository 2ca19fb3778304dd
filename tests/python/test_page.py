"""`tiercel page`: its guards over HTTP, and its clicks in a real browser."""

from __future__ import annotations

import http.client
import json
import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from scenes import PROGRAM, noise
from tracker_models import write_tracker

from tiercel.vision import Prompt, Tracker, VideoReader, VideoWriter

FRAMES = [noise(5, 7, 3, seed=seed).repeat(40, 0).repeat(40, 1) for seed in range(6)]


@pytest.fixture
def address(tmp_path):
    Image.fromarray(FRAMES[0]).save(tmp_path / "named.png")
    (scratch := tmp_path / "scratch").mkdir()
    words = [PROGRAM, "page", tmp_path / "named.png", "--model", write_tracker(tmp_path), "--device", "cpu"]
    environment = os.environ | {"TIERCEL_PYTHON": sys.executable, "TMPDIR": str(scratch)}
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=environment) as server:
        yield urlsplit(server.stdout.readline().strip())
        server.terminate()
    assert (server.returncode, list(scratch.iterdir())) == (0, [])


def ask(address, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(address.netloc)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_only_the_token_opens_it_and_no_path_does(address, tmp_path):
    assert address.hostname == "127.0.0.1"
    token = address.query
    assert ask(address, "GET", f"/?{token}")[0] == 200
    for method, path in [("GET", "/"), ("GET", "/?token=%C3%A9"), ("POST", "/current"), ("POST", f"/open?{token}x")]:
        assert ask(address, method, path)[0] == 403
    assert ask(address, "GET", f"/?{token}", Host="elsewhere.example")[0] == 403
    for method, path in [("GET", f"{tmp_path}/named.png"), ("GET", "/../_server.py"), ("POST", "/_show")]:
        assert ask(address, method, f"{path}?{token}")[0] == 404
    assert ask(address, "POST", f"/open?{token}", **{"Content-Length": str(1 << 40)})[0] == 413
    for body in ("{", "[1]", '{"number": 1}', '{"number": 1, "points": "x"}', '{"path": "a.png"}'):
        assert ask(address, "POST", f"/prompt?{token}", body)[0] == 400
    status, message = ask(address, "POST", f"/open?{token}&name=../notes.txt", b"no image")
    assert (status, "notes.txt" in message) == (400, True)
    assert json.loads(ask(address, "POST", f"/current?{token}")[1])["name"] == "named.png"


def test_clicking_and_playing_in_a_browser(address, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    if not (chromium := shutil.which("chromium")) or not shutil.which("ffmpeg"):
        pytest.skip("needs chromium and ffmpeg")
    video = tmp_path / "<b>a & b.mp4"
    with VideoWriter(video) as writer:
        for number, frame in enumerate(FRAMES):
            writer.write(frame, number / 25)

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        requests, problems = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", problems.append)
        page.goto(address.geturl())
        playwright.expect(page.locator("#status")).to_have_text("named.png")
        assert page.locator("#play").is_disabled()
        page.locator("#file").set_input_files(video)
        playwright.expect(page.locator("#status")).to_have_text(f"{video.name}, frame 1 of 6")

        def settled():
            playwright.expect(page.locator("body")).to_have_attribute("aria-busy", "false")
            return page.evaluate("view")

        canvas, box = page.locator("canvas"), page.locator("canvas").bounding_box()
        canvas.click(position={"x": 40, "y": 80})
        canvas.click(position={"x": 200, "y": 30}, button="right")
        settled()
        page.click("#add")
        page.mouse.move(box["x"] + 150, box["y"] + 160)
        page.mouse.down()
        page.mouse.move(box["x"] + 20, box["y"] + 30)
        page.mouse.up()
        prompts = settled()["prompts"]
        assert np.allclose([*prompts["1"]["points"], *prompts["1"]["background"]], [(40, 80), (200, 30)], atol=1.5)
        assert np.allclose(prompts["2"]["box"], (20, 30, 150, 160), atol=1.5)
        page.click("#play")
        playwright.expect(page.locator("#status")).to_contain_text("frame 6 of 6")
        shown = settled()["objects"]
        pixels = page.evaluate("[...pen.getImageData(0, 0, canvas.width, canvas.height).data]")
        page.click("#remove")
        assert list(settled()["objects"]) == ["1"]
    assert problems == []
    assert {urlsplit(url).netloc for url in requests if not url.startswith("data:")} == {address.netloc}

    tracker = Tracker(tmp_path, device="cpu")
    for number, frame in enumerate(VideoReader(video)):
        segments = tracker.step(frame, {} if number else {int(key): Prompt(**value) for key, value in prompts.items()})
    for number, segment in segments.items():
        switches = np.bincount(shown[str(number)]["runs"], minlength=segment.mask.size + 1)
        assert np.array_equal(switches.cumsum()[:-1] % 2, segment.mask.ravel())
    change = abs(np.reshape(pixels, (200, 280, 4))[..., :3] - frame.pixels).sum(2)
    is_tinted = segments[1].mask | segments[2].mask
    assert np.median(change[~is_tinted]) < 10 < 40 < np.median(change[is_tinted])
