"""Milliseconds for a step of vLLM on random NVFP4 weights: tilewright beside vLLM's own kernels.

Each engine has a process of its own, and runs compiled and in CUDA graphs. As many as fit on the
GPU start side by side, and once all are idle, they are timed in turn. Nothing is downloaded.
"""

import argparse
import json
import math
import multiprocessing
import os
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

Json = dict[str, Any]
Times = dict[str, list[float] | None]
Watch = Callable[[int], AbstractContextManager[Any]]  # around so many timed steps

MODELS: dict[str, Json] = {
    "llama-3-8b": {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "num_hidden_layers": 32,
        "max_position_embeddings": 8192,
    },
    "qwen3-30b-a3b": {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "head_dim": 128,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "num_hidden_layers": 48,
        "max_position_embeddings": 40960,
    },
}
PARAMETERS = {"llama-3-8b": 8.0e9, "qwen3-30b-a3b": 30.5e9}
FP4_WEIGHTS = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
NVFP4 = {
    "quant_method": "compressed-tensors",
    "format": "nvfp4-pack-quantized",
    "config_groups": {"all": {"targets": ["Linear"], "weights": FP4_WEIGHTS | {"symmetric": True}}},
    "ignore": ["lm_head", r"re:.*mlp\.gate$"],
}
STOCK = ("marlin", "humming")
SETTINGS = {
    "tilewright": {},
    "tilewright-fp8": {"activations": "fp8"},
    "tilewright-unfused": {"fuse": False},
}
ENGINES: dict[str, Json] = {
    "bf16": {},
    **{name: {"linear_backend": name, "moe_backend": name} for name in STOCK},
    **{
        name: {"quantization": "tilewright", "additional_config": {"tilewright": settings}}
        for name, settings in SETTINGS.items()
    },
}
ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # so that the engine has our `randomize`
    # Without these, vLLM asks a public address for its own, and reports its use.
    "VLLM_HOST_IP": "127.0.0.1",
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
    **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"), "1"),
}
CONTEXT = 32  # tokens in each sequence before it decodes
WARM_STEPS = 4  # before and after the timed ones, since vLLM prepares a step while one runs
CACHE_BYTES = 2 << 30


def randomize(_loader: object, model: Any, _config: object) -> None:
    """vLLM's own dummy weights make routers tie, and may be zeros, which save power."""
    for name, parameter in model.named_parameters():
        values = parameter.data
        torch.manual_seed(zlib.crc32(name.encode()))
        if values.dtype == torch.uint8:
            values.random_(256)
        elif values.dtype == torch.float8_e4m3fn:
            values.copy_(torch.empty_like(values, dtype=torch.float16).uniform_(128, 448))
        elif name.endswith("global_scale"):
            values.fill_(4e4)  # a divisor, which brings those codes and scales to about 0.02
        elif "norm" in name or "scale" in name:
            values.fill_(1)
        else:
            values.normal_(std=1 if "embed" in name else 0.02)


