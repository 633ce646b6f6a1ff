import base64
import http.client
import io
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from subprocess import PIPE
from urllib.request import urlopen

import numpy as np
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scenes import photo

from frcnn.config import override
from frcnn.deploy.server.app import create_app
from frcnn.deploy.server.upload import MAX_BODY
from frcnn.inference.engines.protocol import Output
from frcnn.media.image import EXAMPLE


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(starter):
    with serving(create_app(starter)) as port:
        yield port


def ask(port, path, body=None, headers=()):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, dict(headers))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def png(width):
    Image.fromarray(photo(width, 120)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def form(*parts):
    """A body and its headers, from (name, value) pairs. Bytes are sent as files."""
    body = b""
    for name, value in parts:
        file, content = (
            ('; filename="a"', value) if isinstance(value, bytes) else ("", value.encode())
        )
        head = f'--x\r\nContent-Disposition: form-data; name="{name}"{file}\r\n\r\n'
        body += head.encode() + content + b"\r\n"
    return body + b"--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"}


def as_json(**fields):
    return json.dumps(fields).encode(), {"Content-Type": "application/json"}


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.png", content)
    return buffer.getvalue()


PNG = png(150)
BASE64 = base64.b64encode(PNG).decode()


def test_routes(port, starter):
    assert ask(port, "/health") == (200, {"status": "ok"})
    model = ask(port, "/model")[1]
    assert model["classes"] == list(starter.classes)
    assert model["min_score"] == starter.config.min_score
    assert ask(port, "/detect", PNG) == (200, starter(io.BytesIO(PNG)).to_dict())


def test_a_threshold_counts_wherever_it_is_sent(port, starter):
    expected = starter(io.BytesIO(PNG), 0.1).to_dict()
    assert expected != starter(io.BytesIO(PNG)).to_dict()
    for request in (
        ("/detect?min_score=0.1", PNG),
        ("/detect?min_score=0.1", *form(("f", PNG))),
        ("/detect", *form(("min_score", "0.1"), ("f", PNG))),
        ("/detect?min_score=.1", *form(("f", PNG), ("min_score", "0.10"))),
        ("/detect", *as_json(image=BASE64, min_score=0.1)),
        ("/detect?min_score=0.1", *as_json(image=f"data:image/png;base64,{BASE64}")),
    ):
        assert ask(port, *request) == (200, expected)


@pytest.mark.filterwarnings("ignore:Of a TIFF")
def test_what_cannot_be_used_is_refused_by_name(port):
    page = Image.new("RGB", (40, 40))
    page.save(pages := io.BytesIO(), "TIFF", save_all=True, append_images=[page])
    for cause, *request in (
        ("'conf' is not a setting", "/detect?conf=0.3", PNG),
        ("'tile' is not a setting", "/detect", *form(("f", PNG), ("tile", "512"))),
        ("'iou' is not a setting", "/detect", *as_json(image=BASE64, iou=0.5)),
        ("'min_score' is not a setting", "/preview?min_score=0.3", PNG),
        ("more than once", "/detect?min_score=0.2", *form(("f", PNG), ("min_score", "0.3"))),
        ("from 0 to 1", "/detect?min_score=nan", PNG),
        ("from 0 to 1", "/detect", *as_json(image=BASE64, min_score=True)),
        ("2 files", "/detect", *form(("f", PNG), ("f", PNG))),
        ("0 files", "/detect", *form(("f", "photo.png"))),
        ("malformed", "/detect", b"junk", {"Content-Type": "multipart/form-data"}),
        ("zip", "/detect", zipped(PNG)),
        ("zip", "/detect", *form(("f", zipped(PNG)))),
        ("2 pages", "/detect", pages.getvalue()),
        ("base64 text", "/detect", BASE64.encode()),
        ("not JSON with", "/detect", *as_json(image=[BASE64])),
        ("not JSON with", "/detect", *as_json(image="photo.png")),
        ("URL-encoded", "/detect", b"min_score=0.3&image=photo.png"),
        ("no image", "/detect", b""),
        ("not an image", "/detect", b"/photos/a.jpg"),
    ):
        status, answer = ask(port, *request)
        assert status == 400 and cause in answer["error"], (cause, answer)
    assert ask(port, "/detect", b"", {"Content-Length": str(MAX_BODY + 1)})[0] == 413


