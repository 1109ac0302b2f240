"""Times the planner's candidates on this GPU, and writes them as CSV for fit_planner.py."""

import argparse
import csv
import sys
from functools import partial

import torch

import tilewright as tw
from tilewright._cli import timing
from tilewright._cli.measure import activation_dtype
from tilewright._cli.options import parse_sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", help="NxK,NxK,...")
    parser.add_argument("tokens", help="M,M,...")
    parser.add_argument("--format", default="nvfp4")
    parser.add_argument("--activations", default="bf16")
    parser.add_argument("--within", type=float, default=1.5, help="of the best estimated time")
    arguments = parser.parse_args()

    rows = csv.writer(sys.stdout)
    device = torch.device("cuda")
    sms = torch.cuda.get_device_properties(device).multi_processor_count
    dtype = activation_dtype(arguments.format, arguments.activations)
    for n, k in parse_sizes("shapes", arguments.shapes, "4096x4096"):
        q = tw.quantize(torch.randn(n, k, device=device), arguments.format)
        copies = timing.cold_copies(tw.pack(q, activations=arguments.activations))
        for (m,) in parse_sizes("tokens", arguments.tokens, "16"):
            x = torch.randn(m, k, device=device, dtype=dtype)
            plan = tw.explain(x, copies[0])
            out = x.new_empty(m, n)
            timing.rest(device)
            for candidate in plan.candidates:
                if candidate.config == "mma_sync":  # another family, with its own model
                    continue
                if candidate.estimated_us <= arguments.within * plan.estimated_us:
                    forced = partial(tw.linear, config=candidate.config, out=out)
                    (us,) = timing.time_us([timing.calls(forced, x, copies)], device, replays=3)
                    rows.writerow(
                        [
                            q.format,
                            arguments.activations,
                            m,
                            n,
                            k,
                            sms,
                            candidate.config,
                            f"{us:.2f}",
                        ]
                    )


if __name__ == "__main__":
    main()
