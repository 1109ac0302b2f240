// The shipped kernels of `linear`, with an epilogue of your own. Compile for the targets that you
// run on, and link to tilewright::gemm.
#pragma once

#include "tilewright/gemm/linear.hpp"
#include "tilewright/kernels/scheduler/instances.cuh"
#include "tilewright/kernels/sm100/dequant_gemm.cuh"
#include "tilewright/kernels/sm100/gemm.cuh"
#include "tilewright/kernels/sm80/dequant_gemm.cuh"
#include "tilewright/kernels/sm90/dequant_gemm.cuh"

namespace tilewright {
namespace detail {

/// The instances of each family that a plan for such weights and x can have.
template <Format format, DType type, class Function>
struct CustomKernels {
    static constexpr int types = dequant::find_types({format}, type);
    static constexpr int pair =
        info(format).element == type ? find_pair(Format::bf16, Format::bf16, {100, Suffix::a}) : -1;

    static constexpr bool on_sm90(int row, int shape) {
        return row == types && sm90::tile_shapes[shape].serves == sm90::Serves::all &&
               sm90::make_tile(row, shape).exists();
    }
    /// Those of its slabs, or of the same on Blackwell.
    static constexpr bool is_own(int row) {
        return row == types || row == dequant::find_types({format, 16, true}, type);
    }
    static constexpr bool on_sm80(int row, int shape) {
        return is_own(row) && sm80::make_tile(row, shape).exists();
    }
    static constexpr bool on_sm100_dequant(int row, int shape) {
        return is_own(row) && sm100_dequant::make_tile(row, shape).exists();
    }
    static constexpr bool on_sm100(int row, int) { return row == pair; }

    static const void* find(std::string_view family, int row, int shape) {
        constexpr int rows = dequant::operand_table.count;
        if (family == "sm90")
            return find_instance<sm90::Kernel, rows, sm90::tile_count, Function, on_sm90>(row,
                                                                                          shape);
        if (family == "sm80")
            return find_instance<sm80::Kernel, rows, sm80::tile_count, Function, on_sm80>(row,
                                                                                          shape);
        if (family == "sm100_dequant")
            return find_instance<sm100_dequant::Kernel, rows, sm100_dequant::tile_count, Function,
                                 on_sm100_dequant>(row, shape);
        if (family != "sm100") return nullptr;
        return find_instance<sm100::Kernel, pair_count, sm100::tile_count, Function, on_sm100>(
            row, shape);
    }
};

}  // namespace detail

/// Calls `function(token, col, value)` on the GPU, once for each fp32 element of x w^T, in no
/// particular order. w has that format and unquantized activations; x has that type, and rows that
/// are dense and 16-byte aligned. It needs no workspace, and is asynchronous like `linear_into`.
template <Format format, DType type, class Function>
void linear_with(const ConstMatrixView& x, const PackedView& w, const Function& function,
                 Stream stream = nullptr) {
    using Kernels = detail::CustomKernels<format, type, Function>;
    static_assert(Kernels::types >= 0 && info(type).bits == 16,
                  "make x's type bf16 or f16, and bf16 beside bf16 weights");
    detail::run_custom(x, w, {format, type, &function, Kernels::find}, stream);
}

}  // namespace tilewright
