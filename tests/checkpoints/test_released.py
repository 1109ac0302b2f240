"""What the released `tilewright quantize` wrote opens whole."""

import pytest
import torch
from checkpoints.release import RELEASED, TENSORS

import tilewright as tw


@pytest.mark.parametrize("format", ["nvfp4", "fp8_row"])
def test_a_released_checkpoint_has_the_values_that_it_was_made_from(format):
    checkpoint = tw.load(RELEASED / format)
    assert set(checkpoint) == set(TENSORS)
    for name, expected in TENSORS.items():
        found = checkpoint[name]
        if name.endswith("proj.weight"):
            assert found.format == format
            assert torch.equal(found.dequantize(), expected.float())
        else:
            assert found.dtype == expected.dtype
            assert torch.equal(found, expected)
