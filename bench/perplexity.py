"""A causal language model's perplexity on a text, for each format of weights and activations."""

import argparse
import copy
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilewright as tw


def perplexity(model: Any, windows: torch.Tensor) -> float:
    """Each window is read from its own start, and all its tokens but the first are scored."""
    losses = [model(ids[None], labels=ids[None]).loss.item() for ids in windows]
    return math.exp(sum(losses) / len(losses))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a name on the hub")
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--window", type=int, default=512, help="tokens read at a time")
    parser.add_argument("--windows", type=int, default=8, help="how many, from the text's start")
    arguments = parser.parse_args()
    if arguments.window < 2 or arguments.windows < 1:
        parser.error("--window must be at least 2, and --windows at least 1")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    ids = tokenizer(arguments.text.read_text("utf-8-sig"), verbose=False).input_ids
    if len(ids) < (needed := arguments.window * arguments.windows):
        parser.error(f"the text has {len(ids)} tokens, but the windows need {needed}")
    windows = torch.tensor(ids[:needed], device=device).view(arguments.windows, -1)

    plain = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16).to(device)
    print(
        f"weights activations perplexity\n{'bf16':7} {'16-bit':11} {perplexity(plain, windows):.2f}"
    )
    for format in ("nvfp4", "mxfp4"):
        for activations in (None, "fp8", format):
            model = tw.transformers.quantize(copy.deepcopy(plain), format, activations=activations)
            print(
                f"{format:7} {activations or '16-bit':11} {perplexity(model, windows):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
