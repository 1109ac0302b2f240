// The operations on canonical data, in memory that the caller owns. A bad shape, type or device
// throws tilewright::Error before anything is written. All arguments of a call live on one device.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "tilewright/format/matrix_view.hpp"
#include "tilewright/target/error.hpp"

struct CUstream_st;

namespace tilewright {

/// A cudaStream_t. The CPU ignores it and finishes before it returns.
using Stream = CUstream_st*;

/// The format of that name, in any letter case and with any separators.
Format parse_format(std::string_view name);

/// A format refuses an option that does not apply to it.
struct QuantizeOptions {
    /// The default is nearest for nvfp4 and INT4, rceil for mxfp8, and even for other MX formats.
    std::optional<Rounding> rounding = {};
    /// A calibrated scale for nvfp4 or fp8, used in place of the one that w's amax gives. Weights
    /// beyond its range clip.
    std::optional<float> global_scale = {};
};

/// Quantizes w (bf16, f16, f32 or f64). Synchronizes the stream. A weight that is not finite throws
/// once `out` has been overwritten.
void quantize_into(const ConstMatrixView& w, const QuantizedView& out,
                   const QuantizeOptions& options = {}, Stream stream = nullptr);

/// Writes q's values to an f32 matrix. Synchronizes the stream.
void dequantize_into(const ConstQuantizedView& q, const MatrixView& out, Stream stream = nullptr);

/// Stacks the parts along N, changing no value. `out` has one global scale per row, which takes in
/// each fp8 part's own scale. fp8_block parts must start at multiples of 128 rows. `out` has
/// zero points if any part has.
void concat_into(std::span<const ConstQuantizedView> parts, const QuantizedView& out,
                 Stream stream = nullptr);

/// Copies a matrix on its device, rounding through fp32 between floating-point types.
void convert_into(const ConstMatrixView& from, const MatrixView& out, Stream stream = nullptr);

}  // namespace tilewright
