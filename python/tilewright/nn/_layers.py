"""`Linear` and `MoE`."""

from collections.abc import Sequence

import torch

from .._epilogue import Gate, find_activation
from .._functional import autocast, linear, moe
from .._module import PackedModule, pack_options
from .._norm import RMSNorm
from .._packed import Packed, pack
from .._quantized import Quantized, check_quantized, stack


class Linear(PackedModule, torch.nn.Linear):
    """`tilewright.linear` as a torch.nn.Linear, which is what libraries of adapters look for.

    It keeps `weight` packed, on the weight's device. `activations` and `sparsity` are as in `pack`,
    and the other options as in `linear`.
    """

    weight: Packed  # type: ignore[assignment]

    def __init__(
        self,
        weight: Quantized,
        bias: torch.Tensor | None = None,
        *,
        activation: str | Gate | None = None,
        activations: str | None = None,
        sparsity: str | None = None,
        fast_accumulation: bool = False,
        batch_invariant: bool = False,
    ) -> None:
        torch.nn.Module.__init__(self)
        check_quantized("weight", weight)
        if weight._is_stack:
            raise ValueError(f"weight is {weight}, but must be one matrix: experts go to MoE")
        self.out_features = _outputs(weight.shape[0], activation)
        self.in_features = weight.shape[1]
        self.activation, self.batch_invariant = activation, batch_invariant
        self.fast_accumulation = fast_accumulation
        self.weight = pack(weight, activations=activations, sparsity=sparsity)
        self._add_bias("bias", bias, self.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._run(x)

    def _run(
        self,
        x: torch.Tensor,
        residual: torch.Tensor | None = None,
        *,
        activation: str | Gate | None = None,
        norm: RMSNorm | None = None,
    ) -> torch.Tensor:
        """`activation` is for a layer that has none of its own."""
        y: torch.Tensor = linear(
            autocast(x),
            self.weight,
            self.bias,
            norm=norm,
            activation=activation or self.activation,
            residual=residual,
            fast_accumulation=self.fast_accumulation,
            batch_invariant=self.batch_invariant,
        )
        return y

    def extra_repr(self) -> str:
        text = f"{self.in_features} to {self.out_features}, {self.weight._format.name}"
        options = {**pack_options(self.weight), "activation": self.activation}
        return ", ".join([text, *(f"{name}={v}" for name, v in options.items() if v is not None)])


class MoE(PackedModule):
    """`tilewright.moe` over stacks or lists of experts. The router is the caller's."""

    gate_up_bias: torch.Tensor | None
    down_bias: torch.Tensor | None

    def __init__(
        self,
        gate_up: Quantized | Sequence[Quantized],
        down: Quantized | Sequence[Quantized],
        *,
        activation: str | Gate | None = "swiglu",
        gate_up_bias: torch.Tensor | None = None,
        down_bias: torch.Tensor | None = None,
        activations: str | None = None,
        sparsity: str | None = None,
        fast_accumulation: bool = False,
        batch_invariant: bool = False,
    ) -> None:
        super().__init__()
        gate_up, down = _as_stack("gate_up", gate_up), _as_stack("down", down)
        self.num_experts, hidden = gate_up.shape[0], _outputs(gate_up.shape[1], activation)
        if (down.shape[0], down.shape[2]) != (self.num_experts, hidden):
            raise ValueError(
                f"down has shape {list(down.shape)}, but gate_up of shape {list(gate_up.shape)} "
                f"needs [{self.num_experts}, any, {hidden}]"
            )
        self.activation, self.batch_invariant = activation, batch_invariant
        self.fast_accumulation = fast_accumulation
        self.gate_up = pack(gate_up, activations=activations, sparsity=sparsity)
        self.down = pack(down, activations=activations, sparsity=sparsity)
        self._add_bias("gate_up_bias", gate_up_bias, self.gate_up)
        self._add_bias("down_bias", down_bias, self.down)

    def forward(
        self, x: torch.Tensor, expert_ids: torch.Tensor, expert_weights: torch.Tensor
    ) -> torch.Tensor:
        return self._run(autocast(x), expert_ids, expert_weights, None)

    def _run(
        self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, dtype: torch.dtype | None
    ) -> torch.Tensor:
        return moe(
            x,
            self.gate_up,
            self.down,
            ids,
            weights,
            activation=self.activation,
            gate_up_bias=self.gate_up_bias,
            down_bias=self.down_bias,
            out_dtype=dtype,
            fast_accumulation=self.fast_accumulation,
            batch_invariant=self.batch_invariant,
        )

    def extra_repr(self) -> str:
        return f"gate_up={self.gate_up}, down={self.down}, activation={self.activation}"


def _outputs(rows: int, activation: str | Gate | None) -> int:
    return rows // 2 if find_activation(activation).halves_columns else rows


def _as_stack(name: str, experts: Quantized | Sequence[Quantized]) -> Quantized:
    if isinstance(experts, list | tuple):
        for index, q in enumerate(experts):
            check_quantized(f"{name}[{index}]", q)
        return stack(experts)
    check_quantized(name, experts)
    assert isinstance(experts, Quantized)
    if not experts._is_stack:
        raise ValueError(f"{name} is {experts}, but must be an [E, N, K] stack or a list")
    return experts
