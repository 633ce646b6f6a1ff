from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from accelerate.stand_ins import replay_on_cpu

from frcnn.accelerate import graphs

CPU = torch.device("cpu")


@pytest.fixture
def recorded(monkeypatch):
    return replay_on_cpu(monkeypatch)


def double(x, unused):
    return 2 * x


def run(replayed, sizes):
    inputs = [torch.rand(size) for size in sizes]
    torch.testing.assert_close([replayed(x, None) for x in inputs], [2 * x for x in inputs])


def test_a_shape_is_recorded_on_its_second_call_and_graphs_are_capped(recorded, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    replayed, counts = graphs.Replayed(double, CPU), []
    for size in (1, 1, 1, 2, 2, 3, 3, 1):
        run(replayed, [size])
        counts.append(len(recorded))
    assert counts == [0, 1, 1, 1, 2, 2, 2, 2]


def test_a_thread_warms_a_shape_before_it_records_it(recorded):
    replayed = graphs.Replayed(double, CPU)
    run(replayed, [1])
    with ThreadPoolExecutor(1) as other:
        other.submit(run, replayed, [1]).result()
        assert not recorded
        other.submit(run, replayed, [1]).result()
    assert recorded


def test_nothing_is_recorded_that_does_not_fit_or_was_not_wanted(recorded, monkeypatch):
    run(graphs.Replayed(double, CPU, graphs=False), (1, 1, 1))
    monkeypatch.setattr(graphs._Recorder, "_fits", lambda self: False)
    run(graphs.Replayed(double, CPU), (1, 1, 1))
    assert not recorded


def test_only_a_common_shape_is_compiled_and_no_graph_is_freed_alone(recorded):
    built = []

    def compile():
        built.append(lambda x, unused: x + x)
        return built[-1]

    replayed = graphs.Replayed(double, CPU, compile, compile_after=6)
    run(replayed, (2, 1, 2, 2))
    assert not built
    run(replayed, (2, 2, 2, 3))
    assert recorded == [double, *built] and len(replayed._recorder.graphs) == 2


def test_graphs_are_dropped_when_memory_runs_out(recorded, capsys):
    def crowded(x, unused):
        if len(x) == 3 and replayed._recorder:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return 2 * x

    replayed = graphs.Replayed(crowded, CPU)
    run(replayed, (1, 1, 3, 3, 1, 1))
    assert len(recorded) == 1 and capsys.readouterr().err.count("graphs are dropped") == 1
