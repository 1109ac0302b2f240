"""What modules with packed weights share: moving, saving, loading and copying them."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

from ._linear import checked_bias
from ._packed import Packed, pack
from ._quantized import Quantized

_OPTIONAL = ("global_divisor", "input_scale", "zero_points", "column_order")
_PACK_OPTIONS = ("activations", "sparsity")  # in a pickle's order; it may lack the later ones


def pack_options(w: Packed) -> dict[str, Any]:
    return {name: getattr(w, name) for name in _PACK_OPTIONS}


def _keys(prefix: str, format: str) -> dict[str, str]:
    """A state dict's key for each tensor. Some formats differ in no shape, so a key names it."""
    keys = {name: f"{prefix}_{name}" for name in ("scales", "global_scale", *_OPTIONAL)}
    return {"codes": f"{prefix}_{format}_codes", **keys}


def _picklable(w: Packed) -> dict[str, torch.Tensor]:
    """pickle cannot load float8 tensors, so they go as bytes."""
    tensors = w.unpack()._tensors().items()
    return {name: t.view(torch.uint8) if t.element_size() == 1 else t for name, t in tensors}


class PackedModule(torch.nn.Module):
    """Its Packed attributes are neither parameters nor buffers, which torch would cast, copy
    between devices as they are, and store."""

    fast_accumulation = False  # for a pickle that does not say

    def _packed(self) -> Iterator[tuple[str, Packed]]:
        return ((name, w) for name, w in list(vars(self).items()) if isinstance(w, Packed))

    def _add_bias(self, name: str, bias: torch.Tensor | None, w: Packed) -> None:
        if bias is not None:
            checked_bias(name, bias, w)
            if not isinstance(bias, torch.nn.Parameter) or bias.device != w.device:
                bias = torch.nn.Parameter(bias.detach().to(w.device), bias.requires_grad)
        self.register_parameter(name, bias)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        for name, w in self._packed():
            device = fn(w._data.new_empty(0)).device
            if device != w.device:
                setattr(self, name, pack(w.unpack().to(device), **pack_options(w)))
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, w in self._packed():
            keys = _keys(prefix + name, w._format.name)
            for part, tensor in w.unpack()._tensors().items():
                destination[keys[part]] = tensor.clone() if part in _OPTIONAL else tensor
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, torch.Tensor],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        others = dict(state_dict)
        for name, w in self._packed():
            keys = _keys(prefix + name, format := w._format.name)
            found = {part: others.pop(key) for part, key in keys.items() if key in others}
            if absent := [key for part, key in keys.items() if part not in (*found, *_OPTIONAL)]:
                missing_keys += absent
                if found:
                    error_msgs.append(f"{prefix}{name} is {format}, and needs {absent} too")
                continue
            try:
                self._reload(name, found, local_metadata.get("assign_to_params_buffers", False))
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{prefix}{name}: {error}")
        super()._load_from_state_dict(
            others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _reload(self, name: str, tensors: dict[str, torch.Tensor], assign: bool) -> None:
        w: Packed = getattr(self, name)
        own = {part: t.to(w.device, copy=part in _OPTIONAL) for part, t in tensors.items()}
        q = Quantized._from_tensors(w._format.name, own)
        if q.shape != w.shape:
            raise ValueError(f"the state has shape {list(q.shape)}, but must have {list(w.shape)}")
        if assign:
            setattr(self, name, pack(q, **pack_options(w)))
        else:
            pack(q, out=w)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        stored = {
            n: (w._format.name, _picklable(w), *pack_options(w).values()) for n, w in self._packed()
        }
        return {**{key: v for key, v in state.items() if key not in stored}, "_stored": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        others = {key: value for key, value in state.items() if key != "_stored"}
        super().__setstate__(others)  # type: ignore[no-untyped-call]
        for name, (format, tensors, *options) in state["_stored"].items():
            q = Quantized._from_tensors(format, tensors)
            setattr(self, name, pack(q, **dict(zip(_PACK_OPTIONS, options, strict=False))))
