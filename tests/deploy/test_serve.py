import http.client
import io
import json
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scenes import photo

from frcnn.deploy.server.app import MAX_BODY, create_app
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


def test_routes(port, starter):
    assert ask(port, "/health") == (200, {"status": "ok"})
    assert ask(port, "/model")[1]["classes"] == list(starter.classes)
    expected = 200, starter(EXAMPLE, 0.1).to_dict()
    assert ask(port, "/detect?min_score=0.1", EXAMPLE.read_bytes()) == expected
    form = (
        b'--x\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n%b\r\n--x--\r\n'
        % EXAMPLE.read_bytes()
    )
    assert (
        ask(
            port, "/detect?min_score=0.1", form, {"Content-Type": "multipart/form-data; boundary=x"}
        )
        == expected
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_shows_boxes_follows_its_slider_and_keeps_names_as_text(starter, monkeypatch):
    names = tuple(f"<i>{name}" for name in starter.classes)
    monkeypatch.setattr(starter.engine, "classes", names)
    with serving(create_app(starter)) as port, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#shown")).not_to_be_empty(timeout=30_000)
        page.set_input_files("#file", EXAMPLE)
        expect(page.locator(".box").last).to_contain_text("<i>person", timeout=30_000)
        page.fill("#threshold", "1")
        expect(page.locator(".box")).to_have_count(0)
        page.set_input_files("#file", __file__)
        expect(page.locator("#status")).to_contain_text("not an image")


def test_refusals(port):
    assert ask(port, "/detect", str(EXAMPLE).encode())[0] == 400  # a path is not opened
    assert ask(port, "/detect?min_score=nan", png(50))[0] == 400
    assert ask(port, "/detect", b"junk", {"Content-Type": "multipart/form-data"})[0] == 400
    assert ask(port, "/detect", b"", {"Content-Length": str(MAX_BODY + 1)})[0] == 413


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
            f"/detect?min_score={0.1 + number / 100}",
            png(100 + number) if number % 5 else b"junk",
        )

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(client, range(32)))
    for number, (status, answer) in enumerate(answers):
        assert status == (200 if number % 5 else 400)
        if number % 5:
            expected = starter(photo(100 + number, 120), 0.1 + number / 100)
            assert answer["width"] == 100 + number
            assert [item["score"] for item in answer["detections"]] == pytest.approx(
                expected.scores, abs=1e-3
            )