class Engine:
    def __init__(self, folder: Path, name: str, arguments: argparse.Namespace) -> None:
        from vllm import LLM
        from vllm.model_executor.model_loader import DummyModelLoader
        from vllm.utils import network_utils

        DummyModelLoader.load_weights = randomize
        # torch's store would listen on every interface.
        network_utils.get_tcp_uri = lambda _, port: f"file://{folder}/store-{port}"
        self.steps, self.draw = arguments.steps, torch.Generator().manual_seed(0)
        longest = max(arguments.prompt + 1, CONTEXT + 2 * WARM_STEPS + self.steps)
        options = {
            "load_format": "dummy",
            "dtype": "bfloat16",
            "skip_tokenizer_init": True,
            "enable_prefix_caching": False,
            "kv_cache_memory_bytes": CACHE_BYTES,
            "gpu_memory_utilization": 0.01,  # which is then only checked against what is free
            "max_model_len": longest,
            "max_num_seqs": max(arguments.sequences),
            "max_num_batched_tokens": max(longest, CONTEXT * max(arguments.sequences)),
            "compilation_config": {"cudagraph_capture_sizes": arguments.sequences},
        }
        self.core = LLM(str(folder), **options | ENGINES[name] | arguments.options).llm_engine

    def request(self, sequences: int, tokens: int, steps: int, **more: Any) -> None:
        from vllm import SamplingParams

        vocabulary = self.core.model_config.get_vocab_size()
        ids = torch.randint(vocabulary, (sequences, tokens), generator=self.draw)
        how = {"temperature": 0, "max_tokens": steps, "ignore_eos": True, "detokenize": False}
        how |= more
        for index, row in enumerate(ids.tolist()):
            self.core.add_request(str(index), {"prompt_token_ids": row}, SamplingParams(**how))

    def finish(self) -> list[Any]:
        results = []
        while self.core.has_unfinished_requests():
            results += self.core.step()
        return results

    def check(self) -> None:
        self.request(1, CONTEXT, 2, logprobs=0)
        if not math.isfinite(self.finish()[-1].outputs[0].cumulative_logprob):
            raise SystemExit("its logits are not finite")

    def decode(self, sequences: int, watch: Watch = nullcontext) -> float:
        self.request(sequences, CONTEXT, 2 * WARM_STEPS + self.steps)
        for _ in range(WARM_STEPS):
            self.core.step()
        with watch(self.steps):
            start = time.perf_counter()
            counts = [len(self.core.step()) for _ in range(self.steps)]
            elapsed = time.perf_counter() - start
        if {*counts} - {0} != {sequences}:
            raise SystemExit(f"{sequences} sequences do not fit: give kv_cache_memory_bytes")
        self.finish()
        return 1e3 * elapsed / counts.count(sequences)

    def read(self, tokens: int, watch: Watch = nullcontext) -> float:
        self.request(1, tokens, 1)
        with watch(1):
            start = time.perf_counter()
            self.finish()
            return 1e3 * (time.perf_counter() - start)


@contextmanager
def kernels(title: str, steps: int) -> Iterator[None]:
    """Kernels overlap, so each is charged the time from the last one's end to its own."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        yield
    events = profiler.profiler.kineto_results.events()
    on_gpu = (e for e in events if e.device_type() == torch.autograd.DeviceType.CUDA)
    spans = sorted((e.end_ns(), e.start_ns(), e.name()) for e in on_gpu)
    times, counts = Counter[str](), Counter(name for *_, name in spans)
    for (before, *_), (end, start, name) in pairwise(spans):
        times[name] += end - max(start, before)
        times["idle"] += max(start - before, 0)
    print(f"\n{title}: microseconds and calls in a step")
    for name, total in times.most_common(20):
        print(f"{total / steps / 1e3:9.1f} {counts[name] / steps:5.0f}  {name:.200}", flush=True)


def work(pipe: Connection, folder: Path, name: str, arguments: argparse.Namespace) -> None:
    """An engine's process. It times a step for each number of sequences, and the prompt."""
    os.dup2(2, 1)
    os.environ.update(ENVIRONMENT, VLLM_CACHE_ROOT=str(folder / "cache"))
    engine = Engine(folder, name, arguments)
    engine.check()
    columns = [partial(engine.decode, count) for count in arguments.sequences]
    columns.append(partial(engine.read, arguments.prompt))
    for column in columns:
        column()  # kernels may still be compiled
    pipe.send("ready")
    pipe.recv()
    times = [min(column() for _ in range(arguments.rounds)) for column in columns]
    for column in columns if name in arguments.kernels else ():
        column(partial(kernels, f"{name}, {column.args[0]}"))
    pipe.send(times)


