// The arguments of Hopper's kernel, besides its epilogue.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/slab/product.hpp"
#include "tilewright/kernels/sm90/tiles.hpp"

namespace tilewright::detail::sm90 {

struct Params : Product {
    SharedMap shared;
    int stages;     ///< of weights
    int in_flight;  ///< the most stages of weights on their way at once
    /// Two blocks take the same tokens, and each loads half of x for both. The schedule then counts
    /// pairs, and the second member's workspace starts at `member_workspace`.
    bool paired;
    int member_workspace;
    bool offsets_ready;  ///< no kernel that still runs can write them
    TensorMap x_map;
};

}  // namespace tilewright::detail::sm90
