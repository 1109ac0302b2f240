"""Small graphs for the pass of `tilewright._vllm.fusion`, which must change no value."""

from functools import partial

import torch
from models.support import assert_near, weights
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import gelu, relu, silu

import tilewright as tw
from gemm.oracle import randn
from tilewright._gate_rows import as_halves
from tilewright._ops.linear_op import Call

WIDTH = 64


def gated(function, y):
    return function(y[..., :WIDTH]) * y[..., WIDTH:]


def cases(square, tall):
    """Functions of x, a residual and a norm's weight, and the options that their products get."""
    norm, add_and_norm = torch.ops.vllm_ir.rms_norm, torch.ops.vllm_ir.fused_add_rms_norm
    first, second = partial(tw.linear, w=square), partial(tw.linear, w=tall)
    fused, apart = ["residual", "norm_weight"], ["", ""]

    def layer(x, r, w, before=lambda y: y, extra=lambda *_: (), width=None, eps=0.5):
        y = first(x)
        normed, total = add_and_norm(before(y), r, w, eps, width)
        return second(normed), total, *extra(y, normed)

    def batched(x, r, w, add=torch.add):
        total = add(r[None], first(x).view(1, -1, WIDTH))
        y = as_halves(second(norm(total, w, 0.5).view(-1, WIDTH)))
        return gated(silu, y.view(1, -1, 2 * WIDTH)), total

    def mlp(x, r, w, function=silu, between=as_halves, extra=lambda y: ()):
        y = between(second(x))
        return gated(function, y), *extra(y)

    return {
        "a layer": (layer, fused),
        "a later residual": (lambda x, r, w: layer(x, r * 2, w), fused),
        "two products": (lambda x, r, w: layer(x, first(r), w), ["", *fused]),
        "an adapter": (partial(layer, before=lambda y: y + y.flip(0)), apart),
        "a sum that is read": (partial(layer, extra=lambda y, _: [y]), apart),
        "a norm that is read": (partial(layer, extra=lambda _, normed: [normed]), apart),
        "a norm of a part": (partial(layer, width=32), apart),
        "no weight": (lambda x, r, w: layer(x, r, None), apart),
        "a float32 weight": (lambda x, r, w: layer(x, r, w.float()), apart),
        "one row for all": (lambda x, r, w: layer(x, r[:1], w), apart),
        "a batch of one": (batched, ["residual", "activation norm_weight"]),
        "a scaled sum": (partial(batched, add=partial(torch.add, alpha=2)), ["", "activation"]),
        "SwiGLU": (mlp, ["activation"]),
        "GeGLU": (partial(mlp, function=gelu), ["activation"]),
        "tanh": (partial(mlp, function=partial(gelu, approximate="tanh")), ["activation"]),
        "ReGLU": (partial(mlp, function=relu), [""]),
        "a limit": (partial(mlp, function=lambda g: silu(g.clamp(max=1))), [""]),
        "halves": (partial(mlp, between=lambda y: y), [""]),
        "up before gate": (partial(mlp, between=lambda y: as_halves(y).roll(WIDTH, -1)), [""]),
        "a gate that is read": (partial(mlp, extra=lambda y: [y]), [""]),
    }


def check_all():
    from tilewright._vllm.fusion import Fusion

    square, tall = (tw.pack(weights(rows, WIDTH)) for rows in (WIDTH, 2 * WIDTH))
    *rows, weight = randn(11, WIDTH).bfloat16().split(5)
    given = *(t.clone() for t in rows), weight[0].clone()
    for name, (function, expected) in cases(square, tall).items():
        trace = make_fx(
            _of_three(function), select_decomp_table(), "fake", _allow_non_fake_inputs=True
        )
        module = trace(*given)
        Fusion()(module.graph)
        module.graph.lint()
        module.recompile()
        products = module.graph.find_nodes(
            op="call_function", target=torch.ops.tilewright.linear.default
        )
        calls = [Call(*product.args)._asdict() for product in products]
        options = ("activation", "norm_weight", "residual")
        assert [" ".join(o for o in options if call[o]) for call in calls] == expected, name
        for found, wanted in zip(module(*given), function(*given), strict=True):
            assert_near(found, wanted, roundings=2)


def _of_three(function):
    return lambda x, r, w: function(x, r, w)
