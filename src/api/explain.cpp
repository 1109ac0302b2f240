// `explain`: the planner's choice in words, for real calls and for imagined ones.
#include "tilewright/gemm/explain.hpp"

#include "api/checks.hpp"
#include "api/internal.hpp"
#include "families/data_sheet.hpp"
#include "families/families.hpp"
#include "gemm/packed_map.hpp"
#include "plan/plan.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr int max_sm_count = 1024;

gpu::Facts usual_card(Target target) {
    return {target, card_of(gpu::known_kin(target).sm).sm_count};
}

/// The GPU that the options name, which need not be here.
gpu::Facts imagined_gpu(const ExplainOptions& options) {
    if (plain_name(options.target) == "cpu") return {};
    if (options.sm_count < 0 || options.sm_count > max_sm_count) {
        fail("sm_count is ", options.sm_count, ", but the limits are 1 and ", max_sm_count);
    }
    gpu::Facts facts =
        gpu::device_count() > 0 ? gpu::hardware(Device::cuda(0)) : usual_card({90, Suffix::a});
    if (!options.target.empty()) {
        const Target named = parse_target(options.target);
        if (gpu::known_kin(named) == Target{})
            fail("target is ", to_string(named),
                 ", which is unknown: `tilewright targets` lists all");
        // Whatever its suffix, a target stands for the GPU that has all of its instructions.
        const Target target = Target::of_device(named.sm / 10, named.sm % 10);
        if (target != facts.target) facts = usual_card(target);
    }
    return {.target = facts.target,
            .sm_count = options.sm_count > 0 ? options.sm_count : facts.sm_count,
            .shared_bytes = facts.shared_bytes};
}

Device device_of(const gpu::Facts& gpu) {
    return gpu.sm_count > 0 ? Device::cuda() : Device::cpu();
}

std::string summary_of(const Plan& plan) {
    const Tiling& t = *plan.tiling;
    const Schedule& s = plan.schedule;
    if (t.tokens == 0) return t.layout;
    const std::string division =
        s.cluster > 1 ? join("K split over clusters of ", s.cluster)
        : s.cluster == 0 && s.split_k_blocks > 0
            ? join(s.shared_tiles, " of them split among ", s.split_k_blocks * t.cluster_size)
            : "none split";
    return join(t.tokens, " tokens x ", t.rows, " rows ", t.layout, ", ", t.stages,
                " stages of K = ", t.depth, "; ", plan.problem.experts > 0 ? "up to " : "",
                s.tiles(), " tiles on ", s.blocks * t.cluster_size, " blocks, ", division);
}

Candidate describe(const Gemm& gemm, const Plan& plan) {
    Steps steps(gemm.device(), {});
    add_steps(gemm, plan, steps);
    return {config_of(plan),           summary_of(plan),        plan.tiling->instruction,
            plan.tiling->shared_bytes, steps.workspace_bytes(), plan.estimated_us};
}

/// The reason starts with the choice, and its further clauses are the family's notes.
Explanation explain_plans(const Gemm& gemm) {
    const Plan chosen = choose_plan(gemm);
    const Family& family = *chosen.problem.family;
    Explanation result{gemm.device().is_gpu() ? to_string(gemm.gpu.target) : "cpu",
                       "forced by config",
                       {describe(gemm, chosen)}};
    for (const Plan& plan : ranked_plans(chosen.problem)) {
        if (plan.tiling != chosen.tiling || plan.split != chosen.split)
            result.candidates.push_back(describe(gemm, plan));
    }
    if (gemm.config.empty()) {
        result.reason = !family.estimate_us
                            ? "the first kernel that serves this call"
                            : join("the lowest estimated time of ", result.candidates.size(),
                                   " candidates on ", gemm.gpu.sm_count, " SMs");
    }
    result.reason += family.notes(gemm, chosen);

    // One entry stands for each slower family that a config can ask for here.
    for (const Family* other : families) {
        if (!other->config || other == &family || !gemm.gpu.is_here) continue;
        Gemm asking = gemm;
        asking.config = other->config;
        if (problem_of(asking).family != other) continue;
        if (const auto plan = find_plan(asking); plan && plan->is_built()) {
            result.candidates.push_back(describe(asking, *plan));
            result.candidates.back().config = other->config;
        }
    }
    return result;
}

