// What the planners of the kernel families share.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "slab/problem.hpp"
#include "text.hpp"

namespace tilewright::detail {

inline constexpr int reserved_shared_bytes = 1024;  // the system's, in each block

inline const char* split_name(slab::Split split) {
    constexpr const char* names[] = {"whole", "even", "stream", "cluster"};
    return names[int(split)];
}

/// Whether a simpler split gives the same schedule.
inline bool repeats_another(slab::Split split, const Schedule& s) {
    if (split == slab::Split::whole) return false;
    return s.sharers == 0 || (split == slab::Split::stream && s.sharers % s.shared_tiles == 0);
}

/// The schedule counts a team of blocks as one.
inline std::string division_text(const Schedule& s, int team = 1) {
    return join(s.tiles(), " tiles on ", s.blocks * team, " blocks, ",
                s.sharers > 0 ? join(s.shared_tiles, " of them split among ", s.sharers * team)
                              : "none split");
}

[[noreturn]] inline void fail_on_size(int64_t m, int64_t n) {
    fail("the result has shape ", shape_text(m, n), ", which is over 2^30 tiles: split M");
}

/// For a result of m x n, which has no plan only if it is too large for every tile.
template <class Plan>
std::vector<Plan> fastest_first(std::vector<Plan> plans, int64_t m, int64_t n) {
    if (plans.empty()) fail_on_size(m, n);
    std::stable_sort(plans.begin(), plans.end(),
                     [](const Plan& a, const Plan& b) { return a.estimated_us < b.estimated_us; });
    return plans;
}

/// A model repeats a few shapes. Each thread remembers its own plans, so there is no lock.
template <class Key, class MakePlan>
auto remembered(const Key& key, MakePlan make_plan) {
    constexpr std::size_t most = 4096;
    thread_local std::map<Key, decltype(make_plan())> known;
    if (const auto found = known.find(key); found != known.end()) return found->second;
    if (known.size() == most) known.clear();
    return known.emplace(key, make_plan()).first->second;
}

[[noreturn]] inline void fail_on_config(std::string_view config, std::string_view example) {
    fail("config is ", detail::quoted(config),
         ", but must be a candidate that `explain` lists for this call, such as ", example);
}

[[noreturn]] inline void fail_on_misfit(std::string_view config, int64_t m, int64_t n) {
    fail("config ", detail::quoted(config), " does not fit these formats with y of shape ",
         shape_text(m, n), ": choose one that `explain` lists");
}

}  // namespace tilewright::detail
