// Weights in the order that a device's kernel reads them, in memory that the caller owns.
#pragma once

#include "tilewright/gemm/operations.hpp"

namespace tilewright {

namespace detail {
/// It follows from the device, the format and the activations, and holds any values.
enum class WeightOrder { panels, slabs, slabs_converted, slabs_fp8, rows };
}  // namespace detail

/// With `two_of_four`, at most two of each four weights along K are not zeros, and a GPU keeps two.
enum class Sparsity { none, two_of_four };

/// The bytes hold no pointers and no mutable state: copy them elsewhere and change `data`. They are
/// not a storage format.
struct PackedView {
    void* data = nullptr;  ///< `packed_bytes` long, at a multiple of 32
    Format format = Format::nvfp4;
    int64_t rows = 0;
    int64_t cols = 0;
    Device device = {};
    /// What x is quantized to. fp8_block stands for a scale for every token and 128 of K.
    std::optional<Format> activations = {};
    int experts = 0;                 ///< 0 for a dense layer
    bool scale_per_row = false;      ///< whether the global scale has N values
    detail::WeightOrder order = {};  ///< set by packing
    /// A call starts to read weights while the kernel ahead of it still runs. Set this for one that
    /// follows your own writes to `data` on its stream, and it waits instead.
    bool was_written = false;
    bool has_zero_points = false;  ///< whether any part had them, and so unpacking writes them
    Sparsity sparsity = Sparsity::none;

    /// One expert's weights, as a dense layer.
    PackedView expert(int index) const;
};

struct PackOptions {
    /// Has `linear` quantize x. fp8 picks fp8_block beside such weights, and otherwise fp8_row.
    std::optional<Format> activations = {};
    Sparsity sparsity = Sparsity::none;  ///< for bf16, fp16, fp8 and fp8_row
};

/// A stack of experts takes this for each.
std::size_t packed_bytes(Format format, int64_t rows, int64_t cols, Device device,
                         const PackOptions& options = {});

/// Packs q into memory on q's device. Synchronizes the stream, because `linear` starts to read
/// weights before the kernel ahead of it has finished.
PackedView pack_into(const ConstQuantizedView& q, std::span<std::byte> out,
                     const PackOptions& options = {}, Stream stream = nullptr);

/// The same for 1 to 1024 experts of one format and shape.
PackedView pack_into(std::span<const ConstQuantizedView> experts, std::span<std::byte> out,
                     const PackOptions& options = {}, Stream stream = nullptr);

/// Refills packed weights, and CUDA graphs captured on them stay right. If q is refused, they are
/// left as they were.
void repack(const ConstQuantizedView& q, PackedView& out, Stream stream = nullptr);
void repack(std::span<const ConstQuantizedView> experts, PackedView& out, Stream stream = nullptr);

/// Gives back the bits that were packed, of one layer or `expert`. A dropped -0 comes back as 0.
void unpack_into(const PackedView& w, const QuantizedView& out, Stream stream = nullptr);

}  // namespace tilewright
