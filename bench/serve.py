"""Milliseconds for a step of vLLM on random NVFP4 weights: tilewright beside vLLM's own kernels.

The engines run one after another, each in a process of its own, compiled and in CUDA graphs.
Nothing is downloaded.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
import zlib
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

Json = dict[str, Any]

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
FP4_WEIGHTS = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
NVFP4 = {
    "quant_method": "compressed-tensors",
    "format": "nvfp4-pack-quantized",
    "config_groups": {"all": {"targets": ["Linear"], "weights": FP4_WEIGHTS | {"symmetric": True}}},
    "ignore": ["lm_head", r"re:.*mlp\.gate$"],
}
STOCK = ("marlin", "humming")
ENGINES: dict[str, Json] = {
    "bf16": {},
    **{name: {"linear_backend": name, "moe_backend": name} for name in STOCK},
    "tilewright": {"quantization": "tilewright"},
    "tilewright-fp8": {
        "quantization": "tilewright",
        "additional_config": {"tilewright": {"activations": "fp8"}},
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
WARM_STEPS = 4  # these, and the prompts, are timed apart and taken off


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


def measure(folder: Path, engine: str, arguments: argparse.Namespace) -> list[float]:
    """A step for each number of sequences, and then the prompt."""
    from vllm import LLM, SamplingParams
    from vllm.model_executor.model_loader import DummyModelLoader

    DummyModelLoader.load_weights = randomize
    longest = max(arguments.prompt + 1, CONTEXT + WARM_STEPS + arguments.steps)
    options = {
        "load_format": "dummy",
        "dtype": "bfloat16",
        "skip_tokenizer_init": True,
        "enable_prefix_caching": False,
        "max_model_len": longest,
        "max_num_seqs": max(arguments.sequences),
        "max_num_batched_tokens": max(longest, CONTEXT * max(arguments.sequences)),
        "compilation_config": {"cudagraph_capture_sizes": arguments.sequences},
    }
    llm = LLM(str(folder), **options | ENGINES[engine] | arguments.options)
    vocabulary = llm.llm_engine.model_config.get_vocab_size()
    draw = torch.Generator().manual_seed(0)

    def generate(sequences: int, tokens: int, steps: int, **more: Any) -> tuple[float, Any]:
        ids = torch.randint(vocabulary, (sequences, tokens), generator=draw).tolist()
        prompts = [{"prompt_token_ids": row} for row in ids]
        how = SamplingParams(
            temperature=0, max_tokens=steps, ignore_eos=True, detokenize=False, **more
        )
        start = time.perf_counter()
        results = llm.generate(prompts, how, use_tqdm=False)
        return 1e3 * (time.perf_counter() - start), results[0].outputs[0]

    def best(*sizes: int) -> float:
        return min(generate(*sizes)[0] for _ in range(arguments.rounds))

    if not math.isfinite(generate(1, CONTEXT, 2, logprobs=0)[1].cumulative_logprob):
        raise SystemExit("its logits are not finite")
    steps = arguments.steps
    times = [
        (best(count, CONTEXT, WARM_STEPS + steps) - best(count, CONTEXT, WARM_STEPS)) / steps
        for count in arguments.sequences
    ]
    times.append(best(1, arguments.prompt, 1))
    llm.llm_engine.engine_core.shutdown()
    return times


def run_apart(config: Json, engine: str, timeout: float) -> list[float] | None:
    """None if the engine fails, which it explains on stderr."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        quantization = {} if engine == "bf16" else {"quantization_config": NVFP4}
        (folder / "config.json").write_text(json.dumps(config | quantization))
        command = [sys.executable, *sys.argv, "--engines", engine, "--folder", name]
        environment = os.environ | ENVIRONMENT | {"VLLM_CACHE_ROOT": str(folder / "cache")}
        try:
            subprocess.run(command, env=environment, stdout=sys.stderr, timeout=timeout, check=True)
        except subprocess.SubprocessError as error:
            print(error, file=sys.stderr)
            return None
        times: list[float] = json.loads((folder / "times.json").read_text())
        return times


def table(columns: list[str], times: dict[str, list[float] | None]) -> str:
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
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.folder:
        own = measure(arguments.folder, arguments.engines[0], arguments)
        (arguments.folder / "times.json").write_text(json.dumps(own))
        return

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{device}, vLLM {version('vllm')}, torch {torch.__version__}", flush=True)
    columns, failed = [*map(str, arguments.sequences), f"a prompt of {arguments.prompt}"], []
    for model in arguments.models:
        config = MODELS[model] | arguments.config
        times = {name: run_apart(config, name, arguments.timeout) for name in arguments.engines}
        print(f"\n{model}\n\n{table(columns, times)}", flush=True)
        failed += [f"{name} on {model}" for name in times if not (times[name] or name in STOCK)]
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
