"""Times loading a model of many experts, quantized and in bf16, in CPU time from a warm cache.

python bench/load.py --experts 128 --hidden 256 --width 128 --layers 4
"""

import argparse
import gc
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

import tilewright as tw


def seconds(load: Callable[[Path], object], folder: Path) -> float:
    """The least of five."""
    times = []
    for _ in range(5):
        gc.collect()
        start = time.process_time()
        load(folder)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"experts": 128, "hidden": 256, "width": 128, "layers": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--formats", default="nvfp4,mxfp4,fp8_block,int4")
    given = parser.parse_args()
    transformers.logging.disable_progress_bar()
    config = transformers.Qwen3MoeConfig(
        vocab_size=128,
        hidden_size=given.hidden,
        moe_intermediate_size=given.width,
        num_hidden_layers=given.layers,
        num_experts=given.experts,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=64,
    )
    kind = transformers.AutoModelForCausalLM
    with TemporaryDirectory() as root:
        kind.from_config(config, dtype=torch.bfloat16).save_pretrained(plain := Path(root, "bf16"))
        print(f"bf16: {(baseline := seconds(kind.from_pretrained, plain)):.2f} s")
        for format in given.formats.split(","):
            tw.transformers.load(plain, format).save_pretrained(folder := Path(root, format))
            ours = seconds(tw.transformers.load, folder)
            print(f"{format}: {ours:.2f} s, {ours / baseline:.2f}x")


if __name__ == "__main__":
    main()
