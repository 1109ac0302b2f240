// The arguments of the quantizers' own kernels, which only a GPU runs.
#pragma once

#include "tilewright/kernels/operands/format_pairs.hpp"
#include "tilewright/kernels/operands/norm.hpp"
#include "tilewright/kernels/quantize/search.hpp"
#include "tilewright/kernels/quantize/two_terms.hpp"

namespace tilewright::detail {

/// A thread of by_block.cuh loads this many neighbours at once.
inline constexpr int piece_size = 16;

/// Whether threads can load it in such pieces.
inline bool is_dense(const ConstMatrixView& w) {
    return info(w.type).bits == 16 && w.rows > 0 && w.cols > 0 && w.cols % piece_size == 0 &&
           has_aligned_rows(w);
}

/// Whether by_block.cuh takes that job. It then also chooses the scales of rows and tiles.
inline bool is_dense(const Quantize& job) {
    const auto is_contiguous = [](const ConstMatrixView& matrix) {
        return (matrix.cols <= 1 || matrix.col_stride == 1) &&
               (matrix.rows <= 1 || matrix.cols == 0 || matrix.row_stride == matrix.cols);
    };
    return !job.has_chosen_scales() && is_dense(job.w) &&
           reinterpret_cast<uintptr_t>(job.out.codes.data) % 16 == 0 &&
           is_contiguous(job.out.codes) && is_contiguous(job.out.scales);
}

/// Copies of x's scales start and end at multiples of this many tokens.
inline constexpr int x_scale_alignment = 4;

/// Makes x an FP8 operand.
struct QuantizeRows {
    static constexpr int piece = 8;  ///< rows of x can be read in whole pieces of so many values

    ConstMatrixView x = {};             ///< 16-bit values, or the codes of `quantized`
    ConstQuantizedView quantized = {};  ///< for its scales
    MatrixView codes = {};              ///< padded to whole chunks
    float* scales = {};
    int64_t scale_pitch = {};  ///< between chunks, or 0 for one scale per token
    bool folded = {};          ///< K is reordered, as for folded weights
    bool by_tile = {};         ///< each chunk of a token chooses its own scale
    bool settles = {};   ///< the next kernel may only start when all earlier ones have finished
    bool has_room = {};  ///< the product leaves registers for this kernel
    /// What happens to x first, if that `fits_registers`. `codes` may then have x's own type.
    RmsNorm norm = {};
};

/// Puts block scales into 128x4 order. With tiles of 128 rows and no experts, that is the usual
/// one.
struct TileScales {
    /// A CTA writes this many blocks of scales along K.
    static constexpr int run = 8, threads = 32 * run;
    ConstMatrixView from;
    uint8_t* to = nullptr;
    int tile_rows = scale_block_rows;
    int tiles = int(ceil_div(from.rows, tile_rows));
    Experts experts = {};

    TILEWRIGHT_HOST_DEVICE int tile_blocks() const { return ceil_div(tile_rows, scale_block_rows); }
    TILEWRIGHT_HOST_DEVICE int block_cols() const {
        return ceil_div(int(from.cols), scale_block_cols);
    }
    TILEWRIGHT_HOST_DEVICE int runs() const { return ceil_div(block_cols(), run); }
    int64_t block_rows() const { return int64_t(tiles) * tile_blocks(); }
    int64_t bytes() const { return block_rows() * block_cols() * scale_block_bytes; }
};

/// Makes a dense 16-bit x into codes, and into the scales that `tiles` describes.
struct QuantizeTiles {
    ConstMatrixView x;
    Format format;
    MatrixView codes;  ///< with rows as long as whole blocks of scales reach
    TileScales tiles;
    const float* known_scale = nullptr;  ///< NVFP4's global one. If null, each CTA finds it
    float* found_scale = nullptr;  ///< one CTA writes that here; for nvfp4x2, one for each token
    /// If not null, a first kernel leaves the amax of so many parts of x here, for those CTAs.
    uint32_t* maxima = nullptr;
    static constexpr int parts = 512;
    int64_t term_bytes = 0;  ///< from the codes and scales of one term to those of the next
};

}  // namespace tilewright::detail
