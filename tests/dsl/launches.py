"""Launches that follow others of the same kernel, on a GPU or on the simulator's CUDA runtime.

`put` gives a tensor in the device's memory.
"""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from dsl.support import example, integers, product

import tilewright.dsl as td

OFFSET = 0


@td.kernel(warps=1)
def record(x, wide, real, flag, out, other=None, *, times=1):
    if td.thread() == 0:
        last = x[-1] if x.ndim == 1 else x[-1, -1]
        out[0], out[1], out[2], out[3] = last * times + OFFSET, wide, real, flag
        out[4] = 1 if other is None else other[0]


def counting_slow_launches():
    return patch.object(
        td.Kernel, "_launch_anew", autospec=True, side_effect=td.Kernel._launch_anew
    )


def check_gemms(number, put):
    """Only the first launch is slow, whatever the shapes, strides, addresses and grids."""
    a, b, c = (put(integers(rows, 72)) for rows in (40, 24, 40))
    gemm = example(number).gemm
    gemm[2, 1](a, b, c[:, :24])
    with counting_slow_launches() as slow:
        for index, x in enumerate((a, a[:20], a[20:], a[8:28], a[::2], a[:1])):
            c.fill_(-1)
            gemm[(2, [2, 1], (2, 1, 1))[index % 3]](x, b, c[: len(x), :24])
            assert (
                torch.equal(c[: len(x), :24], product(x, b, c.dtype)) and c[len(x) :].eq(-1).all()
            )
        gemm[0](a, b, c[:, :24])
        assert c[1:].eq(-1).all()
        with pytest.raises(
            ValueError, match=r"`a` has shape \[20, 72\].*address must be a multiple"
        ):
            gemm[2](a.flatten()[1 : 1 + 20 * 72].view(20, 72), b, c[:20, :24])
        with pytest.raises(TypeError, match="one to three integers"):
            gemm[2.0](a, b, c[:, :24])
    assert slow.call_count == 0


def check_kinds(put):
    """Each launch gets the variant for its own arguments, and the second round looks none up."""
    x, out = put(torch.tensor([3.0, 5.0])), put(torch.zeros(5, dtype=torch.float64))
    whole, matrix = put(torch.tensor([3, 7], dtype=torch.int32)), put(torch.eye(2))
    cases = [
        ((x, -(2**31), 1.0, True, out, None), {}, [5, -(2**31), 1, 1, 1]),
        ((x, 2**31, -0.0, True, out, None), {}, [5, 2**31, -0.0, 1, 1]),
        ((x, -(2**40), 0.25, False, out), {}, [5, -(2**40), 0.25, 0, 1]),
        ((whole, True, 2, 0.5, out, x), {}, [7, 1, 2, 0.5, 3]),
        ((matrix, 1, 1.0, True, out, None), {}, [1, 1, 1, 1, 1]),
        ((x, 1, 1.0, True), {"out": out, "times": 2}, [10, 1, 1, 1, 1]),
    ]
    with counting_slow_launches() as slow:
        for _ in range(2):
            slow.reset_mock()
            for arguments, keywords, expected in cases:
                versions = x._version, out._version + 1
                record[1](*arguments, **keywords)
                assert (x._version, out._version) == versions
                assert repr(out.tolist()) == repr([*map(float, expected)])
        assert slow.call_count == 0
    record[np.int32(1)](x, np.int64(3), np.float32(0.5), np.True_, out)
    assert out.tolist() == [5, 3, 0.5, 1, 1]
    with patch.dict(globals(), OFFSET=100):
        record[1](*cases[0][0])
    assert out[0] == 105
    record[1](*cases[0][0])
    assert out[0] == 5
    for bad in (x.to_sparse(), x._neg_view(), [1]):
        with pytest.raises(TypeError, match="`x`"):
            record[1](bad, *cases[0][0][1:])
    with pytest.raises(OverflowError, match="`wide`"):
        record[1](x, 2**63, 1.0, True, out, None)
