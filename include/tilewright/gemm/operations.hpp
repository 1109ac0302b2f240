// The operations, on memory that the caller owns. Bad arguments throw tilewright::Error before
// anything is written. All arguments of a call live on one device.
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
    std::optional<Rounding> rounding = {};  ///< for MX formats; the default is floor
    /// For nvfp4 and fp8: a calibrated scale, used in place of the one that w's largest magnitude
    /// gives. Weights beyond its range clip.
    std::optional<float> global_scale = {};
};

/// Quantizes w (bf16, f16, f32 or f64). Synchronizes the stream. A weight that is not finite throws
/// once `out` has been overwritten.
void quantize_into(const ConstMatrixView& w, const QuantizedView& out,
                   const QuantizeOptions& options = {}, Stream stream = nullptr);

/// Writes q's values to an f32 matrix. Synchronizes the stream.
void dequantize_into(const ConstQuantizedView& q, const MatrixView& out, Stream stream = nullptr);

/// Stacks the parts along N, changing no value. `out` has one global scale per row, which takes in
/// each fp8 part's own scale. fp8_block parts must start at multiples of 128 rows.
void concat_into(std::span<const ConstQuantizedView> parts, const QuantizedView& out,
                 Stream stream = nullptr);

/// Copies a matrix on its device, rounding through fp32 between floating-point types.
void convert_into(const ConstMatrixView& from, const MatrixView& out, Stream stream = nullptr);

namespace detail {
enum class WeightOrder { panels, sm90 };
}

/// Weights in the order that a device's kernel reads them. The bytes hold no pointers and no
/// mutable state: copy them elsewhere and change `data`. They are not a storage format.
struct PackedView {
    void* data = nullptr;  ///< `packed_bytes` long, at a multiple of 16
    Format format = Format::nvfp4;
    int64_t rows = 0;
    int64_t cols = 0;
    Device device = {};
    bool scale_per_row = false;      ///< whether the global scale has N values
    detail::WeightOrder order = {};  ///< set by packing
};

std::size_t packed_bytes(Format format, int64_t rows, int64_t cols, Device device);

/// Packs q into memory on q's device. Synchronizes the stream, because `linear` starts to read
/// weights before the kernel ahead of it has finished.
PackedView pack_into(const ConstQuantizedView& q, std::span<std::byte> out,
                     Stream stream = nullptr);

/// Refills packed weights so that CUDA graphs captured on them stay right, or throws and leaves
/// them as they were.
void repack(const ConstQuantizedView& q, PackedView& out, Stream stream = nullptr);

/// Gives back the bits that were packed.
void unpack_into(const PackedView& w, const QuantizedView& out, Stream stream = nullptr);

struct LinearOptions {
    ConstMatrixView bias = {};  ///< [1, N], f32 or x's type; added in fp32
    /// `workspace_bytes` of scratch on the device, with any contents. Calls that may run at the
    /// same time need their own.
    std::span<std::byte> workspace = {};
    std::string_view config =
        {};           ///< a candidate that `explain` lists; empty lets the planner pick
    int threads = 0;  ///< the most CPU threads to use; 0 means all
};

/// The scratch memory that `linear_into` needs for these arguments; often none.
std::size_t workspace_bytes(const ConstMatrixView& x, const PackedView& w,
                            const LinearOptions& options = {});

/// y = x w^T + bias, for x [M, K] and y [M, N], both bf16 or both f16. On a GPU it is asynchronous,
/// never allocates, and can be captured in a CUDA graph.
void linear_into(const ConstMatrixView& x, const PackedView& w, const MatrixView& y,
                 const LinearOptions& options = {}, Stream stream = nullptr);

}  // namespace tilewright
