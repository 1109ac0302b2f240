// Which parts of which tiles a cluster multiplies. Each warp of the cluster walks them on its own.
//
// With many tiles the grid has a cluster for each, and those that run cancel the others and take
// over their tiles. That keeps the load even when other work holds some of the SMs.
#pragma once

#include "tilewright/atom/launch_control.cuh"
#include "tilewright/kernels/scheduler/schedule.hpp"
#include "tilewright/kernels/sm100/cluster.cuh"

namespace tilewright::detail::sm100 {

template <int cluster_size>
class Work {
public:
    /// The loader can be three tiles ahead of the writers.
    static constexpr int slots = 4;
    static constexpr int bytes = slots * (cancel_reply_bytes + StageRing::bytes_per_stage);

    /// `memory` is the aligned shared address of `bytes` bytes.
    TILEWRIGHT_DEVICE Work(uint32_t memory, bool steals)
        : replies_(memory), ring_(memory + slots * cancel_reply_bytes, slots), steals_(steals) {}

    /// So many warps of the cluster call for_each, and one in each CTA `asks`.
    TILEWRIGHT_DEVICE void init(int warps) const { ring_.init(warps); }

    /// Calls visit(segment) for those among the schedule's first `tiles` tiles that fall to this
    /// cluster.
    template <bool asks, class Visit>
    TILEWRIGHT_DEVICE void for_each(const Schedule& schedule, int tiles, Visit visit) const {
        RingCursor cursor;
        for (int block = blockIdx.x; block >= 0; ring_.advance(cursor)) {
            // Asking only one tile ahead leaves the other clusters their share.
            if (asks && steals_ && elect_one()) request(cursor);
            __syncwarp();
            Segments segments(schedule, uint32_t(block) / cluster_size);
            for (Segment segment; segments.next(schedule, segment) && segment.tile < tiles;) {
                visit(segment);
            }
            block = steals_ ? take(cursor) : -1;
        }
    }

private:
    TILEWRIGHT_DEVICE uint32_t reply(RingCursor cursor) const {
        return replies_ + cursor.stage * cancel_reply_bytes;
    }

    TILEWRIGHT_DEVICE void request(RingCursor cursor) const {
        if (blockIdx.x % cluster_size == 0) {
            try_cancel<cluster_size>(reply(cursor), ring_.acquire(cursor, cancel_reply_bytes));
        } else {
            ring_.full(cursor.stage).arrive_expecting(cancel_reply_bytes);
        }
    }

    TILEWRIGHT_DEVICE int take(RingCursor cursor) const {
        ring_.wait(cursor);
        const int block = cancelled_block(reply(cursor));
        fence_async_proxy();
        arrive_at_leader<cluster_size>(ring_.empty(cursor.stage));
        return warp_uniform(block);
    }

    uint32_t replies_;
    StageRing ring_;
    bool steals_;
};

}  // namespace tilewright::detail::sm100
