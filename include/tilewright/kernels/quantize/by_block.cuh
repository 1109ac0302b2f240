// Quantizers that run at memory speed, for dense 16-bit input. They give the bits of reference.hpp.
#pragma once

#include "tilewright/kernels/quantize/encode.cuh"

namespace tilewright::detail {

inline constexpr int flat_threads = 256;
/// Pieces that a thread loads before it uses any, to keep enough bytes in flight.
inline constexpr int flat_pieces = 2;
inline constexpr int held_pieces = 4;
inline constexpr int most_region_threads = 512;

template <DType input>
TILEWRIGHT_DEVICE Piece<input> load_piece(const ConstMatrixView& w, int64_t offset) {
    return Piece<input>::load(static_cast<const uint16_t*>(w.data) + offset);
}

/// Loads this thread's pieces, numbered along all rows in turn; those past the end are zeros. Calls
/// use(piece, index, inside) in every thread.
template <DType input, int count, class Use>
TILEWRIGHT_DEVICE void for_flat_pieces(const ConstMatrixView& w, int64_t cta, Use use) {
    const int64_t per_row = w.cols / piece_size, total = w.rows * per_row;
    const int64_t first = cta * count * flat_threads + threadIdx.x;
    Piece<input> pieces[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
        const int64_t index = first + i * flat_threads;
        int64_t offset = index * piece_size;
        if (w.row_stride != w.cols) offset += index / per_row * (w.row_stride - w.cols);
        if (index < total) pieces[i] = load_piece<input>(w, offset);
    }
#pragma unroll
    for (int i = 0; i < count; ++i)
        use(pieces[i], first + i * flat_threads, first + i * flat_threads < total);
}

/// The amax of what falls to every `step`th CTA of [first, end).
template <DType input>
TILEWRIGHT_DEVICE uint32_t find_amax(const FindAmax& job, int64_t first, int64_t end,
                                     int step = 1) {
    uint32_t amax = 0;
    for (int64_t cta = first; cta < end; cta += step) {
        for_flat_pieces<input, held_pieces>(job.w, cta, [&](auto& piece, int64_t index, bool) {
            const int64_t row = job.experts.count > 0 ? index / (job.w.cols / piece_size) : 0;
            amax = max(amax, job.counted(amax_of(piece), row));
        });
    }
    return block_amax(amax);
}

TILEWRIGHT_HOST_DEVICE inline int flat_ctas(const ConstMatrixView& w, int pieces) {
    return int(ceil_div(w.rows * w.cols, piece_size * pieces * flat_threads));
}

template <DType input>
__global__ __launch_bounds__(flat_threads) void amax_kernel(const FindAmax job) {
    const uint32_t amax = find_amax<input>(job, blockIdx.x, blockIdx.x + 1);
    if (threadIdx.x == 0) raise_to(static_cast<uint32_t*>(job.maxima.data), amax);
}

/// For formats in which a piece needs at most its neighbour to know its scale.
template <DType input, int id>
__global__ __launch_bounds__(flat_threads) void flat_kernel(const Quantize job) {
    constexpr auto format = Format(id);
    constexpr DType element = info(format).element;
    const float global_scale = load_global_scale(job.out, 0);
    const MatrixView& codes = job.out.codes;
    auto* scale_bytes = static_cast<uint8_t*>(job.out.scales.data);
    for_flat_pieces<input, flat_pieces>(
        job.w, blockIdx.x, [&](const Piece<input>& piece, int64_t index, bool inside) {
            const uint32_t amax = amax_under_scale<format>(piece);
            if (!inside) return;
            if (job.unfit && !fits<element>(amax)) raise_to(job.unfit, f32_nan);

            if constexpr (has_byte_scales(format)) {
                constexpr int sharing = info(format).block / piece_size;
                const uint32_t byte = store_scaled_piece<format>(codes, index, piece, amax,
                                                                 global_scale, job.rounding);
                if (index % sharing == 0) scale_bytes[uint64_t(index) / sharing] = byte;
            } else if constexpr (has_float_scales(format)) {
                const float unit = job.out.scales.at<const float>(0, 0) * global_scale;
                store_quotients<element>(codes, index, piece, unit, amax);
            } else {
                store_piece<element>(codes, index, [&](int i) { return piece[i]; });
            }
        });
}

/// A CTA takes the row or tile of one scale. What its registers cannot hold, it reads twice.
template <DType input, int id>
__global__ __launch_bounds__(most_region_threads, 2) void region_kernel(const Quantize job) {
    constexpr auto format = Format(id);
    constexpr DType element = info(format).element;
    constexpr bool by_tile = info(format).scaling == Scaling::tile;
    constexpr int side = info(format).block, across = by_tile ? side / piece_size : 1;
    const ConstMatrixView& w = job.w;
    const uint32_t scale_cols = job.out.scales.cols, per_row = w.cols / piece_size;
    const uint32_t first_row = by_tile ? blockIdx.x / scale_cols * side : blockIdx.x;
    const uint32_t first_col = by_tile ? blockIdx.x % scale_cols * across : 0;

    // Calls use(offset in w, index in the codes) if the thread has a piece of that number.
    const auto with_piece = [&](int number, auto use) {
        const uint32_t place = number * blockDim.x + threadIdx.x;
        const int64_t row = first_row + (by_tile ? place / across : 0);
        const uint32_t col = first_col + (by_tile ? place % across : place);
        if (row < w.rows && col < per_row) {
            use(row * w.row_stride + col * piece_size, row * per_row + col);
        }
    };
    const auto for_unheld = [&](auto use) {
        for (int i = held_pieces; !by_tile && i * blockDim.x < per_row; ++i) {
            with_piece(i, [&](int64_t offset, int64_t index) {
                use(load_piece<input>(w, offset), index);
            });
        }
    };

    uint32_t amax = 0;
    for_unheld([&](const Piece<input>& piece, int64_t) { amax = max(amax, amax_of(piece)); });
    Piece<input> held[held_pieces];
#pragma unroll
    for (int i = 0; i < held_pieces; ++i) {
        with_piece(i, [&](int64_t offset, int64_t) { held[i] = load_piece<input>(w, offset); });
    }
#pragma unroll
    for (const Piece<input>& piece : held) amax = max(amax, amax_of(piece));
    amax = block_amax(amax);

    const float scale = choose_float_scale(amax, largest_value<element>());
    if (threadIdx.x == 0) {
        static_cast<float*>(job.out.scales.data)[blockIdx.x] = scale;
        if (job.unfit && !fits<element>(amax)) raise_to(job.unfit, f32_nan);
    }
    const auto store = [&](const Piece<input>& piece, int64_t index) {
        store_quotients<element>(job.out.codes, index, piece, scale, amax);
    };
#pragma unroll
    for (int i = 0; i < held_pieces; ++i) {
        with_piece(i, [&](int64_t, int64_t index) { store(held[i], index); });
    }
    for_unheld(store);
}

}  // namespace tilewright::detail
