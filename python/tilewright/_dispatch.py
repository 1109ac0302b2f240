"""Registers our calls with torch's dispatcher, and tells when a call must go through it.

The extension reads and writes memory behind torch's back. That is safe only while nothing records,
differentiates or transforms the call; otherwise it must be an op.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_type_hints

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_compiling
from torch.utils import _python_dispatch
from torch.utils._pytree import tree_leaves, tree_map

Op = Callable[..., Any]

_LIBRARY = torch.library.Library("tilewright", "DEF")
_PLAIN = (Tensor, torch.nn.Parameter)
_PLAIN_OR_NONE = {*_PLAIN, type(None)}
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    Sequence[Tensor]: "Tensor[]",
    torch.dtype | None: "ScalarType?",
    Sequence[int]: "SymInt[]",
    int: "int",
    float: "float",
    float | None: "float?",
    str: "str",
    str | None: "str?",
    bool: "bool",
}


def needs_op(*arguments: Any) -> bool:
    """Whether torch must see a call with these arguments. An op takes longer than a small layer."""
    if _is_transformed():
        return True
    for value in arguments:
        if value is None or (kind := type(value)) is float:
            continue
        if kind not in _PLAIN:
            if isinstance(value, Tensor):
                return True  # a subclass may have no memory of its own
            value = getattr(value, "global_scale", None)  # which tracks a Quantized's gradient
            if not isinstance(value, Tensor):
                continue
        if value.requires_grad and torch.is_grad_enabled():
            return True
    return False


def _is_transformed() -> bool:
    """Whether more than autograd's backward mode follows the calls."""
    return bool(
        is_compiling()
        or _len_torch_dispatch_stack()
        or _python_dispatch._is_in_torch_dispatch_mode  # export's modes are not on that stack
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def check_untraced(name: str) -> None:
    """Refuses to trace a call that is no op: the trace would hold only its empty result."""
    if is_compiling() and not torch.compiler.is_exporting():
        return  # torch.compile breaks its graph at the extension
    keys = torch._C._TorchDispatchModeKey
    if (
        _is_tracing()
        or _are_functorch_transforms_active()
        or any(torch._C._get_dispatch_mode(key) for key in (keys.PROXY, keys.FAKE))
        or torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY)
    ):
        raise RuntimeError(
            f"{name} cannot be traced, or run under torch.func: call it first, and use its result"
        )


def check_backward_mode(name: str) -> None:
    """Refuses forward mode for a call that has a backward pass, and no other derivative."""
    if not is_compiling() and _may_have_tangents():
        raise NotImplementedError(
            f"{name} cannot run under torch.func or forward-mode AD: use backward or autograd.grad"
        )


def _may_have_tangents() -> bool:
    return forward_ad._current_level >= 0 or _are_functorch_transforms_active()


def operand(t: Tensor) -> Tensor:
    """Float8 goes into an op as bytes, since torch's checks of an op cannot compare it. jit.trace
    and vmap cannot follow that view, and do without."""
    can_view = is_compiling() or not (_is_tracing() or _are_functorch_transforms_active())
    return t.view(torch.uint8) if can_view and t.dtype == torch.float8_e4m3fn else t


class Derivatives(NamedTuple):
    """An op's derivatives with respect to the arguments in `inputs`. Any other's raises an error.

    Each function takes the op's arguments as its named tuple.
    """

    inputs: tuple[str, ...]
    # (call, whether each argument wants one, the result's gradient) to gradients by name. Autograd
    # casts each, and sums it over the axes that its argument lacks.
    backward: Callable[[Any, Any, Tensor], dict[str, Tensor]]
    # (call, the arguments' tangents) to the result's tangent, in any float type.
    tangent: Callable[[Any, Any], Tensor]
    # The call without the tensors that `backward` does not read, which may then change or be freed.
    kept: Callable[[Any], Any] = lambda call: call


