"""Times the two expert GEMMs of real MoE layers beside torch's bf16 grouped matmul."""

import math
from functools import partial

import torch

import tilewright as tw
from tilewright._cli import timing

# Experts, experts per token, format, and N x K of gate_up and of down.
MODELS = {
    "gpt-oss-20b": (32, 4, "mxfp4", [(5760, 2880), (2880, 2880)]),
    "Qwen3-30B-A3B": (128, 8, "nvfp4", [(1536, 2048), (2048, 768)]),
}


def uneven_offsets(tokens: int, experts: int, top: int) -> torch.Tensor:
    """Popularity is log-normal, so the busiest expert gets several times its share."""
    popularity = torch.randn(experts).mul(0.7).exp().expand(tokens, -1)
    counts = torch.multinomial(popularity, top).flatten().bincount(minlength=experts)
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)]).int().cuda()


def main() -> None:
    torch.manual_seed(0)
    for model, (experts, top, format, shapes) in MODELS.items():
        routings = {tokens: uneven_offsets(tokens, experts, top) for tokens in (16, 256, 4096)}
        totals = {tokens: torch.zeros(3) for tokens in routings}
        for n, k in shapes:
            w = torch.randn(experts, n, k, device="cuda", dtype=torch.bfloat16) / math.sqrt(k)
            parts = [tw.quantize(expert, format) for expert in w]
            packs = [timing.cold_copies(tw.pack(parts, activations=a)) for a in (None, "fp8")]
            plain = [copy.mT for copy in timing.cold_copies(w)]
            for tokens, offsets in routings.items():
                x = torch.randn(tokens * top, k, device="cuda", dtype=torch.bfloat16)
                theirs = timing.calls(partial(torch._grouped_mm, offs=offsets[1:]), x, plain)
                ours = [
                    timing.calls(partial(tw.grouped_linear, offsets=offsets), x, p) for p in packs
                ]
                timing.rest(x.device)
                totals[tokens] += torch.tensor(timing.time_us([theirs, *ours], x.device))
        for tokens, (torch_us, wide_us, fp8_us) in totals.items():
            print(
                f"{model} {format}, {tokens} tokens: torch {torch_us:.0f} us; "
                f"{torch_us / wide_us:.2f}x with bf16 x, {torch_us / fp8_us:.2f}x with FP8"
            )


if __name__ == "__main__":
    main()
