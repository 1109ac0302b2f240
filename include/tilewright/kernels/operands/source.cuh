// Fills the stages of the sm_100 and sm_120 kernels.
#pragma once

#include "tilewright/atom/tma_pair.cuh"
#include "tilewright/kernels/operands/source.hpp"

namespace tilewright::detail {

template <int cluster_size>
TILEWRIGHT_DEVICE void load_box(uint32_t to, const TensorMap& map, int group, int row, int col,
                                Mbarrier full) {
    copy_box<cluster_size == 1 ? BoxCopy::load : BoxCopy::pair_load>(to, map, {col, row, group},
                                                                     full);
}

template <StageMap stage>
struct StageLoader {
    /// The whole CTA calls it before a barrier.
    static TILEWRIGHT_DEVICE void fill_unit_x_scales(const BlackwellParams& p, uint8_t* stages) {
        constexpr int first = stage.scales_at(1), pitch = stage.stage_bytes();
        if constexpr (constexpr int words = (stage.used_bytes() - first) / 4; words > 0) {
            if (!p.has_unit_x_scales) return;
#pragma unroll 1
            for (int i = threadIdx.x; i < p.stages * words; i += blockDim.x)
                reinterpret_cast<uint32_t*>(stages + first + i / words * pitch)[i % words] =
                    0x7F7F7F7F;
            fence_async_proxy();
        }
    }

    /// Has the maps, and a CTA's first stages of weights, travel to the caches while the kernel
    /// before this one finishes.
    template <class Places>
    static TILEWRIGHT_DEVICE void warm_up(const BlackwellParams& p, const Places& places) {
        prefetch(p.w.codes), prefetch(p.x.codes);
        if constexpr (scale_step > 0) prefetch(p.w.scales);
        if (scale_step > 0 && !p.has_unit_x_scales) prefetch(p.x.scales);
        Segment first;
        if (p.experts.count > 0 || !Segments(p.schedule, blockIdx.x / size).next(p.schedule, first))
            return;
        const Place place = places.find(first.tile).from(0, blockIdx.x % size * scale_block_rows);
        const int group = place.group * p.w.group_step;
#pragma unroll 1
        for (int step = first.begin; step < min(first.end, first.begin + p.stages); ++step) {
            tma_prefetch(p.w.codes, group, place.row, step * code_step);
            if constexpr (scale_step > 0)
                tma_prefetch(p.w.scales, group, place.row / scale_block_rows, step * scale_step);
        }
    }

    /// One thread starts this CTA's copies of a step, to the stage at `to`.
    static TILEWRIGHT_DEVICE void load(const BlackwellParams& p, const Place& place, int step,
                                       uint32_t to, Mbarrier full) {
        constexpr StageMap own = stage;
        constexpr int x_rows = own.x_scale_rows();
        const int rank = blockIdx.x % size, w_group = place.group * p.w.group_step;
        const int row = place.row + rank * scale_block_rows, scale_row = place.token_tile * x_rows;
        const int col = step * code_step, unit = step * scale_step;
        load_box<size>(to, p.w.codes, w_group, row, p.x_term_pitch > 0 ? col % p.x_term_pitch : col,
                       full);
        if constexpr (scale_step > 0)
            load_box<size>(to + own.scales_at(0), p.w.scales, w_group,
                           uint32_t(row) / scale_block_rows, unit, full);
#pragma unroll
        for (int term = 0; term < own.pair.x_terms(); ++term) {
            const int group = place.group * p.x.group_step + term,
                      token = place.token + rank * (own.tokens / size);
            const uint32_t scales = to + own.scales_at(1 + term * x_rows + rank);
            load_box<size>(to + own.x_at(term), p.x.codes, group, token, col, full);
            if (scale_step == 0 || p.has_unit_x_scales) continue;
            if constexpr (size == 1) {
                tma_load(scales, p.x.scales, group, scale_row, unit, full);
            } else if (rank < x_rows) {
                tma_pair_multicast(scales, p.x.scales, group, scale_row + rank, unit, full, 0b11);
            }
        }
    }

private:
    static constexpr int size = stage.cluster_size;
    static constexpr int code_step = stage.code_step(), scale_step = stage.scale_step();
};

}  // namespace tilewright::detail
