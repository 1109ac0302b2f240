"""Streams, CUDA graphs, torch.compile and tuning."""

import threading

import pytest
import torch

import tilewright.dsl as td
from tilewright.dsl import _autotune


@td.kernel(warps=1)
def accumulate(x, out, by: float, *, pad=0):
    if pad:
        td.shared_array(torch.float32, pad)
    i = 32 * td.block() + td.thread()
    if i < len(x):
        out[i] += x[i] * by


def grid(x, *_):
    return td.cdiv(len(x), 32)


OP = accumulate.custom_op("tilewright_tests::accumulate", grid=grid, mutates=["out"])


def test_an_empty_grid_does_nothing(device):
    out = torch.ones(4, device=device)
    accumulate[1, 0](out, out, 1.0)
    assert out.tolist() == [1] * 4


def test_autograd_sees_what_a_launch_overwrites(device):
    weight = torch.ones(4, device=device, requires_grad=True)
    x, out = torch.ones(4, device=device), torch.ones(4, device=device)
    of_input, of_output = (weight * x).sum(), (weight * out).sum()
    accumulate[1](x, out, 1.0)
    of_input.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_output.backward()
    with torch.inference_mode():
        out = out.clone()
        accumulate[1](x, out, 1.0)
    assert out.tolist() == [3] * 4


def test_a_custom_op_is_one_node_of_a_compiled_graph(device):
    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def model(x):
        out = x + 1
        OP(x, out, 2.0)
        return out * 2

    for size in (5, 40):
        x = torch.arange(float(size), device=device)
        assert torch.equal(model(x), 6 * x + 2)


def test_a_bare_launch_breaks_the_graph(device):
    @torch.compile(backend="eager")
    def model(x):
        out = x + 1
        accumulate[1](x, out, 2.0)
        return out * 2

    x = torch.arange(5.0, device=device)
    assert torch.equal(model(x), 6 * x + 2)


def test_an_op_must_declare_what_it_writes():
    op = accumulate.custom_op("tilewright_tests::wrong", grid=grid, mutates="x")
    with pytest.raises(ValueError, match=r"writes \['out'\]"):
        op(torch.ones(4), torch.ones(4), 1.0)
    with pytest.raises(ValueError, match="must name tensors"):
        accumulate.custom_op("tilewright_tests::never", grid=grid, mutates=["by"])


def test_tuning_skips_what_is_refused_and_leaves_the_arguments_alone(device):
    @td.autotune([{"pad": 200_000}, {"pad": 0}])
    def add(x, out, *, pad):
        accumulate[grid(x)](x, out, 1.0, pad=pad)

    x, out = torch.ones(40, device=device), torch.zeros(81, device=device)
    add(x, out[1::2]), add(x, out[1::2])
    assert out.tolist() == [0, 2] * 40 + [0] and list(add.chosen.values()) == [{"pad": 0}]
    with pytest.raises(td.CompileError, match="shared memory"):
        td.autotune([{"pad": 200_000}])(add.__wrapped__)(x, x)


def test_tuning_keeps_the_fastest_for_each_shape(monkeypatch):
    timed = []
    monkeypatch.setattr(_autotune, "measure", lambda run, device: timed.append(run) or run())

    @td.autotune([{"tile": tile} for tile in (4, 16, 64)])
    def cost(x, *, tile):
        return abs(len(x) - tile)

    assert [cost(torch.ones(size)) for size in (15, 70, 15)] == [1, 6, 1] and len(timed) == 6


@pytest.mark.gpu
def test_launches_follow_the_stream_and_replay_in_a_graph():
    x, out = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda")
    accumulate[grid(x)](x, out, 1.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # which fails if a launch is on another stream
        accumulate[grid(x)](x, out, 1.0)
        accumulate[grid(x)](x, out, 2.0)
    graph.replay(), graph.replay()
    assert out.eq(7).all()


@pytest.mark.gpu
def test_a_new_thread_can_launch():
    x, out = torch.ones(40, device="cuda"), torch.zeros(40, device="cuda")
    thread = threading.Thread(target=accumulate[grid(x)], args=(x, out, 3.0))
    thread.start(), thread.join()
    assert out.eq(3).all()
