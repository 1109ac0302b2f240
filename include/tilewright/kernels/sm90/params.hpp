// The arguments of Hopper's kernel, besides its epilogue.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/slab/product.hpp"
#include "tilewright/kernels/sm90/tiles.hpp"

namespace tilewright::detail::sm90 {

struct Params : Product {
    SharedMap shared;
    int stages;
    TensorMap x_map;
};

}  // namespace tilewright::detail::sm90
