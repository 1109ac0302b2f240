"""The fastest activations that are at least as precise as those that a checkpoint declares."""

_AMPERE, _ADA, _BLACKWELL, _GEFORCE_BLACKWELL = (8, 0), (8, 9), (10, 0), (12, 0)
# The weights that run at the FP8 rate beside FP8 activations.
_FP8_RATE = ("nvfp4", "mxfp4", "fp8", "fp8_row", "fp8_block", "int4", "int4_g64", "int4_row")


def fastest(
    format: str, declared: str | None, capability: tuple[int, int] | None, *, may_share_scale: bool
) -> str | None:
    """For `pack`. The CPU has no capability. `may_share_scale` allows NVFP4's one scale for x."""
    if declared is None or capability is None:
        return None
    if format == "int8_row":
        # Where 16-bit x has tcgen05, that is faster than mma.sync on INT8.
        has_rate = _AMPERE <= capability < _BLACKWELL or capability >= _GEFORCE_BLACKWELL
        return "int8" if declared == "int8" and has_rate else None
    if capability < _ADA:
        return None
    if capability >= _BLACKWELL:
        if format == declared == "mxfp4" or (format == declared == "nvfp4" and may_share_scale):
            return format
        if format.startswith("mx"):
            return "fp8" if declared == "fp8" else "mxfp8"
    return "fp8" if format in _FP8_RATE else None
