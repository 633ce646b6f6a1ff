"""A stand-in for CUDA's recorder replays by running on the recorded inputs."""

from types import SimpleNamespace

import torch

from frcnn.accelerate import graphs


def doubling(name, log):
    def double(x, unused):
        log.append((name, len(x)))
        return 2 * x

    return double


def run(replayed, sizes):
    """Returns the functions that were recorded."""
    recorded = []

    def record(function, arguments):
        recorded.append(function)
        output = torch.empty_like(arguments[0])
        graph = SimpleNamespace(replay=lambda: torch.mul(arguments[0], 2, out=output))
        return graphs._Graph(function, graph, list(arguments), output)

    replayed._pool, replayed._record = object(), record
    inputs = [torch.rand(size) for size in sizes]
    torch.testing.assert_close([replayed(x, None) for x in inputs], [2 * x for x in inputs])
    return recorded


def test_graphs_are_recorded_on_a_shape_s_second_call_and_their_number_is_capped(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    log = []
    recorded = run(
        graphs.Replayed(doubling("plain", log), torch.device("cpu")), (1, 1, 1, 2, 2, 3, 3, 1)
    )
    assert [size for _, size in log] == [1, 2, 3, 3] and len(recorded) == 2


def test_only_a_common_shape_is_compiled_and_it_is_recorded_again():
    log = []
    plain, compiled = doubling("plain", log), doubling("compiled", log)
    replayed = graphs.Replayed(plain, torch.device("cpu"), compiled, compile_after=6)
    assert run(replayed, (2, 1, 2, 2, 2, 2, 2, 3)) == [plain, compiled]
    assert log == [("plain", 2), ("plain", 1), ("compiled", 2), ("plain", 3)]