Explanation explain_linear(const Gemm& gemm, const LinearOptions& options) {
    Explanation result = explain_plans(gemm);
    Steps steps(gemm.device(), {});
    add_linear(gemm, MatrixView{}, options, steps);
    const std::size_t around = steps.workspace_bytes() - result.candidates[0].workspace_bytes;
    for (Candidate& candidate : result.candidates) candidate.workspace_bytes += around;
    // The first clause is about the choice, and any others about the arithmetic.
    if (gemm.config != options.config)
        result.reason.replace(0, result.reason.find(';'), "tuned on this device");
    return result;
}

/// `matmul` takes no config, so only its one plan and the notes on it are of use.
Explanation explain_unpacked(const Gemm& gemm) {
    Steps steps(gemm.device(), {});
    Explanation result = explain_plans(arranged(gemm, steps));
    result.candidates[0].workspace_bytes += steps.workspace_bytes();
    result.reason.erase(0, result.reason.find(';') + 2);
    if (steps.workspace_bytes() > 0) {
        const bool is_f32 = gemm.x.is_formatless();
        result.reason = join("no tensor core takes ", is_f32 ? "f32" : "int4",
                             "'s values whole, so a and b are first written to the workspace as ",
                             !is_f32     ? "bf16 terms: the slower exact path"
                             : gemm.tf32 ? "tf32"
                                         : "tf32 terms");
    }
    result.candidates.resize(1);
    return result;
}

Operand imagined_operand(const char* name, Format format, int64_t rows, int64_t k, Device device) {
    check_weight_shape(name, format, rows, k);
    const auto [scale_rows, scale_cols] = scale_shape(format, rows, k);
    return {{format,
             {nullptr, code_type(format), rows, code_cols(format, k), device},
             {nullptr, info(format).scale, scale_rows, scale_cols, device}}};
}

}  // namespace

Explanation explain(const Input& x, const PackedView& w, const LinearOptions& options) {
    return explain_linear(tuned(describe_linear(x, w, options)), options);
}

Explanation explain(int64_t m, int64_t n, int64_t k, Format format, const ExplainOptions& options) {
    const gpu::Facts gpu = imagined_gpu(options);
    const PackedView w = describe_packed(format, n, k, device_of(gpu), gpu.code,
                                         {options.activations, options.sparsity});
    const bool is_f16 =
        options.activations == Format::fp16 || (!options.activations && format == Format::fp16);
    const ConstMatrixView x{nullptr, is_f16 ? DType::f16 : DType::bf16, m, k, w.device};
    const LinearOptions forced{.fast_accumulation = options.fast_accumulation,
                               .config = options.config};
    return explain_linear(describe_linear(x, w, forced, gpu), forced);
}

Explanation explain_matmul(const Input& a, const Input& b, const MatmulOptions& options) {
    return explain_unpacked(describe_matmul(a, b, options));
}

Explanation explain_matmul(int64_t m, int64_t n, int64_t k, Format format,
                           const ExplainOptions& options) {
    if (!options.config.empty()) {
        fail("config is ", detail::quoted(options.config), ", but matmul takes none: leave it out");
    }
    const gpu::Facts gpu = imagined_gpu(options);
    const Format a = options.activations.value_or(format == Format::fp16 ? format : Format::bf16);
    return explain_unpacked({.x = imagined_operand("a", a, m, k, device_of(gpu)),
                             .w = imagined_operand("b", format, n, k, device_of(gpu)),
                             .gpu = gpu});
}

}  // namespace tilewright
