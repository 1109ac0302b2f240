#include "check/grid_order.hpp"

#include <algorithm>
#include <utility>

namespace tilewright::sim {
namespace {

bool knows(const Clock& clock, const Access& event) {
    return Accessor{.access = {}, .clock = &clock}.follows_some(event);
}

}  // namespace

void GridOrder::release(const void* address, uint32_t cluster, std::shared_ptr<Clock> clock) {
    Flag& flag = flags_[address];
    if (!flag.releases.empty() && flag.releases.back().cluster == cluster) {
        // A loop of releases needs no room for each.
        const std::shared_ptr<Clock>& last = flag.releases.back().clock;
        if (last == clock) return;
        if (!flag.is_sealed && last.use_count() == 1) return last->join(*clock);
    }
    flag.releases.push_back({cluster, std::move(clock)});
    flag.is_sealed = false;
    histories_[cluster].releases.push_back({&flag, flag.releases.size()});
}

GridOrder::Sighting GridOrder::read(const void* address, uint32_t cluster) {
    const auto entry = flags_.find(address);
    if (entry == flags_.end()) return {};
    Flag& flag = entry->second;
    flag.is_sealed |= flag.releases.back().cluster != cluster;
    return {&flag, flag.releases.size()};
}

void GridOrder::acquire(Sighting sighting, uint32_t cluster, const Access& event) {
    std::vector<Acquire>& acquires = histories_[cluster].acquires[sighting.flag];
    for (auto same = acquires.rbegin(); same != acquires.rend() && same->count == sighting.count;
         ++same) {
        if (same->event.slot == event.slot && same->event.lanes == event.lanes &&
            same->event.time <= event.time)
            return;
    }
    acquires.push_back({sighting.count, event});
}

bool GridOrder::orders(const Access& earlier, uint32_t earlier_cluster, const Accessor& who,
                       uint32_t cluster) {
    const auto& acquires = histories_[cluster].acquires;
    const std::vector<Sighting>& releases = histories_[earlier_cluster].releases;
    for (auto release = releases.rbegin(); release != releases.rend(); ++release) {
        const auto own = acquires.find(release->flag);
        if (own == acquires.end() ||
            !knows(*release->flag->releases[release->count - 1].clock, earlier))
            continue;
        const auto follows = [&](const Acquire& acquire) {
            return acquire.count >= release->count && who.follows_some(acquire.event);
        };
        if (std::any_of(own->second.rbegin(), own->second.rend(), follows)) return true;
    }
    for (const auto& [flag, list] : acquires) {
        const Acquire* best = nullptr;
        for (const Acquire& acquire : list) {
            if ((!best || acquire.count > best->count) && who.follows_some(acquire.event))
                best = &acquire;
        }
        const Sighting found =
            best ? search({flag, best->count}, earlier, earlier_cluster) : Sighting{};
        if (found.count == 0) continue;
        // Noted as one step, the chain is found at once for the next access.
        acquire(found, cluster, Access(best->event));
        return true;
    }
    return false;
}

GridOrder::Sighting GridOrder::search(Sighting start, const Access& earlier,
                                      uint32_t earlier_cluster) {
    std::unordered_map<const Flag*, size_t> searched;
    for (std::vector<Sighting> open{start}; !open.empty();) {
        const auto [flag, count] = open.back();
        open.pop_back();
        for (size_t& index = searched[flag]; index < count; ++index) {
            const auto& [cluster, clock] = flag->releases[index];
            if (cluster == earlier_cluster && knows(*clock, earlier)) return {flag, index + 1};
            for (const auto& [next, acquires] : histories_[cluster].acquires) {
                size_t most = 0;
                for (const Acquire& acquire : acquires) {
                    if (acquire.count > most && knows(*clock, acquire.event)) most = acquire.count;
                }
                if (most != 0) open.push_back({next, most});
            }
        }
    }
    return {};
}

}  // namespace tilewright::sim
