#include "sm90/plan.hpp"

#include <algorithm>
#include <optional>

#include "planning.hpp"
#include "sm90/cost.hpp"
#include "tilewright/kernels/sm90/params.hpp"

namespace tilewright::detail::sm90 {
namespace {

constexpr int min_stages = 3;
// Left on each SM for two blocks of the kernel that quantizes x.
constexpr int feed_shared_bytes = 2560;

int stages_that_fit(const Tile& tile, const Config& config, int experts) {
    const int spare = tile.pairing.operand == DType::e4m3 ? feed_shared_bytes : 0;
    const int room = hopper.chip().shared_bytes_per_sm() - spare;
    const int limit =
        (config.seating == Seating::half ? room - wide_half_bytes - reserved_shared_bytes
                                         : room / config.seats()) -
        reserved_shared_bytes;
    int stages = max_weight_stages;
    while (stages > 0 && SharedMap(tile, stages, config.cluster, experts).bytes > limit) --stages;
    return stages;
}

/// The stages of weights that each block asks for at a time. This much for each SM keeps memory
/// busy, and more would only lengthen the queue in which x and the sums then wait. Blocks with
/// other tokens ask for the same weights, which come from memory once.
int stages_in_flight(const Problem& problem, const Tile& tile, int blocks) {
    const bool is_narrow = code_bits(tile.pairing.format) < 8;
    const int sm_bytes = (is_narrow ? 28 : 44) * 1024;
    const int64_t readers =
        ceil_div(ceil_div(problem.m, std::max(problem.experts, 1)), tile.tokens);
    // Two blocks on an SM share it, unless they are slow to decode and so to ask again.
    const int sharers = is_narrow && !tile.order().folds() ? 1 : 2;
    const int64_t bytes = std::max<int64_t>(readers / 2, 1) * sm_bytes * problem.sm_count /
                          std::min(blocks, sharers * problem.sm_count);
    const int64_t stages = (bytes + tile.weight_bytes() / 2) / tile.weight_bytes();
    // In a long run, one more gains in the middle what it loses at the ends.
    const bool is_long = is_narrow && problem.experts == 0 &&
                         double(problem.n) * double(problem.k) > 8e5 * problem.sm_count;
    return int(std::clamp<int64_t>(stages, 2, max_weight_stages)) + is_long;
}

struct NamedConfig {
    Config config;
    std::string plain_name;
};

const std::vector<NamedConfig>& all_configs() {
    static const auto all = [] {
        std::vector<NamedConfig> configs;
        const auto add = [&](const Config& config) {
            configs.push_back({config, plain_name(config.name())});
        };
        for (int t = 0; t < tile_count; ++t) {
            for (const Seating seating :
                 {Seating::alone, Seating::twos, Seating::half, Seating::paired}) {
                if (tile_shapes[t].grid == Grid::clustered) {
                    for (int size = 1; size <= max_cluster; ++size)
                        add({t, seating, Split::cluster, size});
                } else {
                    for (const Split split : {Split::whole, Split::even, Split::stream})
                        add({t, seating, split, 0});
                }
            }
        }
        return configs;
    }();
    return all;
}

std::optional<Plan> make_plan(const Problem& problem, const Config& config) {
    const Tile tile = make_tile(problem.pairing, config.shape);
    if (!tile.exists() || config.seats() > tile.sm_blocks()) return {};
    if (config.seating == Seating::paired && (!tile.can_pair() || problem.sm_count < 2)) return {};
    if ((problem.experts > 0 || problem.batch_invariant) && config.split != Split::whole) return {};
    if (problem.batch_invariant && tile.zigzags()) return {};
    Problem by_worker = problem;
    by_worker.sm_count /= config.members();
    const auto schedule =
        make_schedule(by_worker, {tile.tokens, tile.rows() * config.members(), tile.depth()},
                      config.resident(), config.split, config.cluster);
    const int stages = stages_that_fit(tile, config, problem.experts);
    if (!schedule || stages < min_stages) return {};
    const int busy = schedule->blocks * config.members(), cluster = std::max(schedule->cluster, 1);
    // Blocks without work hold the other SMs' halves, or the next call would put two on one SM.
    // Or they keep the blocks that quantize its x from all crowding onto the few idle SMs.
    const bool fills = config.seating == Seating::half ||
                       (tile.order().folds() && config.split == Split::cluster && cluster <= 2);
    const int filled = fills ? problem.sm_count / cluster * cluster : 0;
    Plan plan{config,
              problem.pairing,
              tile,
              *schedule,
              std::max(busy, filled),
              stages,
              std::min(stages, stages_in_flight(problem, tile, busy)),
              SharedMap(tile, stages, schedule->cluster, problem.experts),
              config.members() * schedule->workspace_bytes(tile.consumers(), tile.partial_bytes()),
              0};
    if (problem.custom && (tile.serves != Serves::all || plan.workspace_bytes > 0)) return {};
    plan.estimated_us = estimate_us(problem, plan, fitted_costs);
    return plan;
}

/// Leaves out plans that repeat another, or that no model is needed to reject.
bool worth_ranking(const Problem& problem, const Plan& plan) {
    const Config& config = plan.config;
    const Schedule& s = plan.schedule;
    const int slots = problem.sm_count * config.resident();
    if (config.seating == Seating::paired && s.row_tiles * s.token_tiles < problem.sm_count / 4)
        return false;
    // Larger clusters cannot have one block on every SM.
    if (config.seating == Seating::half && (s.cluster > 2 || problem.experts > 0)) return false;
    if (config.split == Split::cluster) return s.cluster == config.cluster && s.blocks <= slots;
    if (config.resident() > 1 && s.blocks <= slots - problem.sm_count) return false;
    return !repeats_another(config.split, s);
}

bool suits_tokens(const TileShape& shape, const Problem& problem) {
    const int64_t typical = problem.m / std::max(problem.experts, 1);
    return (shape.tokens <= 16 || shape.tokens < 4 * problem.m) &&
           4 * shape.tokens >= std::min<int64_t>(typical + 1, 512);
}

}  // namespace

std::string Config::name() const {
    const TileShape& t = tile_shapes[shape];
    const char* const seatings[] = {"b1", "b2", "half", "pair"};
    return join(t.tokens, "x", t.slabs * slab_rows, "w", t.slabs * t.depth_groups,
                t.long_stages ? "long" : "", "-", seatings[int(seating)], "-", split_name(split),
                cluster ? join(cluster) : "");
}

std::string Plan::summary() const {
    const Tile& t = tile;
    const Schedule& s = schedule;
    const std::string division =
        s.cluster > 1    ? join(s.tiles(), " tiles on ", s.blocks,
                                " blocks, K split over clusters of ", s.cluster)
        : s.cluster == 1 ? join(s.tiles(), " tiles on ", s.blocks, " blocks, none split")
                         : division_text(s, config.members());
    return join(t.tokens, " tokens x ", t.rows() * config.members(), " rows on ",
                t.groups() * config.members(), " warpgroups, ", stages,
                " stages of K = ", t.depth(), "; ", division);
}

std::vector<Plan> ranked_plans(const Problem& problem) {
    std::vector<Plan> plans;
    for (const NamedConfig& named : all_configs()) {
        if (!suits_tokens(tile_shapes[named.config.shape], problem)) continue;
        const auto plan = make_plan(problem, named.config);
        if (plan && worth_ranking(problem, *plan)) plans.push_back(*plan);
    }
    return fastest_first(std::move(plans), problem.m, problem.n);
}

Plan choose_plan(const Problem& problem, std::string_view config) {
    if (config.empty()) return remembered(problem, [&] { return ranked_plans(problem).front(); });
    const std::string wanted = plain_name(config);
    for (const NamedConfig& named : all_configs()) {
        if (named.plain_name != wanted) continue;
        if (const auto plan = make_plan(problem, named.config)) return *plan;
        fail_on_misfit(config, problem.m, problem.n);
    }
    fail_on_config(config, ranked_plans(problem).front().config.name());
}

}  // namespace tilewright::detail::sm90
