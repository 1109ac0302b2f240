"""Times FP8 weights and activations beside cuBLAS's FP8, on the grid of `tilewright bench`.

Both get the same x, already quantized. The last line has `fp8_block` quantize x inside our time.
"""

import statistics
from collections import defaultdict
from functools import partial

import torch

import tilewright as tw
from tilewright._cli import timing
from tilewright._cli.bench import SHAPES, TOKENS
from tilewright._cli.options import parse_sizes


def scaled_mm(
    x: torch.Tensor, w: torch.Tensor, scales: tuple[torch.Tensor, torch.Tensor]
) -> torch.Tensor:
    return torch._scaled_mm(x, w.T, *scales, out_dtype=torch.bfloat16)


def main() -> None:
    ratios: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for n, k in parse_sizes("shapes", SHAPES["cuda"], "1x1"):
        w = torch.randn(n, k, device="cuda", dtype=torch.bfloat16)
        for format in ("fp8", "fp8_block"):
            q = tw.quantize(w, format)
            packs, codes = (
                timing.cold_copies(tw.pack(q, activations="fp8")),
                timing.cold_copies(q.codes),
            )
            for (m,) in parse_sizes("tokens", TOKENS["cuda"], "1"):
                x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
                xq = tw.quantize(x, "fp8")
                if format == "fp8":
                    scales = (xq.scales, q.scales)
                elif m % 4 == 0:  # cuBLAS refuses the others
                    scales = (xq.scales.expand(k // 128, m).contiguous().T, q.scales.T)
                else:
                    continue
                given = tw.Quantized(format, xq.codes, scales[0])
                inputs = {format: given}
                if format == "fp8_block":
                    inputs["fp8_block, quantizing x"] = x
                theirs = timing.calls(partial(scaled_mm, scales=scales), xq.codes, codes)
                ours = [timing.calls(tw.linear, own, packs) for own in inputs.values()]
                timing.rest(x.device)
                cublas_us, *times = timing.time_us([theirs, *ours], x.device)
                for name, us in zip(inputs, times, strict=True):
                    ratios[name][m].append(cublas_us / us)
    for format, by_m in ratios.items():
        means = {m: statistics.geometric_mean(values) for m, values in by_m.items()}
        cells = ", ".join(f"M={m} {mean:.2f}" for m, mean in means.items())
        print(f"{format}: {statistics.geometric_mean(means.values()):.2f}x cuBLAS ({cells})")


if __name__ == "__main__":
    main()
