// Quantizes x straight into the form that the sm_100 and sm_120 kernels read. With few tokens a
// launch costs as much as the product, so this one does what would otherwise take up to five.
#include "gpu/launch.cuh"
#include "gpu/pieces.cuh"
#include "native/launch.hpp"
#include "tilewright/kernels/native/tile_scales.cuh"

namespace tilewright::detail::gpu {

using namespace native;

namespace {

constexpr int threads = 256, held_pieces = 2;
/// Up to so many elements, every block finds the largest of x for itself.
constexpr int64_t small_input = 1 << 16;

/// Rows are padded to whole blocks of scales.
TILEWRIGHT_HOST_DEVICE inline int row_pieces(const QuantizeTiles& job) {
    return job.tiles.block_cols() * scale_block_cols * info(job.format).block / piece_size;
}

TILEWRIGHT_HOST_DEVICE inline int blocks_per_tile(const QuantizeTiles& job) {
    const int rows = int(lesser<int64_t>(job.tiles.tile_rows, job.x.rows));
    return ceil_div(rows * row_pieces(job), threads * held_pieces);
}

template <DType input>
TILEWRIGHT_DEVICE float measure_nvfp4_scale(const ConstMatrixView& x, const Experts& experts) {
    const SharedScale scale{Format::nvfp4, experts};
    const uint32_t per_row = x.cols / piece_size, count = x.rows * per_row;
    uint32_t largest = 0;
#pragma unroll 4
    for (uint32_t index = threadIdx.x; index < count; index += threads) {
        Piece<input> piece;
        piece.load(x, index / per_row * x.row_stride + index % per_row * piece_size);
        largest = max(largest, scale.counted(piece.largest(), index / per_row));
    }
    return choose_float_scale(largest_in_block(largest), float_scale_range(Format::nvfp4));
}

/// The scales of a tile's unused rows are left as they are: those rows' sums are dropped.
template <DType input, int id>
__global__ __launch_bounds__(threads, 1) void quantize_tiles_kernel(const QuantizeTiles job) {
    constexpr auto format = Format(id);
    launch_dependents();
    wait_for_prior_kernels();
    const int tile = blockIdx.x / blocks_per_tile(job), per_row = row_pieces(job);
    const int first = blockIdx.x % blocks_per_tile(job) * threads * held_pieces;
    const int2 own = tile_tokens(job.tiles, tile);
    const int count = (own.y - own.x) * per_row;
    if (first >= count) return;

    const auto place = [&](int i) {
        const int index = first + i * threads + threadIdx.x;
        return RowColumn{index / per_row, index % per_row};
    };
    Piece<input> pieces[held_pieces];
#pragma unroll
    for (int i = 0; i < held_pieces; ++i) {
        const auto [row, col] = place(i);
        if (row < own.y - own.x && col * piece_size < job.x.cols) {
            pieces[i].load(job.x, (own.x + row) * job.x.row_stride + col * piece_size);
        }
    }
    float global_scale = 1;
    if constexpr (!is_mx(format)) {
        global_scale = job.known_scale ? *job.known_scale
                                       : measure_nvfp4_scale<input>(job.x, job.tiles.experts);
        if (!job.known_scale && blockIdx.x == 0 && threadIdx.x == 0)
            *job.found_scale = global_scale;
    }

    const auto scales = scale_128x4_view(job.tiles.to, 0, job.tiles.from.cols);
    const int64_t scale_row = int64_t(tile) * job.tiles.tile_blocks() * scale_block_rows;
#pragma unroll
    for (int i = 0; i < held_pieces; ++i) {
        const auto [row, col] = place(i);
        const uint32_t largest = largest_under_scale<format>(pieces[i]);
        if (row >= own.y - own.x) continue;
        const uint32_t byte =
            store_scaled_piece<format>(job.codes, int64_t(own.x + row) * per_row + col, pieces[i],
                                       largest, global_scale, Rounding::floor);
        constexpr int sharing = info(format).block / piece_size;
        if (col % sharing == 0) scales(scale_row + row, col / sharing) = byte;
    }
}

template <DType input>
const void* find_kernel(Format format) {
    const auto kernel = format == Format::nvfp4 ? quantize_tiles_kernel<input, int(Format::nvfp4)>
                        : format == Format::mxfp4
                            ? quantize_tiles_kernel<input, int(Format::mxfp4)>
                            : quantize_tiles_kernel<input, int(Format::mxfp8)>;
    return reinterpret_cast<const void*>(kernel);
}

}  // namespace

void quantize_tiles(QuantizeTiles job, const Queue& queue) {
    if (job.format == Format::nvfp4 && !job.known_scale && job.x.rows * job.x.cols > small_input) {
        const MatrixView scale{job.found_scale, DType::f32, 1, 1};
        queue.run(Fill{scale, 0});
        find_largest_dense(job.x, {job.format, job.tiles.experts},
                           static_cast<uint32_t*>(scale.data), queue);
        queue.run(ChooseFloatScales{job.format, scale});
        job.known_scale = job.found_scale;
    }
    const DeviceScope scope(queue.device);
    launch(job.x.type == DType::bf16 ? find_kernel<DType::bf16>(job.format)
                                     : find_kernel<DType::f16>(job.format),
           {job.tiles.tiles * blocks_per_tile(job), threads,
            place_table_bytes(job.tiles.experts.count)},
           {&job}, queue);
}

}  // namespace tilewright::detail::gpu
