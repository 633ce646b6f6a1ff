import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scenes import photo

from frcnn.errors import FrcnnError, ImageError
from frcnn.media.video import VideoReader, video_writer

cv2 = pytest.importorskip("cv2")

PATTERN = "-f lavfi -i testsrc=size=160x120:rate=10:duration=2"
SLOWING = "-vf setpts='if(lt(N,10),N/10,N-9)/TB' -fps_mode vfr"


@pytest.fixture
def ffmpeg(cli):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")

    def run(words):
        subprocess.run(["ffmpeg", "-v", "error", *words.split()], check=True)
        return Path(words.split()[-1])

    return run


def film(path, frames, rate=29.97):
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), rate, size)
    for frame in frames:
        writer.write(frame[..., ::-1])
    writer.release()
    return Path(path)


@pytest.fixture
def clip(cli):
    return film("clip.avi", [np.roll(photo(160, 160), number, 1) for number in range(8)])


def read(path):
    with VideoReader(Path(path)) as video:
        frames, times = zip(*video.timed_frames(), strict=True)
    video.require_complete()
    return frames, times, round(video.rate, 2)


def test_video_keeps_its_frames_and_fractional_rate(cli, clip):
    result = cli("detect", clip, "--json", "--out", "out")
    assert [(line["frame"], line["detections"][0]["name"]) for line in result.json] == [
        (n, "person") for n in range(8)
    ]
    assert result.json[3]["time"] == 0.1001 and result.err == "Saved 2 files in out\n"
    frames, _, rate = read("out/clip.webm")
    assert (len(frames), rate) == (8, 29.97)
    assert len(Path("out/detections.jsonl").read_text().splitlines()) == 8


def test_a_cut_video_keeps_what_was_read_and_says_where_it_stopped(cli, clip):
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    result = cli("detect", clip, "--json", "--out", "out")
    assert result.code == 1 and f"stops at frame {len(result.json)} of 8" in result.err
    assert len(read("out/clip.webm")[0]) == len(result.json) > 0


def test_a_missing_extra_names_its_install_command(cli, clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "[video]" in cli("detect", clip).err
    assert not Path("runs").exists()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm"])
def test_a_variable_rate_keeps_its_times_when_read_and_when_saved(ffmpeg, suffix):
    frames, times, rate = read(ffmpeg(f"{PATTERN} {SLOWING} a.{suffix}"))
    assert times == pytest.approx([n / 10 for n in range(10)] + list(range(1, 11)))
    with video_writer(Path("saved.webm"), rate, (160, 120)) as write:
        for number, seconds in enumerate(times):
            write(np.full_like(frames[0], 12 * number), seconds)
    frames, saved_times, _ = read("saved.webm")
    first = np.unique([round(frame.mean() / 12) for frame in frames], return_index=True)[1]
    assert np.take(saved_times, first) == pytest.approx(times, abs=0.01)


@pytest.mark.parametrize("name", ["-f mpegts a.MTS", "a.h264", "a.flv"])
def test_streams_from_camcorders_and_recorders_start_at_zero(ffmpeg, name):
    _, times, rate = read(ffmpeg(f"{PATTERN} {name}"))
    assert times == pytest.approx(np.arange(20) / rate)


def test_wide_pixels_become_square(ffmpeg):
    wide = read(ffmpeg(f"{PATTERN} -vf scale=80:120,setsar=2 wide.mp4"))[0][0]
    square = read(ffmpeg(f"{PATTERN} square.mp4"))[0][0]
    assert np.abs(wide.astype(int) - square).mean() < 10


def test_trimming_and_longer_sound_are_not_damage(ffmpeg):
    full = ffmpeg(f"{PATTERN} full.mp4")
    assert len(read(ffmpeg(f"-ss 1.5 -i {full} -c copy trimmed.mp4"))[0]) == 5
    assert len(read(ffmpeg(f"-i {full} -f lavfi -i sine=d=5 -c:v copy sound.mkv"))[0]) == 20


@pytest.mark.parametrize("name", ["-movflags faststart a.mp4", "a.mkv"])
@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_half_a_download_is_damage(ffmpeg, name, filler):
    path = ffmpeg(f"{PATTERN} -g 1 {name}")
    half = path.stat().st_size // 2
    path.write_bytes(path.read_bytes()[:-half] + filler * half)
    with pytest.raises(ImageError, match="damaged: it stops at frame"):
        read(path)


def test_an_mp4_whose_later_frames_are_wiped_is_damaged(ffmpeg):
    content = ffmpeg(f"{PATTERN} -g 1 a.mp4").read_bytes()
    start, end = len(content) // 2, content.rindex(b"moov") - 4
    Path("a.mp4").write_bytes(content[:start] + bytes(end - start) + content[end:])
    with pytest.raises(ImageError, match="damaged"):
        read("a.mp4")


@pytest.mark.parametrize("share", [0.5, 0.9999])
def test_a_video_that_does_not_fit_is_an_error_and_leaves_nothing(tmp_path, share):
    resource = pytest.importorskip("resource")
    frames = np.random.default_rng(0).integers(0, 256, (6, 64, 64, 3), np.uint8)

    def save(name):
        with video_writer(tmp_path / name, 10, (64, 64)) as write:
            for frame in frames:
                write(frame)
        return (tmp_path / name).stat().st_size

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * save("whole.webm")), before[1]))
    try:
        with pytest.raises(FrcnnError, match="Cannot write"):
            save("cut.webm")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path.name for path in tmp_path.iterdir()] == ["whole.webm"]


