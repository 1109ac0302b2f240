// Makes x into the FP8 operand of the kernel that follows, which meanwhile loads its weights.
// Each row of a CTA's threads takes a token, and a thread takes pieces of eight values.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/dequant/order.hpp"
#include "tilewright/kernels/quantize/amax.cuh"
#include "tilewright/kernels/quantize/jobs.hpp"

namespace tilewright::detail {

inline constexpr int max_row_threads = 1024;
/// The values of a token that share a scale, if it has several.
inline constexpr uint32_t tile_depth = info(Format::fp8_block).block;

struct RowScale {
    float value, reciprocal;
};

TILEWRIGHT_DEVICE RowScale fp8_scale(uint32_t amax) {
    const float scale = choose_float_scale(amax, largest_value<DType::e4m3>());
    return {scale, __frcp_rn(scale)};
}

/// A thread's pieces of one token. Each is named by how far it lies past the thread's first.
template <DType type, int out_bytes = 1>
class TokenPieces {
public:
    static constexpr uint32_t size = QuantizeRows::piece, bytes = info(type).bits / 8;
    static constexpr int words = size * bytes / 4;
    using Piece = uint32_t[words];

    /// Backwards: L2 has the end of what the kernel before wrote, and the next one reads the start.
    /// Negative in rows of threads that are left over.
    int token;

    /// Does its arithmetic, and then waits until x is there.
    TILEWRIGHT_DEVICE explicit TokenPieces(const QuantizeRows& job)
        : token(int(job.x.rows) - 1 - int(blockIdx.x * blockDim.y + threadIdx.y)),
          partner_(job.folded ? apart / size : 0) {
        static constexpr Layout place_of_depth = right_inverse(dequant::folded_depth_of_place());
        static_assert(place_of_depth(apart) == run, "see `store`");
        if (!job.settles) launch_dependents();
        const uint32_t k = size * threadIdx.x, first = k % 64 ^ (is_second() ? apart + run : 0);
        const uint32_t place = job.folded ? k / 64 * 64 + at<place_of_depth>(first) : k;
        from_ = static_cast<const char*>(job.x.data) + (token * job.x.row_stride + k) * bytes;
        to_ =
            static_cast<char*>(job.codes.data) + (token * job.codes.row_stride + place) * out_bytes;
        values_ = int(job.x.cols - k);
        places_ = int(job.codes.cols - place);
        pin_registers(from_);
        pin_registers(to_);
        wait_for_prior_kernels();
        launch_dependents();
    }

    /// Zeros, if it starts past the end of the row.
    TILEWRIGHT_DEVICE void load(uint32_t k, Piece& piece) const {
        load_once_if(int(k) < values_, from_ + k * bytes, piece);
    }

    TILEWRIGHT_DEVICE void clear_past_end(uint32_t k, Piece& piece) const {
#pragma unroll
        for (int word = 0; word < words; ++word) {
            const int inside = int(bytes) * (values_ - int(k)) - 4 * word;
            if (inside < 4) piece[word] &= ~(~0u << 8 * max(inside, 0));
        }
    }

    /// Folding parts the two runs of a piece, and puts each beside a run of the partner's piece.
    /// So the two threads swap one, and each has eight neighbours again.
    TILEWRIGHT_DEVICE void store(uint32_t k, uint32_t low, uint32_t high) const {
        const uint32_t other = __shfl_xor_sync(0xFFFFFFFF, is_second() ? low : high, partner_);
        store_if<64>(int(k) < places_, to_ + k, is_second() ? other : low,
                     is_second() ? high : other);
    }

    TILEWRIGHT_DEVICE void store(uint32_t k, const Piece& piece, RowScale scale) const {
        float runs[2][run];
#pragma unroll
        for (int i = 0; i < int(size); ++i) {
            runs[i / run][i % run] =
                divide(half_of<type>(piece[i / 2], i % 2), scale.value, scale.reciprocal);
        }
        store(k, round_to_e4m3(runs[0]), round_to_e4m3(runs[1]));
    }

    /// With a scale for each chunk, which the lanes that hold it find together.
    TILEWRIGHT_DEVICE void store_by_tile(const QuantizeRows& job, uint32_t k,
                                         const Piece& piece) const {
        uint32_t top = amax<1>(&piece);
        for (uint32_t lane = 1; lane < tile_depth / size; lane *= 2)
            top = max(top, __shfl_xor_sync(0xFFFFFFFF, top, lane));
        const RowScale scale = fp8_scale(top);
        store(k, piece, scale);
        k += size * threadIdx.x;
        if (k % tile_depth == 0 && k < uint32_t(job.codes.cols))
            job.scales[k / tile_depth * job.scale_pitch + token] = scale.value;
    }

