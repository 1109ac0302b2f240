"""Transformers' own `generate`, on the random model of model.py: milliseconds for a token."""

import argparse
import time
from typing import Any

import torch
from model import MODES, build

PROMPT = 32
# The tokens to generate with each cache. With the static one, Transformers compiles the step.
TOKENS = {"dynamic": 24, "static": 128}


def milliseconds(model: Any, cache: str) -> float:
    """The prompt's step counts as the first token's."""
    ids, count = torch.ones(1, PROMPT, dtype=torch.long, device=model.device), TOKENS[cache]
    how = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    start = time.perf_counter()
    tokens = model.generate(ids, cache_implementation=cache, **how).tolist()[0]
    assert len(tokens) == PROMPT + count
    return 1e3 * (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["bf16", "nvfp4"])
    parser.add_argument("--layers", type=int, default=32)
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; the best of 5 rounds")
    models = {mode: build(arguments.layers, MODES[mode])[0] for mode in arguments.modes}
    for cache in TOKENS:
        rounds = [[milliseconds(model, cache) for model in models.values()] for _ in range(5)]
        best = [min(times) for times in zip(*rounds, strict=True)]
        for mode, ms in zip(models, best, strict=True):
            print(f"{mode:14} {cache:8} {ms:7.2f} ms  {best[0] / ms:.2f}x", flush=True)


if __name__ == "__main__":
    main()
