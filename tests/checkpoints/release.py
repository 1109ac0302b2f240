"""The checkpoints in released/, which `tilewright quantize` 0.1 wrote from TENSORS."""

from pathlib import Path

import torch

RELEASED = Path(__file__).with_name("released")


def _exact(n, k, unit):
    """Multiples of `unit` that both formats hold exactly: every 16 have 6 as their largest."""
    steps = torch.tensor([6, -3, 1.5, 0, -6, 3, -1.5]).repeat(n * k)[: n * k].view(n, k)
    return (steps * unit).bfloat16()


TENSORS = {
    "embed_tokens.weight": _exact(6, 32, 1),
    "layers.0.attn.q_proj.weight": _exact(16, 32, 7 / 64),
    "layers.0.attn.q_proj.bias": torch.arange(16.0),
    "layers.0.attn.k_proj.weight": _exact(8, 32, 7 / 256),
    "layers.0.mlp.down_proj.weight": _exact(8, 48, 7 / 8),
    "lm_head.weight": _exact(6, 32, 2),
}
