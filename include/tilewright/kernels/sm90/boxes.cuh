// What the consumers of Hopper's two kernels do with TMA boxes.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/tma.cuh"
#include "tilewright/kernels/epilogue/store.cuh"
#include "tilewright/kernels/sm90/boxes.hpp"

namespace tilewright::detail {

/// TMA is slow to fill rows past a matrix's end with zeros. So a few tokens come in a shorter box,
/// and the CTA's first `threads` clear the rest of each.
template <int threads>
TILEWRIGHT_DEVICE void clear_box_ends(uint8_t* boxes, int count, int pitch, int loaded, int bytes) {
    if (loaded == bytes) return;
#pragma unroll 1
    for (int at = loaded + 16 * threadIdx.x; at < bytes; at += 16 * threads) {
        for (int i = 0; i < count; ++i) *reinterpret_cast<uint4*>(boxes + i * pitch + at) = {};
    }
    fence_async_proxy();
    sync_threads(1, threads);
}

/// Stores accumulators by TMA, which goes on while the next tile is multiplied. Each warp has its
/// own `staging`, so warps never wait for each other. A thread's values must fill one `out_box` of
/// its warp after another. y's elements have so many `bits`.
template <int bits = 16, class Sum, Partition held, class Params, class Scaling>
TILEWRIGHT_DEVICE void store_boxes(const Params& p, Fragment<Sum, held>& acc,
                                   const Scaling& scaling, const Place& place, uint32_t staging) {
    constexpr int box_values = size(out_box.layout) / (2 * bits),
                  boxes = held.values() / box_values;
    static constexpr Layout order = values_by_run(held);
    constexpr int run = size(order.mode(0)), box_bytes = out_box.bytes();
    const int thread = thread_among<held.threads()>(), lane = thread % 32;
    for_each_index<boxes>([&]<int index>() {
        constexpr int first = index * box_values;
        scaling.template apply<first, first + box_values>(p, thread, acc);
        uint32_t words[box_values / 2];
#pragma unroll
        for (int i = 0; bits == 16 && i < box_values; i += 2) {
            words[i / 2] = round_pair_to(p.epilogue.y.type, acc.registers[at<order>(first + i)],
                                         acc.registers[at<order>(first + i + 1)]);
        }
        const uint32_t box = staging + index % 2 * box_bytes;
        // After an odd number, the next tile's first box takes the place of the last.
        if (lane == 0) tma_store_wait<(index > 0 || boxes % 2 == 0)>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < box_values; i += bits == 16 && run == 2 ? 8 : run) {
            if constexpr (bits == 32) {
                static_assert(run == 2);
                const auto [token, col] = row_column_at<held>(lane, at<order>(i));
                const Sum* pair = acc.registers + at<order>(first + i);
                *const_cast<uint2*>(
                    shared_pointer<uint2>(box + byte_at<out_box>(token, 2 * col))) = {
                    bit_cast<uint32_t>(pair[0]), bit_cast<uint32_t>(pair[1])};
            } else if constexpr (run == 2) {
                copy<"stmatrix_x4"_copy>(box + byte_at<out_box>(lane % 16, 2 * i + lane / 16 * 8),
                                         reinterpret_cast<const uint32_t(&)[4]>(words[i / 2]));
            } else {
                const auto [token, col] = row_column_at<held>(lane, at<order>(i));
                *const_cast<uint2*>(shared_pointer<uint2>(box + byte_at<out_box>(token, col))) = {
                    words[i / 2], words[i / 2 + 1]};
            }
        }
        fence_async_proxy();
        __syncwarp();
        if (lane == 0) {
            const auto [token, col] = row_column_at<held>(thread, first);
            copy_box<BoxCopy::store>(box, p.y_map,
                                     {place.row + col, place.token + token, int(place.group)});
            tma_store_commit();
        }
    });
}

}  // namespace tilewright::detail
