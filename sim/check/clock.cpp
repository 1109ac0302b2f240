#include "check/clock.hpp"

#include <algorithm>

namespace tilewright::sim {

void Clock::advance(size_t slot, uint32_t time) {
    if (slot >= times_.size()) times_.resize(slot + 1);
    times_[slot].seen = std::max(times_[slot].seen, time);
}

void Clock::advance_lanes(size_t first_slot, Mask lanes, uint32_t time) {
    if (first_slot + warp_size > times_.size()) times_.resize(first_slot + warp_size);
    for (int lane : Lanes{lanes}) advance(first_slot + lane, time);
}

void Clock::join(const Clock& other) {
    if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
    for (size_t slot = 0; slot < other.times_.size(); ++slot) {
        const Times mine = times_[slot], theirs = other.times_[slot];
        times_[slot] = {std::max(mine.seen, theirs.seen), std::max(mine.fenced, theirs.fenced)};
    }
}

void Clock::turn_into_fence() {
    for (Times& times : times_) times = {0, std::max(times.fenced, times.seen)};
}

void WarpClocks::separate(Mask lanes) {
    for (size_t i = 0, count = views_.size(); i < count; ++i) {
        const Mask inside = views_[i].lanes & lanes;
        if (inside == 0 || inside == views_[i].lanes) continue;
        views_[i].lanes &= ~lanes;
        views_.push_back({inside, views_[i].clock});
    }
}

void WarpClocks::release(Mask lanes, Clock& into) {
    for (const View& view : views_) {
        if (view.lanes & lanes) into.join(view.clock);
    }
    into.advance_lanes(first_slot_, ~lanes, converged_);
    into.advance_lanes(first_slot_, lanes, tick());
}

void WarpClocks::acquire(Mask lanes, const Clock& from) {
    separate(lanes);
    for (View& view : views_) {
        if (view.lanes & lanes) view.clock.join(from);
    }
}

void WarpClocks::learn(Mask lanes, int slot, uint32_t time) {
    separate(lanes);
    for (View& view : views_) {
        if (view.lanes & lanes) view.clock.advance(slot, time);
    }
}

void WarpClocks::converge(Mask lanes, Mask live) {
    if (lanes != live) {
        Clock shared;
        release(lanes, shared);
        return acquire(lanes, shared);
    }
    converged_ = tick();
    for (; views_.size() > 1; views_.pop_back()) views_[0].clock.join(views_.back().clock);
    views_[0].lanes = all_lanes;
}

void WarpClocks::fence_proxy(Mask lanes) {
    Clock known;
    release(lanes, known);
    known.turn_into_fence();
    acquire(lanes, known);
}

void WarpClocks::fence(Mask lanes) {
    acquire(lanes, for_next_fence_);
    release(lanes, at_last_fence_);
}

}  // namespace tilewright::sim
