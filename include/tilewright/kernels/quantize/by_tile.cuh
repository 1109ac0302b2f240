// Quantizers of x for the sm_100 and sm_120 kernels, whose scales lie tile by tile. All take part
// in PDL, so the product starts to load its weights while they run.
#pragma once

#include "tilewright/kernels/quantize/by_block.cuh"
#include "tilewright/kernels/quantize/scales_128x4.cuh"

namespace tilewright::detail {

/// Each CTA has a word of its own in `maxima`, which therefore needs no clearing.
template <DType input>
__global__ __launch_bounds__(flat_threads) void part_amax_kernel(const QuantizeTiles job) {
    if constexpr (compiled_target.sm >= 100) {
        follow_prior_kernels();
        const uint32_t amax =
            find_amax<input>({job.x, job.format, {}, job.tiles.experts}, blockIdx.x,
                             flat_ctas(job.x, held_pieces), job.parts);
        if (threadIdx.x == 0) job.maxima[blockIdx.x] = amax;
    }
}

template <DType input>
TILEWRIGHT_DEVICE uint32_t whole_amax(const QuantizeTiles& job) {
    if (!job.maxima) {
        return find_amax<input>({job.x, job.format, {}, job.tiles.experts}, 0,
                                flat_ctas(job.x, held_pieces));
    }
    static_assert(QuantizeTiles::parts == 2 * flat_threads);
    return block_amax(max(job.maxima[threadIdx.x], job.maxima[flat_threads + threadIdx.x]));
}

/// Rows are padded to whole blocks of scales.
TILEWRIGHT_HOST_DEVICE inline int row_pieces(const QuantizeTiles& job) {
    return job.tiles.block_cols() * scale_block_cols * info(job.format).block / piece_size;
}

/// The most tokens that a tile has.
TILEWRIGHT_HOST_DEVICE inline int tile_height(const QuantizeTiles& job) {
    return int(lesser<int64_t>(job.tiles.tile_rows, job.x.rows));
}

TILEWRIGHT_HOST_DEVICE inline int ctas_per_tile(const QuantizeTiles& job) {
    return ceil_div(tile_height(job) * row_pieces(job), flat_threads * flat_pieces);
}

TILEWRIGHT_DEVICE uint8_t& tile_scale(const TileScales& job, int64_t tile, int row, int col) {
    const auto scales = scale_128x4_view(job.to, 0, job.from.cols);
    return scales(tile * job.tile_blocks() * scale_block_rows + row, col);
}

/// Quantizes x straight into the form that the sm_100 and sm_120 kernels read. With few tokens a
/// launch costs as much as the product, so this one does what would otherwise take up to five. The
/// scales of a tile's unused rows are left as they are: those rows' sums are dropped.
template <DType input, int id>
__global__ __launch_bounds__(flat_threads, 1) void quantize_tiles_kernel(const QuantizeTiles job) {
    constexpr auto format = Format(id);
    if constexpr (compiled_target.sm >= 100) {
        follow_prior_kernels();
        const int tile = blockIdx.x / ctas_per_tile(job), per_row = row_pieces(job);
        const int first = blockIdx.x % ctas_per_tile(job) * flat_threads * flat_pieces;
        const int2 own = tile_tokens(job.tiles, tile);
        if (first >= (own.y - own.x) * per_row) return;

        const auto place = [&](int i) {
            const int index = first + i * flat_threads + threadIdx.x;
            return RowColumn{index / per_row, index % per_row};
        };
        Piece<input> pieces[flat_pieces];
#pragma unroll
        for (int i = 0; i < flat_pieces; ++i) {
            const auto [row, col] = place(i);
            if (row < own.y - own.x && col * piece_size < job.x.cols)
                pieces[i] =
                    load_piece<input>(job.x, (own.x + row) * job.x.row_stride + col * piece_size);
        }
        float global_scale = 1;
        if constexpr (!is_mx(format)) {
            global_scale = job.known_scale ? *job.known_scale
                                           : choose_float_scale(whole_amax<input>(job),
                                                                float_scale_range(format));
            if (!job.known_scale && blockIdx.x == 0 && threadIdx.x == 0)
                *job.found_scale = global_scale;
        }

#pragma unroll
        for (int i = 0; i < flat_pieces; ++i) {
            const auto [row, col] = place(i);
            const uint32_t amax = amax_under_scale<format>(pieces[i]);
            if (row >= own.y - own.x) continue;
            const uint32_t byte =
                store_scaled_piece<format>(job.codes, int64_t(own.x + row) * per_row + col,
                                           pieces[i], amax, global_scale, Rounding::floor);
            constexpr int sharing = info(format).block / piece_size;
            if (col % sharing == 0) tile_scale(job.tiles, tile, row, col / sharing) = byte;
        }
    }
}

/// The same for nvfp4x2. A CTA takes one token, and reads it twice.
template <DType input>
__global__ __launch_bounds__(flat_threads) void quantize_terms_kernel(const QuantizeTiles job) {
    if constexpr (compiled_target.sm >= 100) {
        follow_prior_kernels();
        const int tile = blockIdx.x / tile_height(job), row = blockIdx.x % tile_height(job);
        const int2 own = tile_tokens(job.tiles, tile);
        if (row >= own.y - own.x) return;
        const int64_t token = own.x + row;
        const auto piece = [&](int col) {
            return col * piece_size < job.x.cols
                       ? load_piece<input>(job.x, token * job.x.row_stride + col * piece_size)
                       : Piece<input>{};
        };
        uint32_t amax = 0;
        for (int col = threadIdx.x; col < row_pieces(job); col += flat_threads)
            amax = max(amax, amax_of(piece(col)));
        const float scale = choose_token_scale(block_amax(amax)), reciprocal = 1 / scale;
        if (threadIdx.x == 0) job.found_scale[token] = scale;

        for (int col = threadIdx.x; col < row_pieces(job); col += flat_threads) {
            const Piece<input> given = piece(col);
            float rest[piece_size];
#pragma unroll
            for (int i = 0; i < piece_size; ++i) rest[i] = given[i] * reciprocal;
            uint8_t* codes = &job.codes.at<uint8_t>(token, col * piece_size / 2);
            uint8_t* byte = &tile_scale(job.tiles, tile, row, col);
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const Nvfp4Term term(rest);
                *reinterpret_cast<uint2*>(codes + i * job.term_bytes) = {term.codes[0],
                                                                         term.codes[1]};
                byte[i * job.term_bytes] = term.scale_byte;
            }
        }
    }
}

}  // namespace tilewright::detail