    /// Unquantized.
    TILEWRIGHT_DEVICE void store(uint32_t k, const Piece& p) const {
        if (int(k) < places_)
            *reinterpret_cast<uint4*>(to_ + k * out_bytes) = {p[0], p[1], p[2], p[3]};
    }

    /// The largest magnitude, as fp32 bits.
    template <int count>
    TILEWRIGHT_DEVICE static uint32_t amax(const Piece* pieces) {
        uint32_t pair = 0;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const Piece& p = pieces[i];
            const uint32_t own =
                larger_pair<type>(larger_pair<type>(p[0], p[1]), larger_pair<type>(p[2], p[3]));
            pair = i ? larger_pair<type>(pair, own) : own;
        }
        return magnitude_bits(half_of<type>(larger_pair<type>(pair, pair >> 16), 0));
    }

private:
    static constexpr int run = 4, apart = 16;

    TILEWRIGHT_DEVICE bool is_second() const { return threadIdx.x & partner_; }

    int partner_, values_, places_;
    const char* from_;
    char* to_;
};

/// One scale for the token, or one for each chunk if there is a pitch.
template <class ScaleAt>
TILEWRIGHT_DEVICE void store_scales(const QuantizeRows& job, int token, ScaleAt scale_at) {
    const uint32_t count = job.scale_pitch > 0 ? uint32_t(job.codes.cols) / tile_depth : 1;
#pragma unroll 1
    for (uint32_t chunk = threadIdx.x; chunk < count; chunk += blockDim.x)
        job.scales[chunk * job.scale_pitch + token] = scale_at(chunk * tile_depth);
}

/// The usual case: one scale for a token of whole pieces, which fits `kept` pieces in each thread.
/// The fewer its registers, the sooner a CTA has room beside the product before it.
template <DType type, int kept>
__global__ __maxnreg__(kept > 4 ? 64 : 24 + 4 * kept) void quantize_rows_kernel(
    const __grid_constant__ QuantizeRows job) {
    using Row = TokenPieces<type>;
    const uint32_t stride = Row::size * blockDim.x;
    const Row row(job);
    if (row.token < 0) return;
    if constexpr (enabled<Feature::cvt_e4m3x2>) {
        typename Row::Piece pieces[kept];
#pragma unroll
        for (int i = 0; i < kept; ++i) row.load(i * stride, pieces[i]);
        const RowScale scale = fp8_scale(block_amax(Row::template amax<kept>(pieces), threadIdx.y));
#pragma unroll
        for (int i = 0; i < kept; ++i) row.store(i * stride, pieces[i], scale);
        store_scales(job, row.token, [&](int) { return scale.value; });
    } else {
        __trap();  // weights are not packed for FP8 operands on such a GPU
    }
}

/// Any other case. A token with one scale is read twice.
template <DType type>
__global__ __launch_bounds__(max_row_threads) void quantize_rows_twice_kernel(
    const __grid_constant__ QuantizeRows job) {
    using Row = TokenPieces<type>;
    const uint32_t stride = Row::size * blockDim.x, depth = job.codes.cols;
    const Row row(job);
    if (row.token < 0) return;
    const auto for_each_piece = [&](auto use) {
#pragma unroll 1
        for (uint32_t first = 0; first < depth; first += 2 * stride) {
            typename Row::Piece pieces[2];
#pragma unroll
            for (int i = 0; i < 2; ++i) row.load(first + i * stride, pieces[i]);
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                if (job.x.cols % Row::size) row.clear_past_end(first + i * stride, pieces[i]);
                use(first + i * stride, pieces[i]);
            }
        }
    };

    if constexpr (!enabled<Feature::cvt_e4m3x2>) {
        __trap();
    } else if constexpr (type == DType::e4m3) {
        const ConstQuantizedView& q = job.quantized;
        store_scales(job, row.token, [&](int k) {
            return load_scale(q, row.token, k) * load_global_scale(q, row.token);
        });
        for_each_piece([&](uint32_t k, auto& codes) { row.store(k, codes[0], codes[1]); });
    } else if (job.by_tile) {
        for_each_piece([&](uint32_t k, auto& piece) { row.store_by_tile(job, k, piece); });
    } else {
        uint32_t amax = 0;
        for_each_piece(
            [&](uint32_t, auto& piece) { amax = max(amax, Row::template amax<1>(&piece)); });
        const RowScale scale = fp8_scale(block_amax(amax, threadIdx.y));
        for_each_piece([&](uint32_t k, auto& piece) { row.store(k, piece, scale); });
        store_scales(job, row.token, [&](int) { return scale.value; });
    }
}

}  // namespace tilewright::detail
