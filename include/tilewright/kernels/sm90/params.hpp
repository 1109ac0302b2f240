// The arguments of Hopper's kernel.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/schedule.hpp"
#include "tilewright/kernels/sm90/tiles.hpp"

namespace tilewright::detail::sm90 {

struct Params {
    TensorMap x_map;
    TensorMap y_map;  ///< only if `staged`
    Weights w;
    Schedule schedule;
    SharedMap shared;
    int stages;
    bool staged;  ///< y leaves through shared memory, while the next tile starts
    bool paired;  ///< neighbours in a row of y can be stored as one word
    ConstMatrixView bias;
    MatrixView y;
    void* workspace;
    int debug;
};

}  // namespace tilewright::detail::sm90
