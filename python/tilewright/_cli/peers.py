"""Humming, the fastest other library for 4-bit weights, if `humming-kernels` is installed."""

import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata, util
from itertools import pairwise
from typing import Any

import torch

from .._quantized import quantize
from . import timing
from .measure import Contender, exact_product, relative_error, sampled_rows

# How Humming describes each format.
_WEIGHTS: dict[str, dict[str, Any]] = {
    "nvfp4": {
        "dtype": "float4e2m1",
        "group_size": 16,
        "scale_dtype": "float8e4m3",
        "scale_2_type": "tensor",
    },
    "mxfp4": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"},
    "int4": {"dtype": "uint4", "group_size": 128},
}
# Against x as it was: twice what rounding to bf16 or to FP8 costs.
_ALLOWED_ERROR = {None: 2**-7, "fp8_row": 2**-4}

# Rows of x, and for experts their offsets.
Problem = tuple[torch.Tensor, torch.Tensor | None]


def find_peer(weights: torch.Tensor, format: str, activations: str | None) -> "Humming | None":
    """A peer for weights [N, K] or [E, N, K] of x's dtype, and a Packed's `activations`."""
    comparable = weights.is_cuda and format in _WEIGHTS and activations in _ALLOWED_ERROR
    if not comparable or util.find_spec("humming") is None:
        return None
    try:
        # It has no NVFP4 at the FP8 rate.
        return Humming(
            weights, "mxfp4" if activations and format == "nvfp4" else format, activations
        )
    except Exception as error:
        _leave_out(list(weights.shape), error)
        return None


def _leave_out(shape: list[int], why: object) -> None:
    print(f"tilewright: Humming is left out at {shape}: {why!r:.300}", file=sys.stderr)


@dataclass
class _Copy:
    layer: Any
    device: torch.device
    nbytes: int


class Humming:
    def __init__(self, weights: torch.Tensor, format: str, activations: str | None) -> None:
        self.name = f"Humming {metadata.version('humming-kernels')} {format}"
        self._activations, self._quantized = activations, quantize(weights, format)
        q = self._quantized
        scales = q.scales.view(torch.float8_e8m0fnu) if format == "mxfp4" else q.scales
        if format == "int4":
            scales = scales.to(weights.dtype)
        tensors = {"weight": q.codes.view(torch.int32), "weight_scale": scales}
        if format == "nvfp4":
            tensors["weight_scale_2"] = q.global_scale.flatten()
        with weights.device:
            layer = import_module("humming.layer").HummingLayer(
                *weights.shape[-2:],
                weight_config=dict(_WEIGHTS[format]),
                input_config={"dtype": "float8e4m3"} if activations else None,
                pad_n_to_multiple=256,
                pad_k_to_multiple=128,
                num_experts=len(weights) if weights.dim() == 3 else None,
                torch_dtype=weights.dtype,
            )
        layer.load_from_tensors(tensors)
        layer.transform()
        self._layers = [c.layer for c in timing.cold_copies(_Copy(layer, q.device, q.nbytes))]

    def compile(self, problems: Iterable[Problem]) -> None:
        """Ahead of `contenders`, on all cores. That one reports the failures."""
        with ThreadPoolExecutor() as threads:
            for x, offsets in problems:
                for settings in self._settings(x, offsets):
                    threads.submit(self._layers[0], x, **settings)

    def contenders(self, x: torch.Tensor, offsets: torch.Tensor | None = None) -> list[Contender]:
        """One for each setting that gives the right result. The fastest should count."""
        sample, q = sampled_rows(x), self._quantized
        if offsets is None:
            expected = exact_product(x[sample], q.dequantize())
        else:
            experts = (torch.searchsorted(offsets, sample, right=True) - 1).tolist()
            pairs = zip(x[sample], experts, strict=True)
            expected = torch.cat([exact_product(row[None], q[e].dequantize()) for row, e in pairs])
        right: list[Contender] = []
        for settings in self._settings(x, offsets):
            try:
                error = relative_error(self._layers[0](x, **settings)[sample], expected)
                if not error <= _ALLOWED_ERROR[self._activations]:
                    raise ValueError(f"its relative error is {error:.2g}")
                right.append([partial(layer, **settings) for layer in self._layers])
            except Exception as error:
                _leave_out([len(x), *q.shape], error)
        return right

    def _settings(self, x: torch.Tensor, offsets: torch.Tensor | None) -> list[dict[str, Any]]:
        """Its own tuning, with and without programmatic dependent launch, in each layout."""
        tuned = import_module("humming.tune").get_heuristics_config
        settings = []
        for kind in ["dense"] if offsets is None else ["grouped_contiguous", "indexed"]:
            tuning = tuned(self._layers[0].humming_config, len(x), gemm_type=kind)
            own: dict[str, Any] = {"compute_config": {"gemm_type": kind}}
            if offsets is not None and kind == "indexed":
                own |= _indexed(offsets, tuning["block_shape"][0])
            elif offsets is not None:
                own["expert_layout"] = offsets.long()
            for overlap in (False, True) if torch.cuda.get_device_capability() >= (9,) else [False]:
                settings.append(
                    own | {"tuning_config": tuning | {"use_pdl": overlap}, "use_pdl": overlap}
                )
        return settings


def _indexed(offsets: torch.Tensor, block: int) -> dict[str, torch.Tensor]:
    """Each expert's rows, padded to whole blocks with a row that does not exist."""
    bounds, rows, experts = offsets.tolist(), list[int](), list[int]()
    for expert, (begin, end) in enumerate(pairwise(bounds)):
        rows += [*range(begin, end), *[bounds[-1]] * ((begin - end) % block)]
        experts += [expert] * (len(rows) // block - len(experts))
    named = {"sorted_ids": rows, "expert_ids": experts, "num_tokens_padded": len(rows)}
    return {name: offsets.new_tensor(values) for name, values in named.items()}
