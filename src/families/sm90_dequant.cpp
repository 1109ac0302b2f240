// Hopper's family for packed weights.
#include "base/text.hpp"
#include "families/sm90_boxes.hpp"
#include "families/sm90_cost.hpp"

namespace tilewright::detail::sm90 {
namespace {

constexpr int min_stages = 3, deep_stages = 6;
// Left on each SM for two CTAs of the kernel that quantizes x.
constexpr int quantizer_shared_bytes = 2560;
/// After a kernel that frees SMs unevenly, the GPU would put two CTAs of one `half` launch on an
/// SM. So every other such launch claims this much shared memory, of which two do not fit.
constexpr int wide_half_bytes = 114 * 1024;

/// Only wgmma gains from its short accumulator.
int types_of(const Gemm& gemm) {
    if (!gemm.gpu.code.has(Feature::wgmma) || asks_for_mma_sync(gemm)) return -1;
    return types_for(gemm, gemm.fast_accumulation);
}

/// The shared memory that each CTA may have.
int shared_room(const Tile& tile, Occupancy occupancy) {
    const int spare = tile.types.operand == DType::e4m3 ? quantizer_shared_bytes : 0;
    const int room = Target{90}.chip().shared_bytes_per_sm() - spare;
    const int share = occupancy == Occupancy::half  ? room - wide_half_bytes - reserved_shared_bytes
                      : occupancy == Occupancy::two ? room / 2
                                                    : room;
    return share - reserved_shared_bytes;
}

/// A cluster's sums get memory of their own where the weights' ring stays deep.
SharedMap shared_map(const Tile& tile, const Tiling& t, int cluster, int experts) {
    const int room = shared_room(tile, Occupancy(t.variant));
    // A short K has fewer parts than the tiling's, and their sums may be larger.
    const bool owns_inbox = cluster > 0 && cluster == t.split_k_cluster &&
                            tile.shares(cluster).inbox_bytes() <= room / 8 &&
                            SharedMap(tile, {deep_stages, cluster, experts, true}).bytes <= room;
    return {tile, {t.stages, cluster, experts, owns_inbox}};
}

std::vector<Tiling> tilings(const Problem& problem, int shape) {
    constexpr const char* occupancies[] = {"b1", "b2", "half", "pair"};
    std::vector<Tiling> all;
    const Tile own = make_tile(problem.types, shape);
    const int types = own.borrows_kernel() ? find_types(own.order(), DType::e4m3) : problem.types;
    const Tile tile = make_tile(types, shape);
    for (int i = 0; i < 4; ++i) {
        const auto occupancy = Occupancy(i);
        const int size = occupancy == Occupancy::paired ? 2 : 1;
        const bool fits =
            size > 1 ? tile.can_pair() : occupancy == Occupancy::one || tile.blocks_per_sm() > 1;
        if (!tile.exists() || !fits) continue;
        const bool is_clustered = tile.grid == Grid::clustered;
        Tiling t{.name = join(tile.tokens, "x", tile.rows(), "w", tile.slabs * tile.k_slices,
                              tile.long_stages ? "long-" : "-", occupancies[i]),
                 .layout = join("on ", tile.groups() * size, " warpgroups"),
                 .instruction = tile.atom().ptx().c_str(),
                 .types = types,
                 .variant = i,
                 .tokens = tile.tokens,
                 .rows = tile.rows() * size,
                 .depth = tile.depth(),
                 .cluster_size = size,
                 .blocks_per_sm = occupancy == Occupancy::two ? 2 : 1,
                 .threads = tile.threads(),
                 .band_tokens = tile.has_x_as_a() ? 2048 : 1024,
                 .reduce_threads = tile.consumers(),
                 .is_batch_invariant = !tile.zigzags(),
                 .takes_custom = tile.serves == Serves::all};
        for (int cluster = is_clustered; cluster <= is_clustered * max_cluster; ++cluster) {
            t.split_k_cluster = cluster;
            for (t.stages = max_weight_stages; t.stages >= min_stages; --t.stages) {
                t.shared_bytes = shared_map(tile, t, cluster, problem.experts).bytes;
                if (t.shared_bytes <= shared_room(tile, occupancy)) break;
            }
            if (t.stages >= min_stages) all.push_back(t);
        }
    }
    return all;
}

bool is_promising(const Plan& plan) {
    const Problem& p = plan.problem;
    const Schedule& s = plan.schedule;
    const int tokens = plan.tiling->tokens;
    const int64_t typical = p.m / std::max(p.experts, 1);
    if ((tokens > 16 && tokens >= 4 * p.m) || 4 * tokens < std::min<int64_t>(typical + 1, 512))
        return false;
    if (occupancy_of(plan) == Occupancy::paired && s.tiles() < p.sm_count / 4) return false;

    // The persistent kernel then does the same, and stores by TMA.
    if (s.cluster == 1 && tile_of(plan).has_x_as_a()) return false;
    // Larger clusters cannot have one CTA on every SM.
    if (occupancy_of(plan) == Occupancy::half && (s.cluster > 2 || p.experts > 0)) return false;
    return s.blocks <= p.sm_count * plan.tiling->blocks_per_sm;
}

/// The stages of weights that each CTA asks for at a time. This much for each SM keeps memory
/// busy, and more would only lengthen the queue in which x and the sums then wait. CTAs with other
/// tokens ask for the same weights, which come from memory once.
int stages_in_flight(const Problem& problem, const Tile& tile, int blocks) {
    const bool is_narrow = code_bits(tile.types.format) < 8;
    const int sm_bytes = (is_narrow ? 28 : 44) * 1024;
    const int64_t readers =
        ceil_div(ceil_div(problem.m, std::max(problem.experts, 1)), tile.tokens);
    // Two CTAs on an SM share it, unless they are slow to decode and so to ask again.
    const int sharing = is_narrow && !tile.order().folds() ? 1 : 2;
    const int64_t bytes = std::max<int64_t>(readers / 2, 1) * sm_bytes * problem.sm_count /
                          std::min(blocks, sharing * problem.sm_count);
    const int64_t stages = (bytes + tile.weight_bytes() / 2) / tile.weight_bytes();
    // In a long run, one more gains in the middle what it loses at the ends.
    const bool is_long = is_narrow && problem.experts == 0 &&
                         double(problem.n) * double(problem.k) > 8e5 * problem.sm_count;
    return int(std::clamp<int64_t>(stages, 2, max_weight_stages)) + is_long;
}

/// See `wide_half_bytes`. Only speed depends on this, so a thread remembers just its last launch.
bool takes_wide_half(bool is_half, bool is_crowded, const Queue& queue) {
    thread_local std::optional<Stream> last_was_wide[gpu::max_devices];
    std::optional<Stream>& wide_on = last_was_wide[queue.device.gpu];
    const bool is_wide = is_half && (is_crowded || wide_on != queue.stream);
    wide_on = is_wide ? std::optional(queue.stream) : std::nullopt;
    return is_wide;
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const Tiling& t = *plan.tiling;
    const Tile tile = tile_of(plan);
    const int cluster = plan.schedule.cluster;
    const bool is_half = occupancy_of(plan) == Occupancy::half;
    // A norm's CTAs keep ours off their SMs for a while, and two would then share another.
    const bool is_crowded = !steps.empty() && gemm.experts.count == 0;
    Launch launch(gemm, plan);
    QuantizeRows quantizer{.settles = gemm.experts.count > 0, .has_room = tile.leaves_room()};
    gpu::Tensor x{{}, round_up(t.tokens / t.cluster_size, 8), Tile::row_bytes};
    // See clear_box_ends.
    const bool is_short = t.cluster_size == 1 && gemm.m() < t.tokens;
    if (is_short) x.box_rows = int(gemm.m());
    const auto y = tile.stores_boxes() ? y_boxes(gemm) : std::nullopt;
    Params params{make_params(gemm, plan, quantizer, x.matrix, steps),
                  {{}, y.has_value(), is_short ? x.box_rows : t.tokens},
                  shared_map(tile, t, cluster, gemm.experts.count),
                  t.stages,
                  std::min(t.stages, stages_in_flight(plan.problem, tile, launch.shape.blocks)),
                  t.cluster_size > 1,
                  int(plan.reduce_bytes()),
                  quantizer.settles,

                  {}};

    // CTAs without work hold the other SMs' halves, or the next call would put two on one SM. Or
    // they keep the CTAs that quantize its x from all crowding onto the few idle SMs.
    if (is_half || (tile.order().folds() && cluster > 0 && cluster <= 2)) {
        const int filled = gemm.gpu.sm_count / launch.shape.cluster * launch.shape.cluster;
        launch.shape.blocks = std::max(launch.shape.blocks, filled);
    }
    launch.shape.shares_sms = tile.blocks_per_sm() > 1;
    steps.add([=](const Queue& queue) mutable {
        params.x_map = gpu::make_map(x, queue.device);
        if (y) params.y_map = gpu::make_map(*y, queue.device);
        launch.shape.shared_bytes =
            takes_wide_half(is_half, is_crowded, queue) ? wide_half_bytes : params.shared.bytes;
        launch(&params, queue);
    });
}

double estimate(const Plan& plan) { return estimate_us(plan, fitted_costs); }

}  // namespace

constinit const Family family{"sm90",    types_of,       tile_count, tilings,
                              add_steps, dequant::notes, estimate,   is_promising};

}  // namespace tilewright::detail::sm90