def define(
    name: str,
    arguments: Any,
    run: Callable[[Any], Any],
    fake: Callable[[Any], Any],
    *,
    results: int = 1,
    derivatives: Derivatives | None = None,
    refusal: str = "quantized tensors and scales are frozen",
    takes_batches: Callable[[Any], bool] = lambda call: False,
    waits: bool = False,
) -> Op:
    """Registers torch.ops.tilewright.<name>, whose schema is the named tuple `arguments`.

    `refusal` says why there is no other derivative. If `takes_batches`, vmap may make its axis the
    first of the first argument. An op that `waits` for the stream stays out of CUDA graphs.
    """
    kinds = [_SCHEMA_TYPES[kind] for kind in get_type_hints(arguments).values()]
    fields = map("{} {}".format, kinds, arguments._fields)
    places = [index for index, kind in enumerate(kinds) if kind.startswith("Tensor")]
    tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * waits]
    _LIBRARY.define(
        f"{name}({', '.join(fields)}) -> ({', '.join(['Tensor'] * results)})", tags=tags
    )
    op: torch._ops.OpOverload = getattr(torch.ops.tilewright, name).default
    node = _node(name, arguments, places, derivatives, f"{name} has no gradient here: {refusal}")

    # torch.library's own autograd kernel drops tangents in silence, and torch.func rejects it.
    def differentiate(keys: Any, *values: Any) -> Any:
        def compute() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *values)

        if not _may_have_tangents() and not (
            torch.is_grad_enabled() and torch._C._any_requires_grad(*values)
        ):
            return compute()

        def compute_for_outer_levels() -> Any:
            # A Function turns both modes off, but outer levels of torch.func need them.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                return compute()

        tensors = [values[index] for index in places]
        with enable_single_level_autograd_function():
            return node.apply(
                compute_for_outer_levels,
                values,
                *(tensors if derivatives else tree_leaves(tensors)),
            )

    def call(*values: Any) -> Any:
        """The op. If only a backward pass needs it, its node alone takes half the time."""
        if derivatives is None or _is_transformed():
            return op(*values)
        tensors = [values[index] for index in places]
        if not _PLAIN_OR_NONE.issuperset(map(type, tensors)):
            return op(*values)
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)):
            return run(arguments(*values))
        return node.apply(lambda: run(arguments(*values)), values, *tensors)

    def over_batch(info: Any, axes: Sequence[Any], *values: Any) -> Any:
        others = tree_leaves(axes[1:])
        if all(axis is None for axis in others) and takes_batches(arguments(*values)):
            return op(values[0].movedim(axes[0], 0), *values[1:]), 0

        def member(index: int) -> Any:
            pairs = zip(values, axes, strict=True)
            return op(*(_select(value, axis, index) for value, axis in pairs))

        members = map(member, range(info.batch_size))
        return tree_map(lambda *parts: torch.stack(parts), *members), 0

    _LIBRARY.impl(name, lambda *values: run(arguments(*values)), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, differentiate, "Autograd", with_keyset=True)
    torch.library.register_fake(op, lambda *values: fake(arguments(*values)), lib=_LIBRARY)
    torch.library.register_vmap(op, over_batch, lib=_LIBRARY)
    return call


def _select(value: Any, axis: Any, index: int) -> Any:
    if isinstance(axis, list):
        return [_select(item, own, index) for item, own in zip(value, axis, strict=True)]
    return value if axis is None else value.select(axis, index)


def _node(
    name: str, arguments: Any, places: list[int], rules: Derivatives | None, refusal: str
) -> Any:
    """An op's node in autograd's graph. Like torch's own, it serves one level of torch.func.

    Its inputs are the arguments at `places`, which are those that can be tensors.
    """
    names = [arguments._fields[index] for index in places]
    known = [names.index(field) for field in rules.inputs] if rules else []

    def placed(others: Sequence[Any], inputs: Sequence[Any]) -> Any:
        values = list(others)
        for index, value in zip(places, inputs, strict=True):
            values[index] = value
        return arguments._make(values)

    def forward(ctx: Any, compute: Callable[[], Any], values: Sequence[Any], *given: Any) -> Any:
        result = compute()
        ctx.set_materialize_grads(False)
        ctx.shapes = [None if t is None else t.shape for t in given]
        if isinstance(result, tuple):
            ctx.mark_non_differentiable(*result[:-1])
        elif rules:
            ctx.dtype, ctx.others = result.dtype, placed(values, [None] * len(places))
            ctx.save_for_forward(*given)
            kept = rules.kept(arguments._make(values))
            ctx.save_for_backward(*[kept[index] for index in places])
        return result

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        grad, wanted = grads[-1], ctx.needs_input_grad[2:]
        found: list[Tensor | None] = [None] * len(wanted)
        if grad is None:
            return None, None, *found
        if rules:
            call = placed(ctx.others, ctx.saved_tensors)
            named = rules.backward(call, placed([False] * len(call), wanted), grad)
            found = [named.get(field) for field in names]
        for index, is_wanted in enumerate(wanted):
            if is_wanted and index not in known:
                found[index] = _no_gradient(grad, refusal).expand(ctx.shapes[index])
        return None, None, *found

    def jvp(ctx: Any, _: None, __: None, *tangents: Tensor | None) -> Tensor:
        if not rules or any(t is not None and i not in known for i, t in enumerate(tangents)):
            raise NotImplementedError(refusal)
        with forward_ad._set_fwd_grad_enabled(True):
            given = [t if t is None else torch._unpack_dual(t, 0)[0] for t in ctx.saved_tensors]
            filled = list(tangents)
            for index in known:
                if filled[index] is None and (t := given[index]) is not None:
                    filled[index] = torch.zeros_like(t)
            call = placed(ctx.others, given)
            return rules.tangent(call, placed([None] * len(call), filled)).to(ctx.dtype)

    methods: list[Callable[..., Any]] = [forward, backward, jvp]
    members = {method.__name__: staticmethod(method) for method in methods}
    return type(f"tilewright_{name}", (_SingleLevelFunction,), members)


class _Refusal(NamedTuple):
    grad: Tensor
    message: str


def _refuse(call: _Refusal) -> Tensor:
    raise NotImplementedError(call.message)


# An op, so that it raises when the backward pass runs, and not when a compiler traces it.
_no_gradient = define("no_gradient", _Refusal, _refuse, lambda call: call.grad.new_empty(()))
