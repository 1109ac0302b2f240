// Hopper's linear kernel with an epilogue of your own. Compile for sm_90a, and link to
// tilewright::gemm.
#pragma once

#include "tilewright/gemm/linear.hpp"
#include "tilewright/kernels/sm90/linear.cuh"

namespace tilewright {
namespace detail {

template <int pairing, class Function, int shape>
const void* custom_kernel() {
    if constexpr (sm90::tile_shapes[shape].serves == sm90::Serves::all &&
                  sm90::make_tile(pairing, shape).exists()) {
        return reinterpret_cast<const void*>(
            sm90::linear_kernel<sm90::Kernel<pairing, shape>, Function>);
    } else {
        return nullptr;
    }
}

/// Hands the kernel's pairs of columns over one at a time.
template <class Function>
struct ByElement {
    Function function;
    int cols;

    TILEWRIGHT_DEVICE void operator()(int token, int col, float first, float second) const {
        function(token, col, first);
        if (col + 1 < cols) function(token, col + 1, second);
    }
};

}  // namespace detail

/// Calls `function(token, col, value)` on the GPU, once for each fp32 element of x w^T, in no
/// particular order. w has that format and unquantized activations; x has that type, and rows that
/// are dense and 16-byte aligned. It needs no workspace, and is asynchronous like `linear_into`.
template <Format format, DType type, class Function>
void linear_with(const ConstMatrixView& x, const PackedView& w, const Function& function,
                 Stream stream = nullptr) {
    using namespace detail;
    constexpr int pairing = slab::find_pairing(format, type);
    static_assert(pairing >= 0 && info(type).bits == 16,
                  "make x's type bf16 or f16, and bf16 beside bf16 weights");
    const ByElement<Function> epilogue{function, int(w.rows)};
    [&]<int... shape>(Indices<shape...>) {
        const void* const kernels[] = {custom_kernel<pairing, ByElement<Function>, shape>()...};
        launch_custom(x, w, pairing, kernels, &epilogue, stream);
    }
    (indices<sm90::tile_count>());
}

}  // namespace tilewright