def test_each_class_keeps_its_own_threshold_unless_one_is_sent(starter, monkeypatch):
    scores = [0.99 if name == "person" else 0.02 for name in starter.classes]
    config = override(starter.config, {"class_min_scores": scores})
    monkeypatch.setattr(starter.engine, "config", config)
    with serving(create_app(starter)) as port:
        own, sent = (ask(port, f"/detect{query}", PNG)[1] for query in ("", "?min_score=0.02"))
    others = [item for item in sent["detections"] if item["name"] != "person"]
    assert own["detections"] == others and 0 < len(others) < len(sent["detections"])


def test_the_network_runs_on_one_thread_from_its_warm_up_on(starter, monkeypatch):
    threads = []

    def run(inputs, *arguments, **options):
        threads.append(threading.current_thread())
        time.sleep(0.01)
        return [Output(np.zeros((0, 4), np.float32), np.zeros(0), np.zeros(0, int))] * len(inputs)

    monkeypatch.setattr(starter.engine, "run", run)
    with serving(create_app(starter)) as port, ThreadPoolExecutor(8) as pool:
        assert {
            status for status, _ in pool.map(lambda _: ask(port, "/detect", PNG), range(16))
        } == {200}
    assert len(threads) > 2 and len(set(threads)) == 1 and not threads[0].is_alive()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_shows_and_counts_several_photos_and_keeps_names_as_text(
    starter, monkeypatch, tmp_path
):
    monkeypatch.setattr(starter.engine, "classes", tuple(f"<i>{name}" for name in starter.classes))
    Image.open(EXAMPLE).save(tiff := tmp_path / "<b>.tif")
    with serving(create_app(starter)) as port, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#shown")).not_to_be_empty(timeout=30_000)
        page.set_input_files("#file", [EXAMPLE, __file__, tiff])
        expect(page.locator("#status")).to_contain_text("in 2 of 3 photos", timeout=60_000)
        _, bad, last = page.locator("figure").all()
        expect(bad).to_contain_text("not an image")
        expect(last.locator("figcaption")).to_have_text("<b>.tif")
        expect(last.locator("img")).to_have_js_property("naturalWidth", 512)
        expect(last.locator(".box").last).to_contain_text("<i>person")
        expect(page.locator("#total")).to_contain_text("2 <i>person")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.fill("#threshold", "1")
        expect(page.locator(".box")).to_have_count(0)


def test_a_full_queue_answers_503_and_recovers(starter):
    with serving(create_app(starter, max_waiting=1)) as port:
        with socket.create_connection(("127.0.0.1", port)) as slow:
            slow.sendall(b"POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")
            ask(port, "/health")
            assert ask(port, "/detect", png(50))[0] == 503
        time.sleep(0.2)
        assert ask(port, "/detect", png(50))[0] == 200


def test_concurrent_clients_each_get_their_own_answer(port, starter, monkeypatch):
    monkeypatch.setattr(starter.engine, "batch_size", 4)

    def client(number):
        return ask(
            port,
            f"/detect?min_score={0.1 + number % 3 / 10}",
            png(100 + number) if number % 5 else b"junk",
        )

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(client, range(16)))
    for number, (status, answer) in enumerate(answers):
        assert status == (200 if number % 5 else 400)
        if number % 5:
            expected = starter(photo(100 + number, 120), 0.1 + number % 3 / 10)
            assert answer["width"] == 100 + number
            assert [item["score"] for item in answer["detections"]] == pytest.approx(
                expected.scores, abs=1e-3
            )


def test_the_command_serves_a_torch_model_until_sigterm_and_then_ends_quietly():
    command = [sys.executable, "-m", "frcnn", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            with urlopen(f"{address}/detect", EXAMPLE.read_bytes(), timeout=120) as answer:
                assert b"person" in answer.read()
        finally:
            server.terminate()
        assert server.communicate(timeout=60)[1] == "" and server.returncode == 143
