#include "check/shadow.hpp"

#include <algorithm>
#include <tuple>

namespace tilewright::sim {
namespace {

Mask unfenced(const Accessor& who, const Access& earlier) {
    Mask lanes = 0;
    for (int lane : Lanes{earlier.lanes}) {
        if (who.clock->fenced(earlier.slot + lane) < earlier.time) lanes |= lane_bit(lane);
    }
    return lanes;
}

bool lacks_tensor_fence(const Accessor& who, const Access& earlier) {
    const Clock* fence = who.at_tensor_fence;
    return fence &&
           std::min(fence->seen(earlier.slot), fence->seen(earlier.slot + 1)) < earlier.time;
}

[[gnu::noinline]] void check_closely(const Accessor& who, const Access& earlier, uint32_t granule,
                                     uint16_t parts, std::vector<Conflict>& conflicts) {
    if (earlier.atomic && who.access.atomic) return;
    if (who.same_value && earlier.writes && earlier.agent == Agent::thread) return;
    Conflict::Kind kind = Conflict::unordered;
    Mask lanes = who.unordered(earlier);
    if (!lanes && who.access.agent == Agent::async_proxy && earlier.agent == Agent::thread) {
        kind = Conflict::unfenced;
        lanes = unfenced(who, earlier);
    }
    if (!lanes && lacks_tensor_fence(who, earlier)) {
        const bool was_handed_over = who.clock->seen(earlier.slot + 1) >= earlier.time;
        kind = was_handed_over ? Conflict::no_fence_after_sync : Conflict::no_fence_before_sync;
        lanes = earlier.lanes;
    }
    if (!lanes) return;
    conflicts.push_back({kind, granule, earlier});
    conflicts.back().earlier.parts &= parts;
    conflicts.back().earlier.lanes = lanes;
}

inline void check(const Accessor& who, const Access& earlier, uint32_t granule, uint16_t parts,
                  std::vector<Conflict>& conflicts) {
    if (!(earlier.parts & parts) || earlier.slot == who.in_order_with) return;
    // Nearly every earlier access has plainly been seen.
    bool is_seen = who.access.agent != Agent::async_proxy || earlier.agent != Agent::thread;
    for (int lane : Lanes{earlier.lanes})
        is_seen &= who.clock->seen(earlier.slot + lane) >= earlier.time;
    if (!is_seen || lacks_tensor_fence(who, earlier))
        check_closely(who, earlier, granule, parts, conflicts);
}

/// Checks a write against a history, and takes out of that the parts that the write replaces.
void overwrite(const Accessor& who, std::vector<Access>& history, uint32_t granule, uint16_t parts,
               std::vector<Conflict>& conflicts) {
    const uint16_t kept_parts = who.access.atomic ? UINT16_MAX : ~parts;
    bool any_left = false;
    for (Access& earlier : history) {
        check(who, earlier, granule, parts, conflicts);
        any_left |= (earlier.parts &= kept_parts) != 0;
    }
    if (!any_left) history.clear();
}

/// Drops the accesses that later ones by the same lanes stand for.
[[gnu::noinline]] void compact(std::vector<Access>& history) {
    const auto kind = [](const Access& a) {
        return std::tuple(a.slot, a.parts, a.agent, bool(a.atomic));
    };
    std::stable_sort(history.begin(), history.end(),
                     [&](const Access& a, const Access& b) { return kind(a) < kind(b); });
    Mask covered = 0;
    for (size_t i = history.size(); i-- > 0;) {
        if (i + 1 == history.size() || kind(history[i]) != kind(history[i + 1])) covered = 0;
        if (history[i].time == Access::in_flight) continue;
        history[i].lanes &= ~covered;
        covered |= history[i].lanes;
    }
    std::erase_if(history, [](const Access& a) { return a.lanes == 0 || a.parts == 0; });
    history.reserve(2 * history.size());
}

/// Tidying only when a long history would have to grow keeps most accesses to one append.
inline void record(std::vector<Access>& history, const Access& access, uint16_t parts) {
    if (history.size() == history.capacity() && history.size() >= 64) compact(history);
    history.emplace_back(access).parts = parts;
}

}  // namespace

Mask Accessor::unordered(const Access& earlier) const {
    Mask suspects = earlier.lanes;
    if (earlier.slot == warp_slot) {
        if (earlier.time <= converged) return 0;
        if (earlier.time != Access::in_flight && std::has_single_bit(lanes)) suspects &= ~lanes;
    }
    for (int lane : Lanes{suspects}) {
        if (clock->seen(earlier.slot + lane) >= earlier.time) suspects &= ~lane_bit(lane);
    }
    return suspects;
}

void Shadow::access(const Accessor& who, uint32_t index, uint16_t parts,
                    std::vector<Conflict>& conflicts) {
    Granule& granule = granules_[index];
    if (const uint16_t absent = parts & granule.absent)
        return conflicts.push_back({Conflict::absent, index, {.parts = absent}});
    if (who.access.writes) {
        overwrite(who, granule.writes, index, parts, conflicts);
        overwrite(who, granule.reads, index, parts, conflicts);
        granule.written |= parts;
        std::erase_if(granule.writes, [](const Access& earlier) { return earlier.parts == 0; });
        return record(granule.writes, who.access, parts);
    }
    for (const Access& earlier : granule.writes) check(who, earlier, index, parts, conflicts);
    if (const uint16_t unwritten = parts & ~granule.written) {
        conflicts.push_back({Conflict::unwritten, index, {.parts = unwritten}});
    }
    record(granule.reads, who.access, parts);
}

void Shadow::land(const Access& access, uint32_t index, uint16_t parts) {
    for (Access& earlier : access.writes ? granules_[index].writes : granules_[index].reads) {
        if (earlier.time != Access::in_flight || !(earlier.parts & parts)) continue;
        if (earlier.instruction != access.instruction) continue;
        const uint16_t own_parts = earlier.parts;
        earlier = access;
        earlier.parts = own_parts;
    }
}

void Shadow::find_unfinished(const Accessor& who, uint32_t index,
                             std::vector<Conflict>& conflicts) const {
    Accessor anyone = who;
    anyone.access = {};
    for (const auto* history : {&granules_[index].writes, &granules_[index].reads}) {
        for (const Access& earlier : *history) check(anyone, earlier, index, UINT16_MAX, conflicts);
    }
}

}  // namespace tilewright::sim
