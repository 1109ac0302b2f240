#include "native/plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <optional>

#include "native/families.hpp"
#include "planning.hpp"
#include "tilewright/kernels/native/tile_scales.hpp"

namespace tilewright::detail::native {
namespace {

using slab::Split;

const std::vector<Tiling>& tilings_of(Family family, int pairing, bool grouped) {
    static std::mutex mutex;
    static std::map<std::tuple<Family, int, bool>, std::vector<Tiling>> known;
    const std::lock_guard lock(mutex);
    const auto [entry, is_new] = known.try_emplace({family, pairing, grouped});
    if (is_new) {
        entry->second = family == Family::sm80    ? sm80_matmul::tilings(pairing)
                        : family == Family::sm100 ? sm100::tilings(pairing, grouped)
                                                  : sm120::tilings(pairing, grouped);
    }
    return entry->second;
}

/// Round figures from data sheets, which only rank the plans. No such GPU has been timed.
double estimate_us(const Plan& plan) {
    constexpr double cycles_per_us = 2000, launch_us = 3, meeting_cycles = 2000;
    constexpr double l2_bytes_per_cycle = 40;  // to one SM
    const Problem& p = plan.problem;
    const Tiling& t = *plan.tiling;
    const Schedule& s = plan.schedule;
    const double memory_bytes_per_cycle = p.sm_count * (p.family == Family::sm100 ? 24.0 : 5.0);

    const double step_bytes = double(t.shared_bytes) / t.stages;
    const double step = std::max(t.step_cycles, step_bytes / l2_bytes_per_cycle);
    // Each expert that has tokens is taken to leave half a tile empty.
    const double active = double(std::min<int64_t>(p.experts, p.m));
    const double tiles = p.experts > 0
                             ? std::max(active, double(p.m) / t.tokens + active / 2) * s.row_tiles
                             : s.tiles() - s.shared_tiles;
    double busy = std::ceil(tiles / s.blocks) * (s.steps * step + t.tile_cycles);
    if (s.sharers > 0) {
        const int parts = ceil_div(s.sharers, s.shared_tiles) + (plan.split == Split::stream);
        const double part_bytes = 4.0 * t.tokens * t.rows / t.team;
        busy += ceil_div(s.shared_steps(), s.sharers) * step + t.tile_cycles + meeting_cycles +
                (parts + 1) * part_bytes / l2_bytes_per_cycle;
    }
    const double w_bytes = std::max(active, 1.0) * s.row_tiles * s.steps * step_bytes * t.team *
                           t.rows / (t.rows + t.tokens);
    const double reading = w_bytes / memory_bytes_per_cycle;
    return launch_us + (std::max(busy, reading) + 0.25 * std::min(busy, reading)) / cycles_per_us;
}

std::optional<Plan> make_plan(const Problem& problem, const Tiling& tiling, Split split) {
    const bool may_split = tiling.sum_threads > 0 && !problem.experts && !problem.batch_invariant;
    if (tiling.team > problem.sm_count || (split != Split::whole && !may_split)) return {};
    const int64_t all_rows = problem.batches * round_up(problem.n, tiling.rows);
    const auto schedule = slab::make_schedule(
        {problem.m, all_rows, problem.k, -1, problem.sm_count / tiling.team, problem.experts},
        {tiling.tokens, tiling.rows, tiling.depth}, 1, split);
    if (!schedule) return {};

    Plan plan{problem, &tiling, split, *schedule, 0, 0, 0};
    if (problem.family != Family::sm80 && pairings[problem.pairing].has_block_scales()) {
        const int64_t cols = problem.k / info(pairings[problem.pairing].x).block;
        plan.x_scale_bytes = TileScales{{nullptr, DType::u8, problem.m, cols},
                                        nullptr,
                                        tiling.tokens,
                                        schedule->token_tiles}
                                 .bytes();
    }
    const int part_bytes = tiling.tokens * tiling.rows * 4 / tiling.team;
    plan.workspace_bytes = plan.x_scale_bytes +
                           tiling.team * schedule->workspace_bytes(tiling.sum_threads, part_bytes);
    plan.estimated_us = estimate_us(plan);
    return plan;
}

std::vector<Plan> all_plans(const Problem& problem) {
    std::vector<Plan> plans;
    for (const Tiling& tiling : tilings_of(problem.family, problem.pairing, problem.experts > 0)) {
        for (const Split split : {Split::whole, Split::even, Split::stream}) {
            if (const auto plan = make_plan(problem, tiling, split)) plans.push_back(*plan);
        }
    }
    return plans;
}

}  // namespace

Family family_of(Target target) {
    if (target.has(Feature::tcgen05_mma_mxf4nvf4_block16)) return Family::sm100;
    return target.has(Feature::mma_mxf4nvf4_4x_ue4m3) ? Family::sm120 : Family::none;
}

int find_pairing(Format x, Format w, Target target) {
    const auto by_row = [](Format format) {
        return format == Format::fp8 ? Format::fp8_row : format;
    };
    const Family family = family_of(target);
    for (int index = 0; family != Family::none && index < pairing_count; ++index) {
        if (pairings[index].x != by_row(x) || pairings[index].w != by_row(w)) continue;
        return tilings_of(family, index, false).empty() ? -1 : index;
    }
    return -1;
}

std::string Plan::name() const { return join(tiling->name, "-", split_name(split)); }

std::string Plan::summary() const {
    const Tiling& t = *tiling;
    return join(t.tokens, " tokens x ", t.rows, " rows ", t.layout, ", ", t.stages,
                " stages of K = ", t.depth, "; ", problem.experts > 0 ? "up to " : "",
                division_text(schedule, t.team));
}

std::vector<Plan> ranked_plans(const Problem& problem) {
    std::vector<Plan> plans = all_plans(problem);
    std::erase_if(plans, [](const Plan& p) { return repeats_another(p.split, p.schedule); });
    return fastest_first(std::move(plans), problem.batches * problem.m, problem.n);
}

Plan choose_plan(const Problem& problem, std::string_view config) {
    if (config.empty()) return remembered(problem, [&] { return ranked_plans(problem).front(); });
    const std::string wanted = plain_name(config);
    for (const Plan& plan : all_plans(problem)) {
        if (plain_name(plan.name()) == wanted) return plan;
    }
    fail_on_config(config, ranked_plans(problem).front().name());
}

}  // namespace tilewright::detail::native
