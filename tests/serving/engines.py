"""Starts real engines on the CPU and on loopback, each in a process of its own."""

import multiprocessing
import os
import re
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import NamedTemporaryFile

import torch

ROOT = Path(__file__).parents[2]
# Without these, an engine asks a public address for its own, and reports its use.
PRIVATE = {
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
ON_GPU = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
ON_CPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_CPU_OMP_THREADS_BIND": "0|0",
    "SGLANG_NCCL_SO_PATH": "none",  # SGLang uses NCCL wherever it finds it
    "TRITON_INTERPRET": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
}


def write_entry_points(folder, *, on_cpu):
    """As pip would for the package, which comes from the build tree, and for our aids."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    if on_cpu:
        groups["vllm.general_plugins"]["on_cpu"] = "serving.vllm_on_cpu:register"
        groups["vllm.platform_plugins"] = {"on_cpu": "serving.vllm_on_cpu:platform"}
    about = folder / "plugins-0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: plugins\nVersion: 0\n")
    lines = (
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in groups.items()
    )
    (about / "entry_points.txt").write_text("".join(lines))


def keep_store_in_a_file():
    """In vLLM 0.26, torch's store would listen on every interface. Later releases use a file."""
    import vllm
    from vllm.utils import network_utils

    if vllm.__version_tuple__ < (0, 36):
        folder = os.environ["VLLM_CACHE_ROOT"]
        network_utils.get_tcp_uri = lambda _, port: f"file://{folder}-{os.getpid()}-{port}"


def is_on_cpu():
    return os.environ.get("VLLM_TARGET_DEVICE") == "cpu"


def apart(function, *args, **kwargs):
    """Calls it in a fresh process, which on the CPU shares the long imports with the others.

    Returns its result, and the lines that the plug-in has logged in any process of the engine.
    """
    context = multiprocessing.get_context("forkserver" if is_on_cpu() else "spawn")
    context.set_forkserver_preload(
        ["vllm.entrypoints.llm", "vllm.v1.worker.cpu_worker", "tilewright.nn"]
    )
    with NamedTemporaryFile("r") as log, ProcessPoolExecutor(1, context) as pool:
        try:
            result = pool.submit(_logged, log.name, function, args, kwargs).result()
        finally:
            print(text := log.read())
    return result, re.findall(r"\] (tilewright.*)", text)


def _logged(file, function, args, kwargs):
    with open(file, "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return function(*args, **kwargs)


class Vllm:
    def __init__(self, folder, settings=None, **options):
        from vllm import LLM

        keep_store_in_a_file()
        defaults = {
            "quantization": "tilewright",
            "additional_config": {} if settings is None else {"tilewright": settings},
            "dtype": "bfloat16",
            "enforce_eager": True,
            "compilation_config": {"custom_ops": ["none"]},
            "skip_tokenizer_init": True,
            "enable_prefix_caching": False,
            "kv_cache_memory_bytes": 1 << 24,
            "gpu_memory_utilization": 0.01,
            "max_model_len": 32,
            "max_num_seqs": 2,
            "max_num_batched_tokens": 32,
            "max_logprobs": -1,
        }
        self.llm = LLM(str(folder), **defaults | options)

    def logits(self, ids, **options):
        """After each token of each prompt but the last, less their mean."""
        from vllm import SamplingParams

        prompts = [{"prompt_token_ids": row} for row in ids.tolist()]
        how = SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=-1, detokenize=False)
        found = [
            [[step[token].logprob for token in sorted(step)] for step in result.prompt_logprobs[1:]]
            for result in self.llm.generate(prompts, how, use_tqdm=False, **options)
        ]
        return centred(torch.tensor(found)).numpy()

    def decode(self, ids):
        """The prompts with two tokens more, and `logits` of the step that chose the last."""
        from vllm import SamplingParams

        prompts = [{"prompt_token_ids": row} for row in ids.tolist()]
        how = SamplingParams(
            max_tokens=2, temperature=0, logprobs=-1, ignore_eos=True, detokenize=False
        )
        results = [r.outputs[0] for r in self.llm.generate(prompts, how, use_tqdm=False)]
        found = [[p.logprob for _, p in sorted(r.logprobs[1].items())] for r in results]
        longer = torch.cat([ids, torch.tensor([r.token_ids for r in results])], 1)
        return longer.numpy(), centred(torch.tensor(found)).numpy()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.llm.llm_engine.engine_core.shutdown()


def runs(count, format, activations="16-bit"):
    return f"tilewright runs {count} weights in {format} with {activations} activations"


def centred(logits):
    """Log-probabilities keep no more of the logits than this."""
    return logits.float() - logits.float().mean(-1, keepdim=True)


def vllm_logits(folder, ids, settings=None, **options):
    with Vllm(folder, settings, **options) as engine:
        return engine.logits(ids)


def adapted_logits(folder, ids, adapter, **options):
    """With the adapter, and without."""
    from vllm.lora.request import LoRARequest

    # An adapted output layer gives no logits for a prompt.
    options["lora_target_modules"] = ["qkv_proj", "gate_up_proj", "down_proj", "experts"]
    with Vllm(folder, enable_lora=True, max_lora_rank=8, **options) as engine:
        request = LoRARequest("a", 1, str(adapter))
        return engine.logits(ids, lora_request=request), engine.logits(ids)
