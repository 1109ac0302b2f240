// The general GEMM, on operands that are not packed: out = alpha a b^T + beta c.
#pragma once

#include "tilewright/gemm/owning.hpp"

namespace tilewright {

/// The order of an operand's one-byte block scales.
enum class ScaleLayout {
    strided,      ///< as their view's strides say, which is row-major by default
    tiled_128x4,  ///< a contiguous view of any shape, on the bytes that `to_128x4` writes
};

/// Several products of one shape. Strides count elements from a matrix to the next. An input with
/// a stride of 0 is shared, as one with scales must be.
struct MatmulBatch {
    int64_t count = 1;
    int64_t a_stride = 0, b_stride = 0, c_stride = 0, out_stride = 0;
};

struct MatmulOptions {
    double alpha = 1;  ///< an integer, as beta is, if `out` is s32
    /// f32 [1, 1], or of out's type if that is f64 or s32. It is read on the device, and multiplies
    /// alpha.
    ConstMatrixView device_alpha = {};
    double beta = 0;
    /// [M, N] of bf16, f16 or f32, or of out's type if that is f64 or s32. It may be the very view
    /// that `out` is, and is not read when beta is 0.
    ConstMatrixView c = {};
    ScaleLayout a_scales = ScaleLayout::strided;
    ScaleLayout b_scales = ScaleLayout::strided;
    MatmulBatch batch = {};
    std::span<std::byte> workspace = {};  ///< as in LinearOptions
    int threads = 0;                      ///< the most CPU threads to use; 0 means all
    /// Lets a GPU round f32 operands to TF32's 11 bits, for three times the rate.
    bool tf32 = false;
};

/// The scratch memory that `matmul_into` needs. It depends on the operands' strides and alignment.
std::size_t matmul_workspace_bytes(const Input& a, const Input& b,
                                   const MatmulOptions& options = {});

/// a is [M, K] and b is [N, K], quantized or of bf16 or f16 with any strides. out is [M, N] of
/// bf16, f16 or f32. Or both operands are f32; or both are s8, and out may also be s32; or all
/// three are f64. On a GPU it is asynchronous, never allocates, and can be captured in a CUDA
/// graph.
void matmul_into(const Input& a, const Input& b, const MatrixView& out,
                 const MatmulOptions& options = {}, Stream stream = nullptr);

/// Allocates the result, and the workspace unless `options` has one. A batch's results are stacked
/// along M.
Matrix matmul(const Input& a, const Input& b, DType out_type, const MatmulOptions& options = {},
              Stream stream = nullptr);

}  // namespace tilewright
