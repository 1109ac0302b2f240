"""Transformers' Llama in the shape of Llama 3 8B, with random weights: bf16 against NVFP4.

Every mode runs the same code: one decoder layer is compiled and serves all the layers, and one
CUDA graph holds the whole step, from token ids to the last position's next token.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModelForCausalLM, LlamaConfig

import tilewright as tw

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
MODES: dict[str, dict[str, Any] | None] = {
    "bf16": None,
    "nvfp4": {},
    "nvfp4-fp8": {"activations": "fp8"},
    "nvfp4-unfused": {"fuse": False},
}
# How many replays make a round.
STEPS = {"decode": 20, "prefill": 2}


class LayerCache:
    """One layer's keys and values. New ones take the last places, and attention reads them all."""

    def __init__(self, model: Any, batch: int, length: int) -> None:
        shape = (batch, model.config.num_key_value_heads, length, model.config.head_dim)
        self.keys = torch.randn(shape, dtype=model.dtype, device=model.device)
        self.values = torch.randn_like(self.keys)

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: object, **__: object) -> Any:
        length = self.keys.shape[2]
        places = torch.arange(length - keys.shape[2], length, device=keys.device)
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)


@torch.compile(fullgraph=True, dynamic=False)
def run_layer(layer: Any, hidden: torch.Tensor, cache: LayerCache, rotation: Any) -> Any:
    return layer(hidden, None, None, cache, True, rotation)


def make_step(model: Any, batch: int, tokens: int, context: int) -> Callable[[], torch.Tensor]:
    body = model.model
    ids = torch.randint(model.config.vocab_size, (batch, tokens), device=model.device)
    positions = torch.arange(context - tokens, context, device=model.device)[None]
    caches = [LayerCache(model, batch, context) for _ in body.layers]
    for layer in body.layers:
        layer.self_attn.layer_idx = 0  # the caches are separate, so layers can share one graph

    def step() -> torch.Tensor:
        hidden = body.embed_tokens(ids)
        rotation = body.rotary_emb(hidden, positions)
        for layer, cache in zip(body.layers, caches, strict=True):
            hidden = run_layer(layer, hidden, cache, rotation)
        logits = model.lm_head(body.norm(hidden[:, -1]))
        logits.argmax(-1)
        return logits

    return step


def capture(step: Callable[[], torch.Tensor]) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()
    return graph, logits


def attention_for(step: str) -> AbstractContextManager[None]:
    """cuDNN's varies in its last bit when it decodes, and no replay could then be checked."""
    return sdpa_kernel(SDPBackend.FLASH_ATTENTION) if step == "decode" else nullcontext()


def milliseconds(graph: torch.cuda.CUDAGraph, replays: int) -> float:
    """The median of five rounds, after one to warm up."""
    rounds = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(replays):
            graph.replay()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) * 1e3 / replays)
    return statistics.median(rounds[1:])


def print_kernels(graph: torch.cuda.CUDAGraph, layers: int) -> None:
    """Those of a layer in the middle, and how long the next one then waits to start."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        graph.replay()
        torch.cuda.synchronize()
    events = (e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    kernels = sorted((e.time_range.start, e.time_range.end, e.name) for e in events)
    shown = kernels[len(kernels) // 2 :][: len(kernels) // layers + 1]
    for (start, end, name), (next_start, *_) in pairwise(shown):
        print(f"{end - start:10.1f} us {next_start - end:+6.1f}  {name:.110}")


def build(layers: int, options: dict[str, Any] | None) -> tuple[Any, int]:
    """The model, and the memory that its decoder layers' linear weights take."""
    torch.manual_seed(0)
    config = LlamaConfig(**LLAMA_3_8B, num_hidden_layers=layers)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    size = sum(p.nbytes for p in model.model.layers.parameters() if p.dim() == 2)
    if options is not None:
        gc.collect()  # or the last model might be freed within the measurement
        before = torch.cuda.memory_allocated()
        tw.transformers.quantize(model, "nvfp4", **options)
        size += torch.cuda.memory_allocated() - before
    return model.eval(), size


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--batch", type=int, default=1, help="sequences that decode together")
    parser.add_argument("--context", type=int, default=1024, help="their length")
    parser.add_argument("--prefill", type=int, default=4096, help="tokens of the one prompt")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--kernels", action="store_true", help="list one layer's, with their times")
    arguments = parser.parse_args()
    shapes = {
        "decode": (arguments.batch, 1, arguments.context),
        "prefill": (1, arguments.prefill, arguments.prefill),
    }
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}; ratios are to the first mode"
    )
    first: dict[str, float] = {}
    faults = []
    for mode in arguments.modes:
        model, size = build(arguments.layers, MODES[mode])
        share = size / first.setdefault("size", size)
        print(f"{mode:14} weights {size / 2**30:8.3f} GiB {share:.1%}", flush=True)
        for name in arguments.steps:
            step = make_step(model, *shapes[name])  # owns the caches that the graph uses
            with attention_for(name):
                expected = step()
                graph, logits = capture(step)
            ms = milliseconds(graph, STEPS[name])
            print(
                f"{mode:14} {name:7} {ms:8.3f} ms  {first.setdefault(name, ms) / ms:.2f}x",
                flush=True,
            )
            if not (logits.isfinite().all() and torch.equal(logits, expected)):
                faults.append(f"{mode} {name}: a replay does not give an eager step's bits")
            if arguments.kernels:
                print_kernels(graph, arguments.layers)
        del model, step, graph, logits
        torch.compiler.reset()
    if faults:
        raise SystemExit("\n".join(faults))
    print("every check passed")


if __name__ == "__main__":
    main()
