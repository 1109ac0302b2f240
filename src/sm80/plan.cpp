#include "sm80/plan.hpp"

#include "planning.hpp"

namespace tilewright::detail::sm80 {
namespace {

constexpr int max_resident = 4;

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

bool worth_ranking(const Problem& problem, const Plan& plan) {
    return plan.schedule.blocks > problem.sm_count * (plan.config.resident - 1) &&
           !repeats_another(plan.config.split, plan.schedule);
}

}  // namespace

bool claims(std::string_view config) { return plain_name(config).starts_with("mma"); }

std::string Config::name() const {
    const Tile t{tile_shapes[shape], {}};
    return join("mma-", t.tokens, "x", t.rows(), "w", t.threads() / 32, "k", t.teams, "-b",
                resident, "-", split_name(split));
}

std::string Plan::summary() const {
    return join(tile.tokens, " tokens x ", tile.rows(), " rows on ", tile.threads() / 32,
                " warps, ", tile.stages(), " cp.async stages of K = ", tile.depth(), "; ",
                division_text(schedule));
}

std::vector<Plan> ranked_plans(const Problem& problem, Target target) {
    std::vector<Plan> plans;
    for (const Config& config : all_configs()) {
        const auto plan = make_plan(problem, target, config);
        if (plan && worth_ranking(problem, *plan)) plans.push_back(*plan);
    }
    return fastest_first(std::move(plans), problem.m, problem.n);
}

Plan choose_plan(const Problem& problem, Target target, std::string_view config) {
    std::string wanted = plain_name(config);
    std::erase(wanted, '.');
    if (config.empty() || wanted == plain_name(family_config)) {
        return remembered(std::pair{problem, target.sm},
                          [&] { return ranked_plans(problem, target).front(); });
    }
    static const auto by_name = [] {
        std::map<std::string, Config> configs;
        for (const Config& one : all_configs()) configs.emplace(plain_name(one.name()), one);
        return configs;
    }();
    const auto named = by_name.find(wanted);
    if (named == by_name.end()) {
        fail_on_config(config, ranked_plans(problem, target).front().config.name());
    }
    if (const auto plan = make_plan(problem, target, named->second)) return *plan;
    fail_on_misfit(config, problem.m, problem.n);
}

}  // namespace tilewright::detail::sm80
