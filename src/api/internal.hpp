// What the public calls, and the Python extension, need of each other.
#pragma once

#include <string>

#include "gemm/gemm.hpp"
#include "gemm/steps.hpp"
#include "tilewright/gemm/matmul.hpp"

namespace tilewright::detail {

/// What x is quantized to when a caller asks for `wanted` beside such weights.
std::optional<Format> resolve_activations(Format format, int64_t cols,
                                          std::optional<Format> wanted);

/// Checks all but the options' operands, and reads no data. A `gpu` that is given is imagined.
Gemm describe_linear(const Input& x, const PackedView& w, const LinearOptions& options,
                     const std::optional<gpu::Facts>& gpu = {});

/// The product that `describe_linear` gave, with its epilogue and whatever follows it.
void add_linear(Gemm gemm, const Output& y, const LinearOptions& options, Steps& steps);

/// Everything that `describe_linear` has not checked.
void check_operands(const Input& x, const PackedView& w, const Output& y,
                    const LinearOptions& options);

/// `linear_into`, but with an empty workspace it returns the bytes that it lacks, without running.
std::size_t linear_if_ready(const Input& x, const PackedView& w, const Output& y,
                            const LinearOptions& options, Stream stream);

/// The values of one layer's weights from (row, col) on, as many as fit in `out`. It does not wait.
/// See Window for their alignment.
void dequantize_window(const PackedView& w, int64_t row, int64_t col, const MatrixView& out,
                       Stream stream);

inline int64_t output_cols(const PackedView& w, const LinearOptions& options) {
    return is_gated(options.activation) ? w.rows / 2 : w.rows;
}

/// Checks everything but `out`, which the result leaves empty.
Gemm describe_matmul(const Input& a, const Input& b, const MatmulOptions& options);

void check_product_out(const Gemm& gemm, const MatrixView& out, const MatmulOptions& options);

/// What `linear_if_ready` is to `linear_into`.
std::size_t matmul_if_ready(const Input& a, const Input& b, const MatrixView& out,
                            const MatmulOptions& options, Stream stream);

/// `matmul`'s product as the tensor cores take it: in terms, or as b a^T into the result's
/// transpose.
Gemm arranged(Gemm gemm, Steps& steps);

/// Throws at the first code or scale that is not finite, or value that overflows fp32.
std::vector<RowFacts> survey(const ConstQuantizedView& q, const Queue& queue);

/// Without its data, for a device that runs that target's code.
PackedView describe_packed(Format format, int64_t rows, int64_t cols, Device device, Target code,
                           const PackOptions& options);

/// `dequantize_into`, for weights whose checkpoint held the global scale's reciprocal.
void dequantize_dividing(const ConstQuantizedView& q, const ConstMatrixView& divisors,
                         const MatrixView& out, Stream stream);

/// A matrix's values on the host, row by row.
std::vector<float> read_floats(const ConstMatrixView& matrix, Stream stream);

inline constexpr int tuning_version = 1;

/// The product, with its tuned config if it has one that fits, and the caller has asked
/// for neither a config nor batch invariance. Any thread may ask, while others load.
Gemm tuned(Gemm gemm);

/// The devices that share a tuning file: "cpu", or a target and SM count such as "sm_90a/132".
std::string device_kind(Device device);

}  // namespace tilewright::detail
