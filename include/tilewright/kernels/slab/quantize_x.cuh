// Makes x into the FP8 operand of the kernel that follows, which meanwhile loads its weights.
// Some warps take a token, and a thread takes pieces of 16 codes.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/recipes.hpp"
#include "tilewright/kernels/sixteen.cuh"
#include "tilewright/kernels/slab/product.hpp"

namespace tilewright::detail::slab {

/// A larger block would not fit beside the two products around it.
inline constexpr int max_feed_threads = 512;
/// Pieces that a thread keeps in registers while the block finds the token's scale.
inline constexpr int kept_pieces = 2;

/// Four runs of four neighbours in x, which folding takes from four places. A run of codes fills
/// the first of its two words.
template <DType type>
struct Runs : Sixteen<type> {
    using Sixteen<type>::pairs;
    static constexpr int bytes = info(type).bits / 8;

    /// Past the end of the row they are zeros.
    TILEWRIGHT_DEVICE void load(const Feed& feed, int token, int piece) {
        const auto* row = static_cast<const char*>(feed.x.data) + token * feed.x.row_stride * bytes;
#pragma unroll
        for (int run = 0; run < 4; ++run) {
            const int place = 16 * piece + 4 * run;
            const int k =
                feed.folded ? place / 64 * 64 + at<folded_depth_of_place()>(place % 64) : place;
            const int inside = min(int(feed.x.cols) - k, 4) * bytes;
            uint64_t bits = 0;
            if (inside > 0) {
                bits = bytes == 2 ? *reinterpret_cast<const uint64_t*>(row + 2 * k)
                                  : *reinterpret_cast<const uint32_t*>(row + k);
                bits &= ~0ull >> (64 - 8 * inside);
            }
            pairs[2 * run] = uint32_t(bits), pairs[2 * run + 1] = uint32_t(bits >> 32);
        }
    }

    TILEWRIGHT_DEVICE void store(const Feed& feed, int token, int piece, float scale) const {
        uint32_t codes[4];
        const float reciprocal = __frcp_rn(scale);
#pragma unroll
        for (int run = 0; run < 4; ++run) {
            codes[run] = pairs[2 * run];
            if constexpr (bytes == 2) {
                float values[4];
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    values[i] = divide((*this)[4 * run + i], scale, reciprocal);
                codes[run] = round_to_e4m3(values);
            }
        }
        if (16 * piece >= feed.codes.cols) return;
        *reinterpret_cast<uint4*>(&feed.codes.at<uint8_t>(token, 16 * piece)) = {
            codes[0], codes[1], codes[2], codes[3]};
        // Without a pitch the token has one scale, and otherwise one for every eight pieces.
        if (feed.scale_pitch > 0 ? piece % 8 == 0 : piece == 0) {
            feed.scales[piece / 8 * feed.scale_pitch + token] = scale;
        }
    }
};

TILEWRIGHT_DEVICE float fp8_scale(uint32_t largest) {
    return choose_float_scale(largest, largest_value<DType::e4m3>());
}

/// A team of `threads` takes each token.
template <DType type>
__global__ __launch_bounds__(max_feed_threads,
                             2) void feed_kernel(const __grid_constant__ Feed feed,
                                                 const int threads) {
    constexpr unsigned all = 0xFFFFFFFF;
    __shared__ uint32_t warp_largest[max_feed_threads / 32];
    const int team = threadIdx.x / threads, thread = threadIdx.x % threads;
    // Backwards: L2 has the end of what the kernel before wrote, and the next one reads the start.
    const int token = int(feed.x.rows) - 1 - int(blockIdx.x * (blockDim.x / threads) + team);
    // Whole warps take part in the shuffles.
    const int pieces = round_up(int(feed.codes.cols) / 16, 32);
    const auto for_each_piece = [&](int first, auto use) {
        for (int piece = first * threads + thread; piece < pieces; piece += threads) {
            Runs<type> runs;
            runs.load(feed, token, piece);
            use(piece, runs);
        }
    };
    if constexpr (enabled<Feature::griddepcontrol>) {
        launch_dependents();
        wait_for_prior_kernels();
    }
    if (token < 0) return;

    if constexpr (!enabled<Feature::cvt_e4m3x2>) {
        __trap();  // weights are not packed for FP8 operands on such a GPU
    } else if constexpr (type == DType::e4m3) {
        const ConstQuantizedView& q = feed.quantized;
        const float global = load_global_scale(q, token);
        for_each_piece(0, [&](int piece, const Runs<type>& runs) {
            const int k = min(16 * piece, int(feed.x.cols) - 1);
            runs.store(feed, token, piece, load_scale(q, token, k) * global);
        });
    } else if (feed.by_tile) {
        for_each_piece(0, [&](int piece, const Runs<type>& runs) {
            uint32_t largest = runs.largest();
            for (int lane = 1; lane < 8; lane *= 2)
                largest = max(largest, __shfl_xor_sync(all, largest, lane));
            runs.store(feed, token, piece, fp8_scale(largest));
        });
    } else {
        Runs<type> kept[kept_pieces];
        uint32_t largest = 0;
#pragma unroll
        for (int i = 0; i < kept_pieces; ++i) kept[i].load(feed, token, i * threads + thread);
#pragma unroll
        for (const Runs<type>& runs : kept) largest = max(largest, runs.largest());
        for_each_piece(kept_pieces, [&](int, const Runs<type>& runs) {
            largest = max(largest, runs.largest());
        });

        const int lane = thread % 32, warps = threads / 32;
        largest = largest_in_warp(largest);
        if (lane == 0) warp_largest[threadIdx.x / 32] = largest;
        __syncthreads();
        const float scale =
            fp8_scale(largest_in_warp(lane < warps ? warp_largest[team * warps + lane] : 0));
#pragma unroll
        for (int i = 0; i < kept_pieces; ++i)
            kept[i].store(feed, token, i * threads + thread, scale);
        for_each_piece(kept_pieces, [&](int piece, const Runs<type>& runs) {
            runs.store(feed, token, piece, scale);
        });
    }
}

}  // namespace tilewright::detail::slab
