// Any output, for two neighbouring columns of a run of tokens. Each step covers the whole run, so
// options and types are looked at once, and all its loads are in flight together.
#pragma once

#include "tilewright/kernels/native/params.hpp"
#include "tilewright/kernels/result_types.cuh"

namespace tilewright::detail::sm100 {

/// Values i and i + 1 belong to token + i, for even i below `count`.
template <int size>
struct ColumnPair {
    int group, token, count;
    int col;  ///< of the product, and even
    float values[size];

    TILEWRIGHT_DEVICE void store(const native::Output& output) {
        const Epilogue& epilogue = output.epilogue;
        const bool halves = epilogue.activation == Activation::swiglu;
        const int first = halves ? col / 2 : col;
        const int second_count = !halves && col + 1 < epilogue.y.cols ? count : 0;
        const auto walk = [&](auto* cell, const ConstMatrixView& matrix, auto visit) {
#pragma unroll
            for (int i = 0; i < size; i += 2, cell += 2 * matrix.row_stride) {
                if (i < count) visit(i, cell[0]);
                if (i < second_count) visit(i + 1, cell[matrix.col_stride]);
            }
        };

        activate(epilogue);
        // Only `matmul` has c, and it has no activation for c to precede.
        const bool has_c = output.beta != 0;
        const ConstMatrixView addend =
            has_c ? batch_member(output.c, output.c_stride, group) : epilogue.residual;
        if (addend.data) {
            visit_result_type(addend.type, [&]<DType type, class Bits>() {
                uint32_t loaded[size] = {};
                walk(&addend.at<const Bits>(token, first), addend,
                     [&](int i, Bits bits) { loaded[i] = bits; });
#pragma unroll
                for (int i = 0; i < size; ++i)
                    values[i] += (has_c ? output.beta : 1) * result_value<type>(loaded[i]);
            });
        }
        const MatrixView y = batch_member(epilogue.y, output.y_stride, group);
        visit_result_type(y.type, [&]<DType type, class Bits>() {
            walk(&y.at<Bits>(token, first), y,
                 [&](int i, Bits& bits) { bits = result_bits<type>(values[i]); });
        });
    }

private:
    TILEWRIGHT_DEVICE void activate(const Epilogue& epilogue) {
        switch (epilogue.activation) {  // clang-format off
            case Activation::none:      return;
            case Activation::gelu:      return activate(Activation::gelu, {});
            case Activation::gelu_tanh: return activate(Activation::gelu_tanh, {});
            case Activation::silu:      return activate(Activation::silu, {});
            case Activation::swiglu:    return activate(Activation::swiglu, epilogue.gate);
        }  // clang-format on
    }

    /// An epilogue whose y is the pair itself, and of which only the arithmetic is left.
    TILEWRIGHT_DEVICE void activate(Activation constant, const Gate& gate) {
#pragma unroll
        for (int i = 0; i < size; i += 2) {
            Epilogue{{values + i, DType::f32, 1, 2}, {}, constant, gate}(0, 0, values[i],
                                                                         values[i + 1]);
        }
    }
};

}  // namespace tilewright::detail::sm100
