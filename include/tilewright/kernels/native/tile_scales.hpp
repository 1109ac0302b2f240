// The arguments of the kernel in tile_scales.cuh.
#pragma once

#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/native/pairings.hpp"

namespace tilewright::detail::native {

/// The tokens that a kernel's tile may have.
using TokenTileSizes = Indices<8, 16, 32, 64, 96, 128, 192, 256>;

/// With tiles of 128 rows and no experts, it writes the usual 128x4 order.
struct TileScales {
    /// A block of threads writes this many blocks of scales along K.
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

}  // namespace tilewright::detail::native
