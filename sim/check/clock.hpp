// Vector clocks: what a thread or a barrier knows to have happened before it.
#pragma once

#include <vector>

#include "base/base.hpp"

namespace tilewright::sim {

/// A slot is a thread of the cluster, or a source of asynchronous completions: an mbarrier,
/// whose time is its phase, or a queue, whose time counts its groups. Time starts at 1.
class Clock {
public:
    uint32_t seen(size_t slot) const { return slot < times_.size() ? times_[slot].seen : 0; }
    /// Up to this time, a proxy fence lies between the slot's accesses and now.
    uint32_t fenced(size_t slot) const { return slot < times_.size() ? times_[slot].fenced : 0; }

    bool empty() const { return times_.empty(); }

    void advance(size_t slot, uint32_t time);
    void advance_lanes(size_t first_slot, Mask lanes, uint32_t time);
    void join(const Clock& other);
    /// Marks all that was seen as fenced and no longer as seen, since a fence orders no threads.
    void turn_into_fence();

private:
    struct Times {
        uint32_t seen = 0, fenced = 0;
    };
    std::vector<Times> times_;
};

/// The clocks of a warp's lanes. Lanes that know the same things share one.
class WarpClocks {
public:
    struct View {
        Mask lanes;
        Clock clock;
    };

    explicit WarpClocks(int first_slot) : first_slot_(first_slot), views_{{all_lanes, {}}} {}

    int first_slot() const { return first_slot_; }
    uint32_t now() const { return now_; }
    /// Every lane knows what all the others did up to this time.
    uint32_t converged() const { return converged_; }
    const View& view(int lane) const {
        const View* view = views_.data();
        while (!(view->lanes & lane_bit(lane))) ++view;
        return *view;
    }

    /// Ends the present moment, and returns it.
    uint32_t tick() { return now_++; }
    void release(Mask lanes, Clock& into);
    void acquire(Mask lanes, const Clock& from);
    void learn(Mask lanes, int slot, uint32_t time);
    /// Orders what `lanes` did before with what any of them does next.
    void converge(Mask lanes, Mask live);
    void fence_proxy(Mask lanes);

    /// A fence turns the relaxed reads before it into acquires, and the writes after it into
    /// releases.
    void fence(Mask lanes);
    const Clock& at_last_fence() const { return at_last_fence_; }
    void acquire_relaxed(const Clock& from) { for_next_fence_.join(from); }
    /// tcgen05 has fences of its own, which do the same for its slots alone.
    void release_relaxed(int slot, uint32_t time) { at_last_fence_.advance(slot, time); }
    const Clock& seen_relaxed() const { return for_next_fence_; }

private:
    /// Splits views so that each lies wholly inside or outside `lanes`.
    void separate(Mask lanes);

    int first_slot_;
    uint32_t now_ = 1, converged_ = 0;
    std::vector<View> views_;
    Clock at_last_fence_, for_next_fence_;
};

}  // namespace tilewright::sim
