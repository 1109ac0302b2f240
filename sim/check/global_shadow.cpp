#include "check/global_shadow.hpp"

#include <utility>

namespace tilewright::sim {

GlobalShadow::Granule GlobalShadow::look_up(uint64_t index) const {
    const auto page = pages_.find(index / page_granules);
    return page == pages_.end() ? Granule{} : page->second[index % page_granules];
}

template <class Replaced>
void GlobalShadow::prune(uint32_t& list, Replaced replaced) {
    for (uint32_t* link = &list; *link != 0;) {
        Record& earlier = records_[*link];
        const uint16_t lost = replaced(earlier);
        if (earlier.access.parts &= ~lost) {
            link = &earlier.next;
        } else {
            const uint32_t index = std::exchange(*link, earlier.next);
            earlier.next = std::exchange(free_, index);
        }
    }
}

void GlobalShadow::record(Granule& granule, uint16_t parts, const Access& access,
                          uint32_t cluster) {
    const bool overwrites = access.writes && !access.atomic;
    if (overwrites) prune(granule.reads, [=](const Record&) { return parts; });

    uint32_t& list = access.writes ? granule.writes : granule.reads;
    bool merged = false;
    uint16_t kept_near = 0, kept_far = 0;
    prune(list, [&](Record& record) -> uint16_t {
        Access& earlier = record.access;
        const bool is_own = record.cluster == cluster && earlier.slot == access.slot;
        if (is_own && earlier.time == access.time && earlier.instruction == access.instruction) {
            earlier.parts |= parts;
            earlier.lanes |= access.lanes;
            merged = true;
            return 0;
        }
        if (overwrites) return parts;
        if (earlier.atomic != access.atomic) return 0;
        if (is_own) return parts;
        uint16_t& kept = record.cluster == cluster ? kept_near : kept_far;
        return parts & std::exchange(kept, kept | earlier.parts);
    });
    if (merged) return;

    if (free_ == 0) {
        free_ = records_.size();
        records_.emplace_back();
    }
    const uint32_t index = std::exchange(free_, records_[free_].next);
    records_[index] = {access, cluster, std::exchange(list, index)};
    records_[index].access.parts = parts;
}

}  // namespace tilewright::sim
