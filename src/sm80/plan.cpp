#include "sm80/plan.hpp"

#include <algorithm>
#include <map>

#include "text.hpp"

namespace tilewright::detail::sm80 {
namespace {

constexpr int max_resident = 4;
constexpr int reserved_shared_bytes = 1024;  // the system's, in each block

std::vector<Config> all_configs() {
    std::vector<Config> configs;
    for (int shape = 0; shape < tile_count; ++shape) {
        for (int resident = 1; resident <= max_resident; ++resident) {
            for (const Split split : {Split::whole, Split::even, Split::stream})
                configs.push_back({shape, resident, split});
        }
    }
    return configs;
}

std::optional<Plan> make_plan(const Problem& problem, Target target, const Config& config) {
    const Tile tile = make_tile(problem.pairing, config.shape);
    if (!tile.exists() || config.resident > tile.sm_blocks) return {};
    if ((problem.experts > 0 || problem.batch_invariant) && config.split != Split::whole) return {};
    if (problem.batch_invariant && tile.teams > 1) return {};  // teams split K too
    const auto schedule = make_schedule(problem, {tile.tokens, tile.rows(), tile.depth()},
                                        config.resident, config.split);
    const int shared_bytes = tile.shared_bytes(problem.experts);
    const int room = target.chip().shared_bytes_per_sm() / config.resident - reserved_shared_bytes;
    if (!schedule || shared_bytes > room) return {};
    Plan plan{config,
              problem.pairing,
              tile,
              *schedule,
              shared_bytes,
              schedule->workspace_bytes(tile.team_threads(), tile.partial_bytes()),
              0};
    plan.estimated_us = estimate_us(problem, target, plan);
    return plan;
}

/// Leaves out plans that repeat another.
bool worth_ranking(const Problem& problem, const Plan& plan) {
    const Schedule& s = plan.schedule;
    if (s.blocks <= problem.sm_count * (plan.config.resident - 1)) return false;
    if (plan.config.split == Split::whole) return true;
    return s.sharers > 0 && (plan.config.split == Split::even || s.sharers % s.shared_tiles != 0);
}

}  // namespace

bool claims(std::string_view config) { return plain_name(config).starts_with("mma"); }

std::string Config::name() const {
    const Tile t{tile_shapes[shape], {}};
    const char* const splits[] = {"whole", "even", "stream"};
    return join("mma-", t.tokens, "x", t.rows(), "w", t.threads() / 32, "k", t.teams, "-b",
                resident, "-", splits[int(split)]);
}

std::string Plan::summary() const {
    const Schedule& s = schedule;
    return join(
        tile.tokens, " tokens x ", tile.rows(), " rows on ", tile.threads() / 32, " warps, ",
        tile.stages(), " cp.async stages of K = ", tile.depth(), "; ", s.tiles(), " tiles on ",
        s.blocks, " blocks, ",
        s.sharers > 0 ? join(s.shared_tiles, " of them split among ", s.sharers) : "none split");
}

std::vector<Plan> ranked_plans(const Problem& problem, Target target) {
    std::vector<Plan> plans;
    for (const Config& config : all_configs()) {
        const auto plan = make_plan(problem, target, config);
        if (plan && worth_ranking(problem, *plan)) plans.push_back(*plan);
    }
    if (plans.empty()) {
        fail("y has shape ", shape_text(problem.m, problem.n),
             ", which is over 2^30 tiles: split M");
    }
    std::stable_sort(plans.begin(), plans.end(),
                     [](const Plan& a, const Plan& b) { return a.estimated_us < b.estimated_us; });
    return plans;
}

Plan choose_plan(const Problem& problem, Target target, std::string_view config) {
    std::string wanted = plain_name(config);
    std::erase(wanted, '.');
    if (config.empty() || wanted == plain_name(family_config)) {
        // A model repeats a few shapes. Each thread remembers its own, so there is no lock.
        constexpr std::size_t most_remembered = 4096;
        thread_local std::map<std::pair<Problem, int>, Plan> known;
        const std::pair key{problem, target.sm};
        if (const auto found = known.find(key); found != known.end()) return found->second;
        if (known.size() == most_remembered) known.clear();
        return known.emplace(key, ranked_plans(problem, target).front()).first->second;
    }
    static const auto by_name = [] {
        std::map<std::string, Config> configs;
        for (const Config& one : all_configs()) configs.emplace(plain_name(one.name()), one);
        return configs;
    }();
    const auto named = by_name.find(wanted);
    if (named == by_name.end()) {
        fail("config is ", detail::quoted(config),
             ", but must be a candidate that `explain` lists, such as ",
             ranked_plans(problem, target).front().config.name());
    }
    if (const auto plan = make_plan(problem, target, named->second)) return *plan;
    fail("config ", detail::quoted(config), " does not fit these formats with y of shape ",
         shape_text(problem.m, problem.n), ": choose one that `explain` lists");
}

}  // namespace tilewright::detail::sm80
