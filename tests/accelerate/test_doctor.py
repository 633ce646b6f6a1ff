import pytest

from frcnn.diagnosis import route, trials


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    for name, value in {"_WARM_CALLS": 0, "_TIMED_CALLS": 1, "_IMAGES": 1}.items():
        monkeypatch.setattr(trials, name, value)


def test_doctor_checks_and_times_the_routes_of_this_machine(cli):
    done = cli("doctor", "--json", "--device", "cpu")
    (report,) = done.json
    assert done.code == 0 and report["ok"] and report["libraries"]["torch"]
    assert not [each for each in report["routes"] if each["status"] == "failed"]
    timed = [each["name"] for each in report["routes"] if each["milliseconds"]]
    assert timed[0] == "detection, CPU float32" and timed[-1].startswith("training, cpu")


def test_a_route_that_gives_other_boxes_fails_and_frcnn_can_still_run(cli, monkeypatch):
    real = trials.trials
    monkeypatch.setattr(trials, "trials", lambda device: list(real(device))[:2])
    monkeypatch.setattr(trials, "_EXACT", (-1, -1))
    done = cli("doctor")
    assert done.code == 0 and "detection, CPU float32 failed" in " ".join(done.out.split())


def test_doctor_exits_with_1_when_nothing_can_run(cli, monkeypatch):
    monkeypatch.setattr(route, "find_spec", lambda name: None)
    done = cli("doctor")
    assert done.code == 1 and "cannot run here" in done.out
