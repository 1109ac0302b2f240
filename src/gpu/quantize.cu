#include "gpu/pieces.cuh"
#include "gpu/scope.cuh"

namespace tilewright::detail::gpu {
namespace {

constexpr int flat_threads = 256;
/// Pieces that a thread loads before it uses any, to keep enough bytes in flight.
constexpr int flat_pieces = 2;
constexpr int held_pieces = 4;
constexpr int most_region_threads = 512;

/// Loads this thread's pieces, numbered along all rows in turn; those past the end are zeros. Calls
/// use(piece, index, inside) in every thread.
template <DType input, int count, class Use>
TILEWRIGHT_DEVICE void for_flat_pieces(const ConstMatrixView& w, Use use) {
    const int64_t per_row = w.cols / piece_size, total = w.rows * per_row;
    const int64_t first = int64_t(blockIdx.x) * count * flat_threads + threadIdx.x;
    Piece<input> pieces[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
        const int64_t index = first + i * flat_threads;
        int64_t offset = index * piece_size;
        if (w.row_stride != w.cols) offset += index / per_row * (w.row_stride - w.cols);
        if (index < total) pieces[i].load(w, offset);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
        use(pieces[i], first + i * flat_threads, first + i * flat_threads < total);
    }
}

template <DType input>
__global__ __launch_bounds__(flat_threads) void largest_kernel(const ConstMatrixView w,
                                                               const SharedScale scale,
                                                               uint32_t* result) {
    uint32_t largest = 0;
    for_flat_pieces<input, held_pieces>(w, [&](const Piece<input>& piece, int64_t index, bool) {
        const int64_t row = scale.experts.count > 0 ? index / (w.cols / piece_size) : 0;
        largest = max(largest, scale.counted(piece.largest(), row));
    });
    largest = largest_in_block(largest);
    if (threadIdx.x == 0) raise_to(result, largest);
}

/// For formats in which a piece needs at most its neighbour to know its scale.
template <DType input, int id>
__global__ __launch_bounds__(flat_threads) void flat_kernel(const Quantize job) {
    constexpr auto format = Format(id);
    constexpr DType element = info(format).element;
    const float global_scale = job.out.global_scale.at<const float>(0, 0);
    const MatrixView& codes = job.out.codes;
    auto* scale_bytes = static_cast<uint8_t*>(job.out.scales.data);
    for_flat_pieces<input, flat_pieces>(
        job.w, [&](const Piece<input>& piece, int64_t index, bool inside) {
            const uint32_t largest = largest_under_scale<format>(piece);
            if (!inside) return;
            if (job.unfit && !fits<element>(largest)) raise_to(job.unfit, f32_nan);

            if constexpr (has_byte_scales(format)) {
                constexpr int sharing = info(format).block / piece_size;
                const uint32_t byte = store_scaled_piece<format>(codes, index, piece, largest,
                                                                 global_scale, job.rounding);
                if (index % sharing == 0) scale_bytes[uint64_t(index) / sharing] = byte;
            } else if constexpr (has_float_scales(format)) {
                const float unit = job.out.scales.at<const float>(0, 0) * global_scale;
                store_quotients<element>(codes, index, piece, unit, largest);
            } else {
                store_piece<element>(codes, index, [&](int i) { return piece[i]; });
            }
        });
}

/// A block takes the row or tile of one scale. What its registers cannot hold, it reads twice.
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
                Piece<input> piece;
                piece.load(w, offset);
                use(piece, index);
            });
        }
    };

    uint32_t largest = 0;
    for_unheld(
        [&](const Piece<input>& piece, int64_t) { largest = max(largest, piece.largest()); });
    Piece<input> held[held_pieces];
#pragma unroll
    for (int i = 0; i < held_pieces; ++i) {
        with_piece(i, [&](int64_t offset, int64_t) { held[i].load(w, offset); });
    }
#pragma unroll
    for (const Piece<input>& piece : held) largest = max(largest, piece.largest());
    largest = largest_in_block(largest);

    const float scale = choose_float_scale(largest, largest_value<element>());
    if (threadIdx.x == 0) {
        static_cast<float*>(job.out.scales.data)[blockIdx.x] = scale;
        if (job.unfit && !fits<element>(largest)) raise_to(job.unfit, f32_nan);
    }
    const auto store = [&](const Piece<input>& piece, int64_t index) {
        store_quotients<element>(job.out.codes, index, piece, scale, largest);
    };
#pragma unroll
    for (int i = 0; i < held_pieces; ++i) {
        with_piece(i, [&](int64_t, int64_t index) { store(held[i], index); });
    }
    for_unheld(store);
}

int flat_blocks(const ConstMatrixView& w, int pieces) {
    return int(ceil_div(w.rows * w.cols, piece_size * pieces * flat_threads));
}

template <DType input, int id = 0>
void launch(const Quantize& job, Stream stream) {
    constexpr auto format = Format(id);
    if constexpr (id + 1 < format_count) {
        if (job.out.format != format) return launch<input, id + 1>(job, stream);
    }
    constexpr FormatInfo f = info(format);
    if constexpr (f.scaling == Scaling::row || f.scaling == Scaling::tile) {
        const int64_t elements = f.scaling == Scaling::row ? job.w.cols : f.block * f.block;
        const int64_t threads = round_up(ceil_div(elements, piece_size * held_pieces), 32);
        region_kernel<input, id>
            <<<int(job.out.scales.rows * job.out.scales.cols),
               int(lesser<int64_t>(threads, most_region_threads)), 0, stream>>>(job);
    } else {
        flat_kernel<input, id><<<flat_blocks(job.w, flat_pieces), flat_threads, 0, stream>>>(job);
    }
}

}  // namespace

void find_largest_dense(const ConstMatrixView& w, const SharedScale& scale, uint32_t* largest,
                        const Queue& queue) {
    const DeviceScope scope(queue.device);
    const auto kernel =
        w.type == DType::bf16 ? largest_kernel<DType::bf16> : largest_kernel<DType::f16>;
    kernel<<<flat_blocks(w, held_pieces), flat_threads, 0, queue.stream>>>(w, scale, largest);
    check(cudaGetLastError(), "launching a kernel");
}

void quantize_dense(const Quantize& job, const Queue& queue) {
    const DeviceScope scope(queue.device);
    job.w.type == DType::bf16 ? launch<DType::bf16>(job, queue.stream)
                              : launch<DType::f16>(job, queue.stream);
    check(cudaGetLastError(), "launching a kernel");
}

}  // namespace tilewright::detail::gpu
