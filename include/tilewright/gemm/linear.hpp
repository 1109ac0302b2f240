// The main job, on memory that the caller owns.
#pragma once

#include <concepts>

#include "tilewright/gemm/packing.hpp"
#include "tilewright/kernels/epilogue/epilogue.hpp"
#include "tilewright/kernels/operands/norm.hpp"

namespace tilewright {

/// x or y: either kind of view converts to it.
template <class Void>
struct BasicOperand {
    BasicMatrixView<Void> plain = {};
    std::optional<BasicQuantizedView<Void>> quantized = {};

    template <std::convertible_to<BasicMatrixView<Void>> Plain>
    BasicOperand(const Plain& matrix) : plain(matrix) {}
    template <std::convertible_to<BasicQuantizedView<Void>> Codes>
    BasicOperand(const Codes& q) : quantized(BasicQuantizedView<Void>(q)) {}

    int64_t rows() const { return quantized ? quantized->rows() : plain.rows; }
    int64_t cols() const { return quantized ? quantized->cols() : plain.cols; }
    Device device() const { return quantized ? quantized->codes.device : plain.device; }
};
using Input = BasicOperand<const void>;
using Output = BasicOperand<void>;

struct LinearOptions {
    /// f32, bf16 or f16: [1, N], or with experts [1 or E, N]. Added in fp32.
    ConstMatrixView bias = {};
    Activation activation = Activation::none;  ///< after the bias
    Gate gate = {};                            ///< for a gated activation
    ConstMatrixView residual = {};             ///< of y's shape, added last; it may be y itself
    /// With experts: s32 [1, E + 1], on the device. Rows offsets[e] to offsets[e + 1] use expert e,
    /// and other rows of y become zeros.
    ConstMatrixView offsets = {};
    /// f32 [1, 1] on the device: x's calibrated global scale, if it is quantized to nvfp4.
    ConstMatrixView input_scale = {};
    /// Lets products with FP8 activations add up in Hopper's own accumulator of about 14 bits.
    bool fast_accumulation = false;
    /// `workspace_bytes` of scratch on the device, with any contents. Calls that may run at the
    /// same time need their own.
    std::span<std::byte> workspace = {};
    std::string_view config =
        {};           ///< a candidate that `explain` lists; empty lets the planner pick
    int threads = 0;  ///< the most CPU threads to use; 0 means all
    /// A row's bits then depend neither on M nor on the other rows. K is never split, which is
    /// slower for few tokens.
    bool batch_invariant = false;
    RmsNorm norm = {};  ///< of a plain x, before anything else
};

/// The scratch memory that `linear_into` needs for these arguments; often none.
std::size_t workspace_bytes(const Input& x, const PackedView& w, const LinearOptions& options = {});
/// A quantized y needs more.
std::size_t workspace_bytes(const Input& x, const PackedView& w, const Output& y,
                            const LinearOptions& options = {});

/// y = activation(norm(x) w^T + bias) + residual. x is [M, K]: bf16, f16, quantized or, unless w
/// quantizes it, f32. y is [M, N]: bf16, f16, f32, or the quantization of the result in x's type
/// (bf16 if x is quantized). On a GPU it is asynchronous, never allocates, and can be captured in a
/// CUDA graph.
void linear_into(const Input& x, const PackedView& w, const Output& y,
                 const LinearOptions& options = {}, Stream stream = nullptr);

namespace detail {
/// For custom_epilogue.cuh.
struct CustomEpilogue {
    Format format;
    DType type;
    const void* function;
    const void* (*find_kernel)(std::string_view family, int types, int shape);
};
void run_custom(const ConstMatrixView& x, const PackedView& w, const CustomEpilogue& custom,
                Stream stream);
}  // namespace detail

}  // namespace tilewright
