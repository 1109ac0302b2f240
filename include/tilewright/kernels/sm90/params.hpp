// The arguments of Hopper's kernel.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/schedule.hpp"
#include "tilewright/kernels/sm90/tiles.hpp"

namespace tilewright::detail::sm90 {

struct Params {
    TensorMap x_map;
    Weights w;
    Schedule schedule;
    SharedMap shared;
    int stages;
    bool paired;  ///< neighbours in a row of y can be stored as one word
    ConstMatrixView bias;
    MatrixView y;
    void* workspace;
};

}  // namespace tilewright::detail::sm90
