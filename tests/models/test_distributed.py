"""tilewright.distributed. The checks themselves are in ranks.py, which torchrun starts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from models import ranks
from models.support import weights

import tilewright as tw
from tilewright.distributed._shards import shards


@pytest.mark.parametrize(
    ("processes", "device"),
    [(2, "cpu"), (3, "cpu"), pytest.param(0, "cuda", marks=pytest.mark.gpu)],
)
def test_ranks_match_one_process(processes, device, tmp_path):
    tensors = {}
    for name, whole in ranks.whole_weights().items():
        if isinstance(whole, torch.Tensor):
            tensors[name] = whole
        else:
            parts = {"": whole.codes, "_scale": whole.scales, "_scale_2": whole.global_scale}
            tensors |= {name + suffix: tensor for suffix, tensor in parts.items()}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    scheme = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "W4A16_NVFP4"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(scheme))

    processes = processes or min(torch.cuda.device_count(), 3)
    launch = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, *launch, ranks.__file__, tmp_path, device],
        env={**os.environ, **loopback, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("matched") == processes


def test_cuts_fall_on_blocks():
    assert [len(shard) for shard in shards(2880, 32, 4)] == [736, 736, 704, 704]
    assert shards(300, 128, 2) == [range(256), range(256, 300)]
    assert [len(shard) for shard in shards(32, 16, 3)] == [16, 16, 0]


def test_a_process_group_is_needed():
    with pytest.raises(ValueError, match="torchrun"):
        tw.distributed.RowParallelLinear(weights(8, 32))
