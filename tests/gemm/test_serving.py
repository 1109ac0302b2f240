"""Streams, graphs, threads and long chains of calls."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights

LLAMA_SHAPES = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
LLAMA_SHAPES += [(10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)]


def best_of_each_kind(x, p):
    """The planner's choice, and its best config for each way to split tiles."""
    kinds = {}
    for candidate in tw.explain(x, p).candidates:
        kinds.setdefault(candidate.config.split("-")[-1].rstrip("12345678"), candidate.config)
    return [None, *kinds.values()]


def permutation_weights(size):
    """Weights that only move x's columns, so that any number of products stays exact."""
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    codes = oracle.from_nibbles(torch.nn.functional.one_hot(order) * 2)
    scales = torch.full((size, size // 16), 0x38, dtype=torch.uint8)
    return tw.pack(tw.Quantized("nvfp4", codes, scales).to("cuda")), order.cuda()


@pytest.mark.gpu
@pytest.mark.parametrize("m", [3, 64, 300])
@pytest.mark.parametrize("graphed", [False, True])
def test_ten_thousand_calls_that_feed_each_other(m, graphed):
    p, order = permutation_weights(2048)
    start, after = randn(m, 2048, device="cuda"), torch.arange(2048, device="cuda")
    for _ in range(10_000):
        after = after[order]

    def hundred_calls(x, config):
        y = x
        for _ in range(99):
            y = tw.linear(y, p, config=config)
        tw.linear(y, p, out=x, config=config)

    for config in best_of_each_kind(start, p) if graphed else [None]:
        x, graph = start.clone(), torch.cuda.CUDAGraph()
        if graphed:
            with torch.cuda.graph(graph):
                hundred_calls(x, config)
        for _ in range(100):
            graph.replay() if graphed else hundred_calls(x, config)
        assert torch.equal(x, start[:, after]), config


@pytest.mark.gpu
@pytest.mark.parametrize("m", [5, 200])
def test_two_streams_share_weights(m):
    q = random_weights("nvfp4", 3000, 4096, "cuda")
    p, inputs = tw.pack(q), [randn(m, 4096, device="cuda", seed=seed) for seed in range(2)]
    for config in best_of_each_kind(inputs[0], p):
        expected = [tw.linear(x, p, config=config) for x in inputs]
        oracle.assert_product(expected[0], inputs[0], oracle.values(q))
        graphs, results = [torch.cuda.CUDAGraph() for _ in inputs], []
        for graph, x in zip(graphs, inputs, strict=True):
            with torch.cuda.graph(graph):
                results.append([tw.linear(x, p, config=config) for _ in range(100)])
        for graph in graphs:
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.replay()
        torch.cuda.synchronize()
        for ys, y in zip(results, expected, strict=True):
            assert (torch.stack(ys) == y).all(), config


@pytest.mark.gpu
@pytest.mark.parametrize("fill", [0x00, 0x01, 0x7F, 0x80, 0xFF])
def test_workspace_may_hold_anything(monkeypatch, fill):
    q, x = random_weights("nvfp4", 3000, 4096, "cuda"), randn(40, 4096, device="cuda")
    p, weights = tw.pack(q), oracle.values(q)
    splits = [c.config for c in tw.explain(x, p).candidates if c.workspace_bytes]
    assert splits

    def dirty(like, *shape, **options):
        tensor = torch.empty(*shape, **{"dtype": like.dtype, "device": like.device, **options})
        return tensor.view(torch.uint8).fill_(fill).view(tensor.dtype)

    monkeypatch.setattr(torch.Tensor, "new_empty", dirty)
    for config in splits:
        oracle.assert_product(tw.linear(x, p, config=config), x, weights, note=config)


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 1])
def test_graph_replay_sees_new_inputs_and_refilled_weights(offset):
    p = tw.pack(random_weights("mxfp4", 1000, 1024, "cuda"))
    x, graph = randn(24, 1032, device="cuda")[:, offset : offset + 1024], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tw.linear(x, p)
    for seed in (1, 2):
        q = tw.quantize(randn(1000, 1024, device="cuda", seed=seed) / 100**seed, "mxfp4")
        assert tw.pack(q, out=p) is p
        x.normal_()
        graph.replay()
        oracle.assert_product(y, x, oracle.values(q))


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("activations", [torch.bfloat16, torch.float16, "fp8"], ids=str)
def test_a_graph_is_right_for_any_refill(format, activations):
    narrow, wide = (random_weights(format, 64, 128, "cuda") for _ in range(2))
    wide.scales.view(torch.uint8)[9, :2] = torch.tensor(
        [1, 0x50] if format == "nvfp4" else [30, 127]
    )
    options = {"activations": "fp8"} if activations == "fp8" else {}
    dtype = torch.bfloat16 if options else activations
    p, x = tw.pack(narrow, **options), 448 * torch.eye(128, device="cuda", dtype=dtype)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = tw.linear(x, p, out_dtype=torch.float32)
    before = tw.linear(x, p, out_dtype=torch.float32)
    tw.pack(wide, out=p)
    graph.replay()
    torch.testing.assert_close(y.double(), 448 * oracle.values(wide).T, rtol=2**-22, atol=0)
    tw.pack(narrow, out=p)
    graph.replay()
    assert torch.equal(y, before)


