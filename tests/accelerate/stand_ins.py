"""What a GPU and a processor with bfloat16 would do, done on any CPU."""

from types import SimpleNamespace

import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from frcnn.accelerate import graphs, network
from frcnn.ops import packed


def replay_on_cpu(monkeypatch):
    """A graph replays by running its function on the recorded inputs. Returns those recorded."""
    recorded = []

    def record(self, function, arguments):
        recorded.append(function)
        outputs = {}
        graph = SimpleNamespace(replay=lambda: outputs.update(result=function(*arguments)))
        return graphs._Graph(graph, tree_leaves(arguments), outputs)

    replay = graphs._Recorder.replay
    monkeypatch.setattr(graphs, "has_gpu_kernels", lambda device: True)
    monkeypatch.setattr(network, "_is_direct", lambda device: False)
    monkeypatch.setattr(graphs._Recorder, "_record", record)
    monkeypatch.setattr(graphs._Recorder, "replay", lambda *given: replay(*given)["result"])
    monkeypatch.setattr(graphs._Recorder, "_fits", lambda self: True)
    return recorded


def emulate_onednn_bfloat16(monkeypatch):
    """Its kernels take and give bfloat16, and sum in float32."""

    def convolve(self, x, onto=None):
        assert self.bias is None or self.bias.dtype == self.weight.dtype
        padding, stride, dilation, groups = self.geometry
        bias = None if self.bias is None else self.bias.float()
        with torch.autocast("cpu", enabled=False):
            x, weight = x.to(self.dtype).float(), self.weight.float()
            out = F.conv2d(x, weight, bias, stride, padding, dilation, groups)
        if onto is not None:
            assert onto.dtype == self.dtype
            return onto.copy_((out + onto).relu())
        out = out if self._activation == "none" else getattr(F, self._activation)(out)
        return out.to(self.dtype, memory_format=torch.channels_last)

    if not packed.can_pack(torch.bfloat16):
        monkeypatch.setattr(packed, "_has_bfloat16_kernels", lambda: True)
        monkeypatch.setattr(packed._Kernel, "__call__", convolve)
