// Steps that bring an operand into a form that a kernel can read.
#pragma once

#include <string>

#include "gemm/gemm.hpp"
#include "gemm/steps.hpp"

namespace tilewright::detail {

/// An operand as a kernel reads it.
struct Staged {
    ConstMatrixView codes;    ///< of the first matrix, with aligned rows
    int64_t batch_bytes = 0;  ///< 0 if the batch shares it
    OperandScales scales = {};
    Factors tile_scales = {};  ///< those that change along K
    XTerms terms = {};
};

template <class Void>
BasicMatrixView<Void> transposed(BasicMatrixView<Void> matrix) {
    std::swap(matrix.rows, matrix.cols);
    std::swap(matrix.row_stride, matrix.col_stride);
    return matrix;
}

/// Whether its codes are of that type, need no block scales, and lie in aligned rows.
bool is_k_major(const Operand& operand, DType type);

/// The row of `operand_kinds` that is the quickest to hold code x block scale of both operands
/// exactly, or -1 for packed weights that are not multiplied as integers. `has_fp8` says whether
/// the tensor cores multiply e4m3.
int choose_kind(const Gemm& gemm, bool has_fp8);

/// With aligned rows, which can be read in whole pieces of so many values.
ConstMatrixView aligned(const ConstMatrixView& x, Steps& steps, int piece = 1);

/// The operand with its scales in rows.
Operand untiled(Operand operand, Steps& steps);

/// The operand where it lies, with its fp32 scales.
Staged as_given(const Operand& operand, Steps& steps);

/// The same if it `is_k_major`, and else code x block scale, written in that type.
Staged as_k_major(const Operand& operand, int64_t batches, DType type, Steps& steps);

/// Packed weights in WeightOrder::rows, without their block scales.
Staged packed_rows(const Gemm& gemm);

/// `as_k_major` of gemm.x or gemm.w, also if w is packed and x is yet to be quantized.
Staged k_major_side(const Gemm& gemm, const Operand& side, DType type, Steps& steps);

/// Whether `matmul` needs `in_terms`: INT4's values and fp32 have up to 24 bits, which no tensor
/// core takes. Only Hopper's TMA can round fp32 to TF32 as it loads.
bool needs_terms(const Gemm& gemm);

/// The same product, with a longer K of bf16 or TF32. See OperandTerms and Tf32Terms.
Gemm in_terms(Gemm gemm, Steps& steps);

/// For `explain`, of a product whose operands may be written in that type first.
std::string widening_note(const Gemm& gemm, DType type, bool widens_x, bool widens_w);

/// Queues the quantizer, and neither allocates nor waits. If `is_static`, out's global scale is
/// already there and stands for the tensor's scale; otherwise it is written, for the rows that
/// `experts` have.
void run_quantize(const Quantize& job, bool is_static, const Queue& queue,
                  const Experts& experts = {});

/// The product of x's norm, unless the kernel that makes x an FP8 operand can apply that as well.
Gemm normalized(Gemm gemm, Steps& steps);

/// The type in which 16-bit tensor cores get x, and its terms if that type does not hold it.
struct XForm {
    DType type;
    XTerms terms = {};
};
XForm x_form(const Gemm& gemm);

/// x as it is given, or else in the format that the weights were packed for.
Operand quantized_x(const Gemm& gemm, Steps& steps);

/// The numbers to multiply by, for kernels that work in fp32.
ConstMatrixView x_values(const Gemm& gemm, Steps& steps);

/// In `x_form`.
Staged x_in_16_bits(const Gemm& gemm, Steps& steps);

/// With K in that order. `job` says how the kernel that makes it meets the product, and comes back
/// with `settles` cleared if there is no such kernel.
Staged x_in_fp8(const Gemm& gemm, dequant::Order order, QuantizeRows& job, Steps& steps);

}  // namespace tilewright::detail
