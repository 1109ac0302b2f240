"""Times real MoE layers beside torch's bf16 grouped matmul, and Humming if it is installed.

"GEMMs" are the two grouped products alone. A "layer" is `tw.moe`, with gate and up interleaved or
split, against the same layer in torch: eager or, if that is faster, compiled.
"""

import math
from functools import partial
from typing import Annotated

import torch
import typer

import tilewright as tw
from tilewright._cli import timing
from tilewright._cli.peers import find_peer

# Experts, experts per token, format, and the widths of the model and of an expert.
MODELS = {
    "gpt-oss-20b": (32, 4, "mxfp4", 2880, 2880),
    "Qwen3-30B-A3B": (128, 8, "nvfp4", 2048, 768),
}
ACTIVATIONS = {"bf16": None, "FP8": "fp8"}


def uneven_ids(tokens: int, experts: int, top: int) -> torch.Tensor:
    """Popularity is log-normal, so the busiest expert gets several times its share."""
    popularity = torch.randn(experts).mul(0.7).exp().expand(tokens, -1)
    return torch.multinomial(popularity, top).cuda()


def sort_by_expert(ids: torch.Tensor, experts: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's slot, and the experts' offsets."""
    in_order, slots = ids.flatten().int().sort()
    bounds = torch.arange(experts + 1, device=ids.device, dtype=torch.int32)
    return slots, torch.searchsorted(in_order, bounds, out_int32=True)


def torch_layer(x, gate_up, down, ids, weights):
    slots, offsets = sort_by_expert(ids, len(down))
    gate, up = torch._grouped_mm(x[slots // ids.shape[1]], gate_up.mT, offsets[1:]).chunk(2, dim=1)
    results = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offsets[1:])
    rows = torch.empty_like(slots).scatter_(0, slots, torch.arange(len(slots), device=x.device))
    return (results[rows.view_as(ids)] * weights[..., None]).sum(1)


def least_us(groups: dict[str, list[list[timing.Call]]]) -> dict[str, float]:
    """The fastest of each group, from one run."""
    device = torch.device("cuda")
    timing.rest(device)
    times = iter(timing.time_us([calls for group in groups.values() for calls in group], device))
    return {name: min(next(times) for _ in group) for name, group in groups.items() if group}


def time_gemm(w, packs, format, routings, with_peers) -> list[dict[str, float]]:
    problems = [
        (w.new_empty(ids.numel(), w.shape[2]).normal_(), sort_by_expert(ids, len(w))[1])
        for ids in routings
    ]
    peers = {name: with_peers and find_peer(w, format, p.activations) for name, p in packs.items()}
    for peer in filter(None, peers.values()):
        peer.compile(problems)
    plain = [copy.mT for copy in timing.cold_copies(w)]
    times = []
    for x, offsets in problems:
        groups = {"torch": [timing.calls(partial(torch._grouped_mm, offs=offsets[1:]), x, plain)]}
        for name, p in packs.items():
            ours = partial(tw.grouped_linear, offsets=offsets)
            groups[name] = [timing.calls(ours, x, timing.cold_copies(p))]
            if peer := peers[name]:
                settings = peer.contenders(x, offsets)
                groups[f"{name}, {peer.name}"] = [[partial(f, x) for f in s] for s in settings]
        times.append(least_us(groups))
    return times


def time_layer(stacks, packs, ids, baselines) -> dict[str, float]:
    x = stacks[0].new_empty(len(ids), stacks[0].shape[2]).normal_()
    weights = torch.rand(ids.shape).softmax(1).to(x)

    def calls(layer, pair, **options):
        copies = zip(*map(timing.cold_copies, pair), strict=False)
        return [partial(layer, x, *copy, ids, weights, **options) for copy in copies]

    groups = {"torch": [calls(layer, stacks) for layer in baselines]}
    expected = torch_layer(x, *stacks, ids, weights)
    for name in ACTIVATIONS:
        pair = [p[name] for p in packs]
        groups[name] = [calls(tw.moe, pair, activation=tw.SwiGLU(interleaved=True))]
        groups[f"{name}, split"] = [calls(tw.moe, pair)]
        # Three FP4 matrices leave about 20% of error, and a wrong layer 100% or more.
        error = (tw.moe(x, *pair, ids, weights) - expected).norm() / expected.norm()
        assert error < 0.3, f"the layer's relative error is {error}"
    return least_us(groups)


def show(title: str, times: dict[str, float]) -> None:
    ratios = (f"{name} {times['torch'] / us:.2f}x ({us:.0f})" for name, us in times.items())
    print(f"{title}: {'; '.join(ratios)}", flush=True)


def main(
    tokens: Annotated[list[int], typer.Option()] = [16, 256, 4096],  # noqa: B006 (typer copies it)
    format: Annotated[str, typer.Option(help="For all models, in place of each one's own.")] = "",
    peers: bool = True,
    compiled: Annotated[bool, typer.Option(help="Try torch.compile for the baseline.")] = True,
) -> None:
    """Prints speed-ups, with µs in brackets."""
    baselines = [torch_layer, *[torch.compile(torch_layer, dynamic=False)] * compiled]
    for model, (experts, top, own_format, width, inner) in MODELS.items():
        used = format or own_format
        torch.manual_seed(0)
        routings = [uneven_ids(count, experts, top) for count in tokens]
        stacks = [
            torch.randn(experts, n, k, device="cuda", dtype=torch.bfloat16) / math.sqrt(k)
            for n, k in ((2 * inner, width), (width, inner))
        ]
        packs = [
            {name: tw.pack(q, activations=own) for name, own in ACTIVATIONS.items()}
            for q in (tw.quantize(w, used) for w in stacks)
        ]
        pairs = zip(stacks, packs, strict=True)
        gemms = [time_gemm(w, p, used, routings, peers) for w, p in pairs]
        for ids, first, second in zip(routings, *gemms, strict=True):
            title = f"{model} {used}, {len(ids)} tokens"
            show(f"{title}, GEMMs", {k: us + second[k] for k, us in first.items() if k in second})
            show(f"{title}, layer", time_layer(stacks, packs, ids, baselines))


if __name__ == "__main__":
    typer.run(main)