def test_sigterm_keeps_the_results_so_far(cli, clip, monkeypatch):
    def stop_at_frame_3(record):
        if record["frame"] == 3:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("frcnn.cli.detect.print_json", stop_at_frame_3)
    assert cli("detect", clip, "--json", "--save", "pictures", "coco", "--out", "out").code == 143
    assert len(read("out/clip.webm")[0]) == 4
    assert len(Path("out/detections.jsonl").read_text().splitlines()) == 4
    assert json.loads(Path("out/detections.json").read_text())[-1]["image_id"] == "clip#3"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_camera_is_answered_a_frame_at_a_time(cli, clip, monkeypatch):
    events, capture = [], cv2.VideoCapture

    class Camera:
        def __init__(self, index):
            self.file = capture(str(clip))

        def __getattr__(self, name):
            events.extend(["read"] * (name == "read"))
            return getattr(self.file, name)

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr("frcnn.cli.detect.print_json", lambda _: events.append("answer"))
    assert cli("detect", "camera:0", "--json").code == 0
    assert events == ["read", "answer"] * 8 + ["read"]


def test_the_saved_video_plays_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with video_writer(path := tmp_path / "a.webm", 25, (161, 120)) as write:
        for _ in range(5):
            write(photo(120, 161))
    play = """async () => {
        const video = document.querySelector("video");
        video.muted = true;
        const ended = new Promise((yes, no) => { video.onended = yes; video.onerror = no });
        await Promise.all([video.play(), ended]);
        return [video.videoHeight, video.duration];
    }"""
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        (tmp_path / "a.html").write_text(f'<video src="{path.name}"></video>')
        page.goto((tmp_path / "a.html").as_uri())
        assert page.evaluate(play) == [120, pytest.approx(0.2)]


def test_a_made_up_video_gives_its_known_crossings(cli):
    pytest.importorskip("norfair")
    person, frames = photo(150, 150), []
    there_and_back = [*range(20, 300, 40), *range(300, 20, -40)]
    for number, x in enumerate(there_and_back):
        frames.append(frame := np.full((320, 480, 3), 128, np.uint8))
        frame[5:155, x : x + 150] = person
        frame[165:315, 20 * number :][:, :150] = person
    film("walk.avi", frames, rate=5)
    options = "--line", "240,0,240,320", "--classes", "person", "--save", "pictures", "csv"
    result = cli("detect", "walk.avi", *options, "--json", "--out", "out")
    assert result.json[-1]["crossings"] == {"left": 1, "right": 2}
    assert "walk.avi: 3 crossings (1 left, 2 right)" in result.err
    assert {d["track_id"] for line in result.json for d in line["detections"]} == {1, 2}
    rows = list(csv.DictReader(Path("out/crossings.csv").read_text().splitlines()))
    assert [(row["class"], row["direction"]) for row in rows] == [
        ("person", way) for way in ("right", "right", "left")
    ]
    assert rows[0]["track_id"] == rows[2]["track_id"] != rows[1]["track_id"]
    assert Path("out/detections.csv").read_text().splitlines()[0].endswith("ymax,track_id")
