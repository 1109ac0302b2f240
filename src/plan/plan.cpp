#include "plan/plan.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/text.hpp"
#include "families/families.hpp"

namespace tilewright::detail {
namespace {

/// Null if this build has no such instance.
const void* find_kernel(const Family& family, int types, int shape) {
    using Finder = const void* (*)(std::string_view, int, int);
    const auto parts = []<int... part>(Indices<part...>) {
        return std::vector<Finder>{kernel_in_part<part>...};
    };
    for (const Finder find : parts(Indices<TILEWRIGHT_KERNEL_PARTS>{})) {
        if (const void* kernel = find(family.name, types, shape)) return kernel;
    }
    return nullptr;
}

const std::vector<Tiling>& tilings_of(const Problem& problem) {
    static std::mutex mutex;
    static std::map<std::tuple<const Family*, int, int, Suffix, int, int>, std::vector<Tiling>>
        known;
    const std::lock_guard lock(mutex);
    const auto [entry, is_new] =
        known.try_emplace({problem.family, problem.types, problem.sm, problem.suffix,
                           problem.shared_bytes, problem.experts});
    for (int shape = 0; is_new && shape < problem.family->shapes; ++shape) {
        for (Tiling& t : problem.family->tilings(problem, shape)) {
            if (t.name.empty()) t.name = join(t.tokens, "x", t.rows, "x", t.depth);
            t.shape = shape;
            if (t.types < 0) t.types = problem.types;
            t.kernel = find_kernel(*problem.family, t.types, shape);
            entry->second.push_back(t);
        }
    }
    return entry->second;
}

/// Empty if the problem has too many tiles or steps for the kernels' 32-bit arithmetic.
std::optional<Schedule> make_schedule(const Problem& problem, const Tiling& t, Split split) {
    // Each expert may leave a tile part empty at its end, and a few places at its start.
    const int64_t experts = std::min<int64_t>(problem.experts, problem.m);
    const int64_t token_tiles =
        ceil_div(problem.m + (x_scale_alignment - 1) * experts, t.tokens) + experts;
    const int64_t row_tiles = problem.batches * ceil_div(problem.n, t.rows);
    const int64_t count = token_tiles * row_tiles, steps = ceil_div(problem.k, t.depth);
    const int64_t slots = problem.sm_count / t.cluster_size * t.blocks_per_sm;
    if (count > INT32_MAX / 2 || slots == 0) return {};

    int64_t shared = 0, splitters = 0, cluster = 0;
    if (split == Split::cluster) {
        cluster = std::min<int64_t>(t.split_k_cluster, steps);
        shared = count;
        splitters = count * cluster;
    } else if (split != Split::whole && count % slots != 0) {
        shared = count % slots;
        // The last to finish reads every part, so many parts cost more than they save.
        const int64_t parts = std::min<int64_t>(steps, 2 * max_cluster);
        splitters = split == Split::even ? shared * std::min(parts, slots / shared)
                                         : std::min(slots, shared * parts);
        if (splitters == shared) shared = splitters = 0;
    }
    if (double(shared) * double(steps) * double(splitters) > UINT32_MAX / 2) return {};
    const int64_t blocks = std::max(splitters, std::min(slots, count - shared));
    const int64_t band = experts > 0 ? 1 : std::min<int64_t>(token_tiles, t.band_tokens / t.tokens);
    return Schedule{int(token_tiles), int(row_tiles), int(steps),   int(blocks),
                    int(shared),      int(splitters), int(cluster), int(band)};
}

/// Every plan that can run the problem, without its estimate.
std::vector<Plan> all_plans(const Problem& problem) {
    std::vector<Plan> plans;
    for (const Tiling& t : tilings_of(problem)) {
        if (t.tokens == 0) plans.push_back({problem, &t, Split::whole, {}});
        if (t.tokens == 0 || (problem.batch_invariant && !t.is_batch_invariant)) continue;
        for (const Split split : {Split::whole, Split::even, Split::stream, Split::cluster}) {
            const bool splits = split != Split::whole, reduces = splits && split != Split::cluster;
            if ((split == Split::cluster) != (t.split_k_cluster > 0)) continue;
            if (splits && (problem.experts > 0 || problem.batch_invariant)) continue;
            if (reduces && t.reduce_threads == 0) continue;
            if (problem.is_custom && (reduces || !t.takes_custom)) continue;
            if (const auto schedule = make_schedule(problem, t, split))
                plans.push_back({problem, &t, split, *schedule});
        }
    }
    return plans;
}

Plan estimated(Plan plan) {
    if (const auto estimate = plan.problem.family->estimate_us) plan.estimated_us = estimate(plan);
    return plan;
}

/// Whether a simpler split, or fewer CTAs on each SM, would give the same schedule.
bool repeats_another(const Plan& plan) {
    const Schedule& s = plan.schedule;
    if (plan.tiling->tokens == 0) return false;
    if (plan.split == Split::cluster) return s.cluster < plan.tiling->split_k_cluster;
    if (s.blocks <= plan.problem.sm_count * (plan.tiling->blocks_per_sm - 1)) return true;
    return plan.split != Split::whole &&
           (s.split_k_blocks == 0 ||
            (plan.split == Split::stream && s.split_k_blocks % s.shared_tiles == 0));
}

std::optional<Plan> search(const Problem& problem, std::string_view config) {
    std::string wanted = plain_name(config);
    std::erase(wanted, '.');
    const char* const own = problem.family->config;
    if (config.empty() || (own && wanted == plain_name(own))) return ranked_plans(problem).front();
    for (const Plan& plan : all_plans(problem)) {
        if (plain_name(config_of(plan)) == wanted) return estimated(plan);
    }
    return {};
}

}  // namespace

Problem problem_of(const Gemm& gemm) {
    const Family* const* first = families;
    int types = 0;
    while ((types = (*first)->find_types(gemm)) < 0) ++first;
    const Family* family = *first;
    const XTerms terms = family->walks_terms && gemm.packed ? x_form(gemm).terms : XTerms{};
    return {.family = family,
            .types = types,
            .sm = gpu::known_kin(gemm.gpu.target).sm,
            .suffix = gemm.gpu.code.suffix,
            .sm_count = gemm.gpu.sm_count,
            .shared_bytes = gemm.gpu.shared_bytes,
            .experts = gemm.experts.count,
            .m = gemm.m(),
            .n = gemm.n(),
            .k = terms.pitch > 0 ? int64_t(terms.count) * terms.pitch : gemm.k(),
            .batches = gemm.batches,
            .batch_invariant = gemm.batch_invariant,
            .is_custom = gemm.custom != nullptr};
}

std::vector<Plan> ranked_plans(const Problem& problem) {
    const auto is_promising = problem.family->is_promising;
    std::vector<Plan> plans;
    for (const Plan& plan : all_plans(problem)) {
        if (!repeats_another(plan) && (!is_promising || is_promising(plan)))
            plans.push_back(estimated(plan));
    }
    if (plans.empty()) {
        fail("the result has shape ", shape_text(problem.batches * problem.m, problem.n),
             ", which is over 2^30 tiles: split M");
    }
    std::stable_sort(plans.begin(), plans.end(),
                     [](const Plan& a, const Plan& b) { return a.estimated_us < b.estimated_us; });
    return plans;
}

std::string config_of(const Plan& plan) {
    constexpr const char* splits[] = {"-whole", "-even", "-stream", "-cluster"};
    const Tiling& t = *plan.tiling;
    if (t.tokens == 0) return t.name;
    return t.name + splits[int(plan.split)] +
           (t.split_k_cluster > 0 ? std::to_string(t.split_k_cluster) : "");
}

std::optional<Plan> find_plan(const Gemm& gemm) {
    // A model repeats a few shapes. Each thread remembers its own plans, so there is no lock.
    constexpr std::size_t most = 4096;
    thread_local std::map<std::pair<Problem, std::string>, std::optional<Plan>> known;
    // An empty batch of tokens takes the config of a full one.
    const std::pair key{problem_of(gemm), std::string(gemm.m() > 0 ? gemm.config : "")};
    if (const auto found = known.find(key); found != known.end()) return found->second;
    if (known.size() == most) known.clear();
    return known.emplace(key, search(key.first, key.second)).first->second;
}

Plan choose_plan(const Gemm& gemm) {
    const std::optional<Plan> plan = find_plan(gemm);
    if (!plan) {
        fail("config is ", detail::quoted(gemm.config),
             ", but must be a candidate that `explain` lists for this call, such as ",
             config_of(ranked_plans(problem_of(gemm)).front()));
    }
    if (gemm.gpu.is_here && !gemm.custom && !plan->is_built()) {
        fail("config is ", detail::quoted(gemm.config), ", but this build has no ",
             plan->tiling->instruction, " kernels: add ", gemm.gpu.target.sm,
             " to TILEWRIGHT_ARCHS");
    }
    return *plan;
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    if (!gemm.is_empty()) plan.problem.family->add_steps(gemm, plan, steps);
}

void add_steps(const Gemm& gemm, Steps& steps) { add_steps(gemm, choose_plan(gemm), steps); }

}  // namespace tilewright::detail