@contextmanager
def started(config: Json, name: str, arguments: argparse.Namespace) -> Iterator[Any]:
    """Gives the process, and our end of its pipe."""
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder:
        quantization = {} if name == "bf16" else {"quantization_config": NVFP4}
        Path(folder, "config.json").write_text(json.dumps(config | quantization))
        ours, theirs = context.Pipe()
        process = context.Process(target=work, args=(theirs, Path(folder), name, arguments))
        process.start()
        theirs.close()
        try:
            yield process, ours
        finally:
            process.kill()
            process.join()


def answer(process: Any, pipe: Connection, deadline: float) -> Any:
    """None from an engine that has failed, which it explains on stderr, or that is too late."""
    with suppress(EOFError):
        if pipe.poll(max(deadline - time.monotonic(), 0)):
            return pipe.recv()
    process.kill()
    return None


def measure(config: Json, names: list[str], arguments: argparse.Namespace) -> Times:
    times: Times = dict.fromkeys(names)
    with ExitStack() as stack:
        engines = {name: stack.enter_context(started(config, name, arguments)) for name in names}
        deadline = time.monotonic() + arguments.timeout
        for name in [name for name in names if answer(*engines[name], deadline)]:
            process, pipe = engines[name]
            pipe.send("go")
            times[name] = answer(process, pipe, time.monotonic() + arguments.timeout)
    return times


def groups(model: str, names: list[str], memory: float) -> list[list[str]]:
    """The engines, in runs that fit in so many bytes."""
    found: list[list[str]] = []
    left = 0.0
    for name in names:
        needed = PARAMETERS[model] * (2 if name == "bf16" else 0.65) + 3 * CACHE_BYTES
        if needed > left:
            found.append([])
            left = memory
        found[-1].append(name)
        left -= needed
    return found


def table(columns: list[str], times: Times) -> str:
    """The times, and then our speed over the faster stock kernel of each column, and over bf16."""
    rows = [["Sequences", *columns], ["---"] * (len(columns) + 1)]
    for engine, own in times.items():
        rows.append(
            [f"{engine}, ms", *([f"{t:.2f}" for t in own or ()] or ["failed"] * len(columns))]
        )
    for group in (STOCK, ("bf16",)):
        others = {name: found for name in group if (found := times.get(name))}
        for engine, own in times.items():
            if own and others and engine.startswith("tilewright"):
                ratios = (min(rest) / t for t, *rest in zip(own, *others.values(), strict=True))
                rows.append(
                    [f"{engine} over {' and '.join(others)}", *map("{:.2f}".format, ratios)]
                )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{number} is not at least 1")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--sequences", nargs="+", type=positive, default=[1, 16, 64, 128])
    parser.add_argument("--prompt", type=positive, default=4096, help="tokens of the long prompt")
    parser.add_argument("--steps", type=positive, default=40, help="to decode in a round")
    parser.add_argument("--rounds", type=positive, default=3, help="of which the best counts")
    parser.add_argument("--timeout", type=positive, default=1200, help="seconds for an engine")
    parser.add_argument("--config", type=json.loads, default={}, help="JSON to change a model's")
    parser.add_argument("--options", type=json.loads, default={}, help="JSON for vllm.LLM")
    parser.add_argument("--kernels", nargs="+", choices=ENGINES, default=[], help="to profile")
    arguments = parser.parse_args()
    gpu = torch.cuda.get_device_properties(0) if torch.cuda.is_available() else None
    device, memory = (gpu.name, gpu.total_memory) if gpu else ("CPU", 40e9)
    print(f"{device}, vLLM {version('vllm')}, torch {torch.__version__}", flush=True)
    columns, failed = [*map(str, arguments.sequences), f"a prompt of {arguments.prompt}"], []
    for model in arguments.models:
        config = MODELS[model] | arguments.config
        times: Times = {}
        for names in groups(model, arguments.engines, memory):
            times |= measure(config, names, arguments)
        print(f"\n{model}\n\n{table(columns, times)}", flush=True)
        failed += [f"{name} on {model}" for name in times if not (times[name] or name in STOCK)]
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
