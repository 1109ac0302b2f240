#pragma once

#include "tilewright/format/block_format.hpp"

namespace tilewright::detail::sm90 {

/// The __global__ function for a row of the tile table. kernels.cu is compiled once for each
/// format and type, so that a build runs them side by side.
template <Format format, DType type>
const void* kernel_of(int tile);

}  // namespace tilewright::detail::sm90
