// A ring of shared-memory stages that one thread fills by asynchronous copies and others drain.
#pragma once

#include "tilewright/atom/tma.cuh"

namespace tilewright {

/// A place in the ring. The producer and each consumer keep their own, starting from zero.
struct RingCursor {
    int stage = 0;
    uint32_t phase = 0;  ///< only its parity
};

class StageRing {
public:
    static constexpr int bytes_per_stage = 2 * Mbarrier::bytes;

    /// `barriers` is the shared address of `bytes_per_stage` bytes for each stage.
    TILEWRIGHT_DEVICE StageRing(uint32_t barriers, int stages)
        : barriers_(barriers), stages_(stages) {}

    /// One thread calls it, before a barrier of the CTA, or `threads` share the work, which is
    /// quicker. A stage is free after `consumers` calls of `release`, and full once so many
    /// `producers` have arrived.
    template <Feature feature = Feature::clusters>
    TILEWRIGHT_DEVICE void init(int consumers, int thread = 0, int threads = 1,
                                int producers = 1) const {
#pragma unroll 1
        for (int stage = thread; stage < stages_; stage += threads) {
            full(stage).init(producers);
            empty(stage).init(consumers);
        }
        fence_mbarrier_init<feature>();
    }

    TILEWRIGHT_DEVICE void advance(RingCursor& cursor) const {
        if (++cursor.stage == stages_) cursor = {0, cursor.phase ^ 1};
    }

    /// Producer: waits until the stage is free, which is enough if only tensor cores read it.
    template <Feature feature = Feature::mbarrier_try_wait>
    TILEWRIGHT_DEVICE void wait_free(RingCursor cursor) const {
        empty(cursor.stage).wait<feature>(cursor.phase ^ 1);
    }

    /// Producer: waits until every stage is free, and so no other CTA has an arrival on its way.
    template <Feature feature = Feature::mbarrier_try_wait>
    TILEWRIGHT_DEVICE void drain(RingCursor cursor) const {
#pragma unroll 1
        for (int i = 0; i < stages_; ++i, advance(cursor)) wait_free<feature>(cursor);
    }

    /// Producer: waits until the stage is free. Copies of exactly `bytes` must then signal the
    /// barrier returned.
    template <Feature feature = Feature::cp_async_bulk>
    TILEWRIGHT_DEVICE Mbarrier acquire(RingCursor cursor, int bytes) const {
        wait_free<feature>(cursor);
        fence_async_proxy<feature>();  // consumers may have read the stage with ordinary loads
        full(cursor.stage).arrive_expecting<feature>(bytes);
        return full(cursor.stage);
    }

    /// Consumer: waits until the stage's copies have landed.
    template <Feature feature = Feature::mbarrier_try_wait>
    TILEWRIGHT_DEVICE void wait(RingCursor cursor) const {
        full(cursor.stage).wait<feature>(cursor.phase);
    }

    /// Consumer: has finished reading the stage, with the tensor cores too.
    TILEWRIGHT_DEVICE void release(int stage) const { empty(stage).arrive(); }

    TILEWRIGHT_DEVICE Mbarrier full(int stage) const {
        return {barriers_ + stage * bytes_per_stage};
    }
    TILEWRIGHT_DEVICE Mbarrier empty(int stage) const {
        return {full(stage).address + Mbarrier::bytes};
    }

private:
    uint32_t barriers_;
    int stages_;
};

}  // namespace tilewright
