"""A causal language model's perplexity on a text, and its KL divergence from the unquantized model.

By default, plain float32 layers multiply the values that quantized layers would on Hopper, so any
device gives the same figures. --packed runs this device's own kernels instead, in bf16.
"""

import argparse
import copy
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilewright as tw
from tilewright._formats import find_format
from tilewright._recipes import best_rounding, quantize_activations


def as_fp8_operand(q: tw.Quantized) -> torch.Tensor:
    """Hopper's FP8 tensor cores get NVFP4 and INT4 weights as e4m3, under a unit for each row."""
    values = q.dequantize()
    if q.format != "nvfp4" and (q.format != "int4" or q.group_size == 32):
        return values
    highest = q.scales.float().abs().amax(dim=1, keepdim=True)
    if q.format == "nvfp4":
        unit = 6 * q.global_scale * (highest / 448).log2().ceil().exp2()
    else:
        unit = (highest / 8).log2().floor().exp2()
    return (values / unit).to(torch.float8_e4m3fn).float() * unit


def imitated(plain: Any, format: str, rounding: str | None, activations: str | None) -> Any:
    def round_input(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        x, own = inputs[0], "fp8_row" if activations == "fp8" else str(activations)
        return quantize_activations(x.flatten(0, -2), own).dequantize().view_as(x)

    model = copy.deepcopy(plain)
    for layer in model.base_model.modules():
        if isinstance(layer, torch.nn.Linear):
            q = tw.quantize(layer.weight, format, rounding=rounding)
            layer.weight.copy_(as_fp8_operand(q) if activations == "fp8" else q.dequantize())
            if activations:
                layer.register_forward_pre_hook(round_input)
    return model


def packed(plain: Any, format: str, rounding: str | None, activations: str | None) -> Any:
    model = copy.deepcopy(plain)
    for parameter in model.parameters():  # and not the buffers, which hold RoPE's frequencies
        parameter.data = parameter.data.bfloat16()
    return tw.transformers.quantize(model, format, rounding=rounding, activations=activations)


def predictions(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """Log-probabilities for all of a window's tokens but the first."""
    log_probabilities: torch.Tensor = model(ids[None]).logits[0, :-1].float().log_softmax(-1)
    return log_probabilities


def scores(model: Any, windows: torch.Tensor, expected: list[torch.Tensor]) -> str:
    loss = divergence = torch.zeros((), device=windows.device)
    for ids, exact in zip(windows, expected, strict=True):
        found = predictions(model, ids)
        loss = loss + functional.nll_loss(found, ids[1:])
        divergence = divergence + (exact.exp() * (exact - found)).sum(-1).mean()
    return f"{(loss / len(windows)).exp():.2f} | {divergence / len(windows):.3f}"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a name on the hub")
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--window", type=int, default=512, help="tokens read at a time")
    parser.add_argument("--windows", type=int, default=16, help="how many, from the text's start")
    parser.add_argument(
        "--weights",
        nargs="+",
        default=["nvfp4", "mxfp4", "int4"],
        metavar="FORMAT[:ROUNDING]",
        help="the default rounding is the format's best",
    )
    parser.add_argument(
        "--activations", nargs="+", default=["bf16", "fp8"], help="bf16 leaves them as they are"
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--packed", action="store_true")
    arguments = parser.parse_args()
    if arguments.window < 2 or arguments.windows < 1:
        parser.error("--window must be at least 2, and --windows at least 1")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    ids = tokenizer(arguments.text.read_text("utf-8-sig"), verbose=False).input_ids
    if len(ids) < (needed := arguments.window * arguments.windows):
        parser.error(f"the text has {len(ids)} tokens, but the windows need {needed}")
    windows = torch.tensor(ids[:needed], device=arguments.device).view(arguments.windows, -1)

    plain = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    plain.to(arguments.device)
    expected = [predictions(plain, ids) for ids in windows]
    print("| Weights | Rounding | Activations | Perplexity | KL |\n|---|---|---|---|---|")
    print(f"| unquantized | | | {scores(plain, windows, expected)} |", flush=True)
    build = packed if arguments.packed else imitated
    for weights in arguments.weights:
        format, _, given = weights.partition(":")
        rounding = given or best_rounding(find_format(format))
        for name in arguments.activations:
            model = build(plain, format, rounding, None if name == "bf16" else name)
            figures = scores(model, windows, expected)
            print(f"| {format} | {rounding or ''} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
