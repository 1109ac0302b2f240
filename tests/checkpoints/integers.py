"""INT4 weights in each producer's layout, packed a nibble at a time from its definition."""

from typing import NamedTuple

import torch
from checkpoints.saved import compressed

AWQ_COLUMNS = (0, 2, 4, 6, 1, 3, 5, 7)


class Integers(NamedTuple):
    codes: torch.Tensor  # [N, K], from 0 to 15
    zeros: torch.Tensor  # [N, G]
    scales: torch.Tensor  # [N, G]
    groups: torch.Tensor  # each column's

    def values(self):
        return (self.codes - self.zeros[:, self.groups]) * self.scales[:, self.groups].float()


def random_integers(n, k, size, seed=0, *, is_symmetric=False, order_seed=None, unit=1.0):
    """Every zero point occurs, and scales have either sign. A size of -1 is a whole row."""
    draw = torch.Generator().manual_seed(seed)
    groups = torch.arange(k) // (k if size == -1 else size)
    shape = n, int(groups[-1]) + 1
    if order_seed is not None:
        groups = groups[torch.randperm(k, generator=torch.Generator().manual_seed(order_seed))]
    codes, zeros = (torch.randint(16, own, generator=draw) for own in ((n, k), shape))
    scales = (torch.randn(shape, generator=draw) * unit).half()
    return Integers(codes, zeros.fill_(8) if is_symmetric else zeros, scales, groups)


def words(nibbles, columns=range(8), less=0):
    """Along the last axis: nibble i of a word is the neighbour `columns[i]`."""
    eights = torch.nn.functional.pad(nibbles, (0, -nibbles.shape[-1] % 8)).unflatten(-1, (-1, 8))
    unsigned = (sum(eights[..., column] * 16**i for i, column in enumerate(columns)) - less) % 2**32
    return (unsigned - 2**32 * (unsigned >= 2**31)).int()


def as_awq(w):
    return {
        "qweight": words(w.codes.T, AWQ_COLUMNS),
        "qzeros": words(w.zeros.T, AWQ_COLUMNS),
        "scales": w.scales.T,
    }


def as_gptq_v2(w):
    return {
        "qweight": words(w.codes).T,
        "qzeros": words(w.zeros.T),
        "scales": w.scales.T,
        "g_idx": w.groups.int(),
    }


def as_gptq(w):
    return as_gptq_v2(w) | {"qzeros": words(w.zeros.T, less=0x11111111)}


def as_compressed(w):
    tensors = {
        "weight_packed": words(w.codes),
        "weight_scale": w.scales,
        "weight_zero_point": words(w.zeros.T).T,
        "weight_shape": torch.tensor(w.codes.shape),
    }
    return tensors | ({"weight_g_idx": w.groups.int()} if (w.groups.diff() < 0).any() else {})


def awq(size, **more):
    return {"quant_method": "awq", "bits": 4, "group_size": size, "version": "gemm", **more}


def gptq(size, **more):
    return {"quant_method": "gptq", "bits": 4, "group_size": size, "sym": False, **more}


def gptq_v2(size, **more):
    return gptq(size, checkpoint_format="gptq_v2", **more)


def pack_quantized(size, inputs=None, **more):
    strategy = {"strategy": "channel"} if size == -1 else {"strategy": "group", "group_size": size}
    fields = {"type": "int", "num_bits": 4, "symmetric": False} | strategy | more
    return compressed("pack-quantized", inputs, **fields)


def auto_round(packing):
    section = {"quant_method": "auto-round", "data_type": "int", "bits": 4, "sym": False}
    return lambda size: section | {"group_size": size, "packing_format": packing}


# How each stores a weight, and its config for a size of group.
LAYOUTS = {
    "awq": (as_awq, awq),
    "gptq": (as_gptq, gptq),
    "gptq_v2": (as_gptq_v2, gptq_v2),
    "compressed": (as_compressed, pack_quantized),
}
AUTO_ROUND = {
    packing: (store, auto_round(packing))
    for packing, store in {
        "auto_round": as_gptq_v2,
        "auto_round:auto_gptq": as_gptq,
        "auto_round:gptqmodel": as_gptq_v2,
        "auto_round:auto_awq": as_awq,
        "auto_round:llm_compressor": as_compressed,
    }.items()
}


def under(stem, tensors):
    return {stem + end: tensor for end, tensor in tensors.items()}
