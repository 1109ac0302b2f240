// The arguments of the sm_100 and sm_120 kernels, which read both operands as they are stored.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/operands/format_pairs.hpp"
#include "tilewright/kernels/scheduler/params.hpp"
#if defined(__CUDACC__)
#include "tilewright/atom/tma.cuh"
#endif

namespace tilewright::detail {

/// A map of scales counts its columns in these many to a 128x4 block.
inline constexpr int scale_block_units = scale_block_bytes / 8;

/// Both maps have three dimensions, and give zeros outside the matrix.
struct Source {
    /// (group, row, column). A column is an element, but a byte where FP4 stays two to a byte.
    /// NVFP4 terms of x count as groups.
    TensorMap codes;
    /// (group, block of 128 rows, block along K x scale_block_units). Boxes arrive unswizzled, as
    /// [block of rows][block along K][512 bytes].
    ///
    /// w's blocks are the usual ones. Each token tile of x starts a block of its own, whatever its
    /// size and its first token.
    TensorMap scales;
    int group_step;  ///< 1, or 0 if all groups share this operand: multiply a group by it
};

struct BlackwellParams : GemmParams {
    Source x, w;
    int x_term_pitch;  ///< see XTerms
    int stages, delivered_bytes;
    bool has_unit_x_scales;  ///< see FormatPair. No copy brings them
    // For sm_100:
    uint32_t description;  ///< of the atom, with the pair of this call
    /// Of fp8_block, by (128 rows, step). They count only if the word at `promotes` is not 0.
    Factors w_tile_scales;
    const int32_t* promotes;
    bool steals;  ///< the grid has a cluster for each tile, and clusters take over each other's
};

#if defined(__CUDACC__)
/// The whole CTA calls it before a barrier. `first` is the first of a stage's blocks of x's scales.
template <int blocks, int stage_bytes>
TILEWRIGHT_DEVICE void fill_unit_x_scales(const BlackwellParams& p, uint8_t* first) {
    if (blocks == 0 || !p.has_unit_x_scales) return;
    constexpr int words = greater(blocks, 1) * scale_block_bytes / 4;
#pragma unroll 1
    for (int i = threadIdx.x; i < p.stages * words; i += blockDim.x)
        reinterpret_cast<uint32_t*>(first + i / words * stage_bytes)[i % words] = 0x7F7F7F7F;
    fence_async_proxy();
}

/// Has the maps, and a CTA's first stages of weights, travel to the caches while the kernel before
/// this one finishes. A stage has so many columns of each map.
template <int code_step, int scale_step, class Places>
TILEWRIGHT_DEVICE void warm_up(const BlackwellParams& p, const Places& places, int block,
                               int own_row) {
    prefetch(p.w.codes), prefetch(p.x.codes);
    if constexpr (scale_step > 0) prefetch(p.w.scales);
    if (scale_step > 0 && !p.has_unit_x_scales) prefetch(p.x.scales);
    Segment first;
    if (p.experts.count > 0 || !Segments(p.schedule, block).next(p.schedule, first)) return;
    const Place place = places.find(first.tile).from(0, own_row);
    const int group = place.group * p.w.group_step;
#pragma unroll 1
    for (int step = first.begin; step < min(first.end, first.begin + p.stages); ++step) {
        tma_prefetch(p.w.codes, group, place.row, step * code_step);
        if constexpr (scale_step > 0)
            tma_prefetch(p.w.scales, group, place.row / scale_block_rows, step * scale_step);
    }
}
#endif

}  // namespace tilewright::detail