def test_a_traced_graph_is_right_for_other_weights(device):
    """Engines keep such graphs on disk, and run them with no guards."""
    usual = tw.quantize(randn(64, 128, device=device), "mxfp4")
    other = random_weights("mxfp4", 64, 128, device)  # with a global scale for each row
    other.scales.view(torch.uint8)[9, 0] = 30
    p, x = tw.pack(usual), torch.eye(128, device=device).bfloat16().requires_grad_()

    def forward_and_back(x, data):
        p._data = data
        y = tw.linear(x, p)
        return y, *torch.autograd.grad(y, x, x[:, :64].detach())

    graph = make_fx(forward_and_back)(x, p.data)
    y, grad = graph(x, tw.pack(other).data)
    assert torch.equal(y, oracle.values(other).float().T.bfloat16())
    assert torch.equal(grad[:64], y.T)


@pytest.mark.gpu
def test_a_call_waits_for_a_writer_that_lets_it_start_early():
    triton = pytest.importorskip("triton")
    from triton import language

    @triton.jit
    def copy_bytes(source, target, count):
        language.extra.cuda.gdc_wait()
        language.extra.cuda.gdc_launch_dependents()
        for first in range(language.program_id(0) * 4096, count, 32 * 4096):
            at = first + language.arange(0, 4096)
            language.store(target + at, language.load(source + at, at < count), at < count)

    *sources, p = (tw.pack(random_weights("nvfp4", 4096, 4096, "cuda", seed=s)) for s in range(3))
    x, results = randn(1, 4096, device="cuda"), []
    expected = [tw.linear(x, source) for source in sources]
    for turn in range(100):
        if turn == 1:
            torch.cuda._sleep(50_000_000)  # so that the rest queue up
        copy_bytes[(32,)](sources[turn % 2].data, p.data, p.nbytes, launch_pdl=True)
        results.append(tw.linear(x, p))
    assert all(torch.equal(y, expected[turn % 2]) for turn, y in enumerate(results))


@pytest.mark.gpu
def test_calls_wait_for_as_long_as_the_user_holds_the_bytes():
    def waits():
        return p._view(multiplies=True).was_written

    p = tw.pack(random_weights("nvfp4", 64, 64, "cuda"))
    assert not waits()
    part = p.data[16:]
    assert [waits(), waits()] == [True, True]
    del part
    assert [waits(), waits()] == [True, False]
    p.data = p.data.clone()
    assert [waits(), waits()] == [True, False]


@pytest.mark.gpu
@pytest.mark.slow
def test_packing_takes_its_memory_from_torch():
    q, hog, size = random_weights("nvfp4", 4096, 4096, "cuda"), [], 1 << 36
    p = tw.pack(q)
    while size >= 1 << 19:
        try:
            hog.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            size //= 2
    hog.clear()  # torch's cache now holds all that is free
    try:
        oracle.assert_same_bits(tw.pack(q, out=p).unpack(), q)
    finally:
        torch.cuda.empty_cache()


def test_threads_share_weights(device):
    p = tw.pack(random_weights("nvfp4", 500, 512, device))
    inputs = [randn(m, 512, device=device) for m in range(1, 65)]
    outputs = [x.new_empty(len(x), 500) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x, y: tw.linear(x, p, out=y), inputs, outputs))
    assert all(torch.equal(y, tw.linear(x, p)) for x, y in zip(inputs, outputs, strict=True))


def test_packed_bytes_can_move_and_never_change(device):
    q, x = random_weights("nvfp4", 300, 2048, device), randn(9, 2048, device=device)
    p = tw.pack(q)
    moved, y = copy.deepcopy(p), tw.linear(x, p)
    assert torch.equal(p.data, moved.data)
    assert torch.equal(p.data, tw.pack(q).data)
    p.data.zero_()
    assert torch.equal(tw.linear(x, moved), y)


@oracle.each_format
def test_packing_adds_under_two_percent(device, format):
    for n, k in LLAMA_SHAPES if device == "cuda" else LLAMA_SHAPES[:2]:
        canonical = n * k // 2 + n * k // oracle.BLOCK[format]
        assert tw.pack(random_weights(format, n, k, device)).data.nbytes <= 1.02 * canonical


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 512])
def test_no_dequantized_copy_is_made(m):
    q, x = random_weights("nvfp4", 8192, 28672, "cuda"), randn(m, 28672, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    tw.linear(x, tw.pack(q))
    assert torch.cuda.max_memory_allocated() - before < 1.4 * q.nbytes
