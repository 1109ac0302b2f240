#pragma once

namespace tilewright {

/// Describes a matrix and its tile to the copy engine; see pipeline/tensor_map.hpp. A kernel takes
/// it as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
    unsigned char opaque[128];
};

}  // namespace tilewright
