"""Each name that Python takes means the same in C, so a new one cannot be forgotten."""

import ctypes
from ctypes import byref, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import pytest
import torch
from c.support import LIBRARY

import tilewright as tw
from tilewright._core import gemm
from tilewright._formats import FORMATS


def struct(*types):
    fields = [(f"field{i}", kind) for i, kind in enumerate(types)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


Tensor = struct(c_void_p, c_char_p, c_int64, c_int64, c_char_p, c_int64 * 2, c_void_p * 4)
LinearOptions = struct(c_char_p, c_float * 3, c_bool * 4, c_void_p * 5, c_float)
Launch = struct(c_void_p, c_void_p, c_size_t, c_void_p, c_int)


def view(tensor):
    dtype = str(tensor.dtype).removeprefix("torch.").encode()
    return byref(Tensor(tensor.data_ptr(), dtype, *tensor.shape, b"cpu"))


@pytest.mark.parametrize(
    ("format", "activation"),
    [(format.name, "none") for format in FORMATS]
    + [("nvfp4", name) for name in gemm.Activation.__members__ if name != "none"],
)
def test_the_same_bits_as_python(format, activation):
    torch.manual_seed(0)
    x, w = torch.randn(3, 128).bfloat16(), (torch.randn(16, 128) ** 3).half()
    p = tw.pack(tw.quantize(w, format))
    wanted = tw.linear(x, p, activation=None if activation == "none" else activation)

    c = ctypes.CDLL(str(LIBRARY))
    q, packed = c_void_p(), c_void_p()
    y, workspace = torch.empty_like(wanted), torch.empty(1 << 16, dtype=torch.uint8)
    launch = Launch(None, workspace.data_ptr(), workspace.numel())
    options = LinearOptions(activation.encode())
    assert c.tw_quantize(view(w), format.encode(), None, None, byref(q)) == 0
    assert c.tw_pack(q, 0, None, None, byref(packed)) == 0
    assert c.tw_linear(view(x), packed, view(y), byref(options), byref(launch)) == 0
    c.tw_free(q)
    c.tw_free_packed(packed)
    assert torch.equal(y, wanted)
