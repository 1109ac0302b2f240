#include "check/shadow.hpp"

namespace tilewright::sim {
namespace {

Mask unfenced(const Accessor& who, const Access& earlier) {
    Mask lanes = 0;
    for (int lane : Lanes{earlier.lanes}) {
        if (who.clock->fenced(earlier.slot + lane) < earlier.time) lanes |= lane_bit(lane);
    }
    return lanes;
}

void check(const Accessor& who, const std::vector<Access>& history, uint32_t granule,
           uint16_t parts, std::vector<Conflict>& conflicts) {
    for (const Access& earlier : history) {
        if (!(earlier.parts & parts) || (earlier.atomic && who.access.atomic)) continue;
        if (who.same_value && earlier.writes && earlier.agent == Agent::thread) continue;
        Conflict::Kind kind = Conflict::unordered;
        Mask lanes = who.unordered(earlier);
        if (!lanes && who.access.agent == Agent::async_proxy && earlier.agent == Agent::thread) {
            kind = Conflict::unfenced;
            lanes = unfenced(who, earlier);
        }
        if (!lanes) continue;
        conflicts.push_back({kind, granule, earlier});
        conflicts.back().earlier.parts &= parts;
        conflicts.back().earlier.lanes = lanes;
    }
}

void erase(std::vector<Access>& history, uint16_t parts) {
    size_t kept = 0;
    for (Access& access : history) {
        if ((access.parts &= ~parts) != 0) history[kept++] = access;
    }
    history.resize(kept);
}

/// Adds an access that others may share, in place of the same lanes' older ones.
void share(std::vector<Access>& history, const Access& access) {
    Access* home = nullptr;
    for (Access& earlier : history) {
        if (earlier.slot != access.slot || earlier.parts != access.parts) continue;
        if (earlier.atomic != access.atomic || earlier.agent != access.agent) continue;
        if (earlier.time == access.time && earlier.instruction == access.instruction) {
            earlier.lanes |= access.lanes;
            return;
        }
        if ((earlier.lanes &= ~access.lanes) == 0) home = &earlier;
    }
    if (home) {
        *home = access;
    } else {
        history.push_back(access);
    }
}

}  // namespace

Mask Accessor::unordered(const Access& earlier) const {
    Mask suspects = earlier.lanes;
    if (earlier.slot == warp_slot) {
        if (earlier.time <= converged) return 0;
        if (earlier.time != Access::in_flight && std::has_single_bit(lanes)) suspects &= ~lanes;
    }
    if (earlier.slot == in_order_with) return 0;
    for (int lane : Lanes{suspects}) {
        if (clock->seen(earlier.slot + lane) >= earlier.time) suspects &= ~lane_bit(lane);
    }
    return suspects;
}

void Shadow::access(const Accessor& who, uint32_t index, uint16_t parts,
                    std::vector<Conflict>& conflicts) {
    Granule& granule = granules_[index];
    Access access = who.access;
    access.parts = parts;
    check(who, granule.writes, index, parts, conflicts);
    if (!access.writes) {
        if (const uint16_t unwritten = parts & ~granule.written) {
            conflicts.push_back({Conflict::unwritten, index, {.parts = unwritten}});
        }
        return share(granule.reads, access);
    }
    check(who, granule.reads, index, parts, conflicts);
    granule.written |= parts;
    if (access.atomic) return share(granule.writes, access);
    erase(granule.reads, parts);
    erase(granule.writes, parts);
    granule.writes.push_back(access);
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
    check(anyone, granules_[index].writes, index, UINT16_MAX, conflicts);
    check(anyone, granules_[index].reads, index, UINT16_MAX, conflicts);
}

}  // namespace tilewright::sim
