"""The table of element types."""

from typing import NamedTuple

import torch


class Element(NamedTuple):
    dtype: torch.dtype
    cpp: str
    bits: int
    number: str  # the C++ type in which a kernel computes with one
    ptx: str = ""

    def __str__(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def is_real(self) -> bool:
        return self.number in ("float", "double")

    @property
    def bounds(self) -> tuple[int, int]:
        if self.is_real or self.number == "bool":
            return 0, 1
        return torch.iinfo(self.dtype).min, torch.iinfo(self.dtype).max


_ROWS = [
    Element(torch.bool, "bool", 8, "bool"),
    Element(torch.int8, "signed char", 8, "int", "s8"),
    Element(torch.uint8, "uint8_t", 8, "int", "u8"),
    Element(torch.int16, "short", 16, "int"),
    Element(torch.uint16, "uint16_t", 16, "int"),
    Element(torch.int32, "int", 32, "int", "s32"),
    Element(torch.uint32, "uint32_t", 32, "int64_t"),
    Element(torch.int64, "int64_t", 64, "int64_t"),
    Element(torch.float4_e2m1fn_x2, "Float4E2M1", 4, "float", "e2m1"),
    Element(torch.float8_e4m3fn, "Float8E4M3", 8, "float", "e4m3"),
    Element(torch.float8_e5m2, "Float8E5M2", 8, "float", "e5m2"),
    Element(torch.bfloat16, "BFloat16", 16, "float", "bf16"),
    Element(torch.float16, "Float16", 16, "float", "f16"),
    Element(torch.float32, "float", 32, "float", "f32"),
    Element(torch.float64, "double", 64, "double", "f64"),
]
BY_DTYPE = {row.dtype: row for row in _ROWS}
BY_CPP = {row.cpp: row for row in _ROWS}
BY_PTX = {row.ptx: row for row in _ROWS if row.ptx} | {"tf32": BY_DTYPE[torch.float32]}
BYTE = BY_DTYPE[torch.uint8]


def element_of(dtype: object) -> Element:
    if not isinstance(dtype, torch.dtype) or dtype not in BY_DTYPE:
        names = ", ".join(map(str, _ROWS))
        raise TypeError(f"the dtype is {dtype!r}, but must be one of torch's {names}")
    return BY_DTYPE[dtype]
