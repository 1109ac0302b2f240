// The work that `linear` and `matmul` give a Blackwell GPU.
#pragma once

#include "gpu/runtime.hpp"
#include "native/plan.hpp"
#include "scratch.hpp"
#include "tilewright/kernels/native/params.hpp"
#include "tilewright/kernels/native/tile_scales.hpp"
#include "tilewright/kernels/native/weights.hpp"

namespace tilewright::detail {
namespace native {

/// TMA pads FP4 and FP6 only from addresses and strides that are multiples of this.
inline constexpr int padded_alignment = 32;

/// One side of a product, where TMA can read it.
struct Operand {
    Format format;
    ConstMatrixView codes;  ///< of the first group
    int64_t groups = 1;
    int64_t group_bytes = 0;
    const uint8_t* block_scales = nullptr;  ///< as Source::scales describes them
    int64_t scale_block_rows = 0;
    Factors row_scales = {}, global_scales = {};

    void use_scales(const TileScales& job) {
        block_scales = job.to;
        scale_block_rows = job.block_rows();
    }
};

struct Launch {
    Operand x, w;
    Experts experts;
    Output output;
    void* workspace;  ///< for the partial sums
    int x_term_pitch = 0;
};

/// Makes a dense 16-bit x into codes, and into the scales that `tiles` describes.
struct QuantizeTiles {
    ConstMatrixView x;
    Format format;
    MatrixView codes;  ///< with rows as long as whole blocks of scales reach
    TileScales tiles;
    const float* known_scale;  ///< NVFP4's global one. If null, it is found and written
    float* found_scale;
};

/// All but the operands and the experts.
Params make_params(const Plan& plan, const Output& output, void* workspace);

/// Whether TMA can read these codes where they lie, and `pads` them if need be.
bool suits_tma(const ConstQuantizedView& q, bool pads);

/// All but the block scales. Codes that do not suit TMA are copied.
Operand prepare(const ConstQuantizedView& q, bool pads, Scratch& scratch, const Queue& queue);

}  // namespace native

namespace gpu {
void pad_codes(const native::PadCodes& job, const Queue& queue);
void tile_scales(const native::TileScales& job, const Queue& queue);
void quantize_tiles(native::QuantizeTiles job, const Queue& queue);
void launch_native(const native::Plan& plan, const native::Launch& call, const Queue& queue);
}  // namespace gpu

}  // namespace tilewright::detail
