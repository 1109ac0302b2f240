// Puts the planner's choice into words.
#include "explain.hpp"

#include "call.hpp"
#include "checks.hpp"
#include "cpu/linear.hpp"
#include "packed_map.hpp"
#include "tuning.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr int h100_sm_count = 132;
constexpr int max_sm_count = 1024;

template <class FamilyPlan>
Candidate describe(const FamilyPlan& plan, const MmaAtom& atom, int shared_bytes) {
    return {plan.config.name(),
            plan.summary(),
            atom.ptx().c_str(),
            shared_bytes,
            std::size_t(plan.workspace_bytes),
            plan.estimated_us};
}

Candidate describe(const sm80::Plan& plan) {
    return describe(plan, plan.tile.atom(), plan.shared_bytes);
}

Candidate describe(const sm90::Plan& plan) {
    return describe(plan, plan.tile.atom(), plan.shared.bytes);
}

Candidate describe(const native::Plan& plan) { return native_candidate(plan); }

Explanation explain_plain(const Call& call, const PackedView& w) {
    const char* reason = call.problem.m == 0 || w.rows == 0 || w.cols == 0
                             ? "an extent is 0"
                             : "tensor-core kernels start at sm_80";
    return {to_string(call.gpu.target),
            join(reason, ", so the slower exact kernel runs"),
            {{plain_config, "one thread for each token and two rows, in fp32", "fma.rn.f32"}}};
}

/// Header::terms. Imagined weights are usual ones.
int weight_terms(const PackedView& w) {
    if (!w.data) return 0;
    return Queue{w.device, nullptr}.read(*PackedMap(w).slab_weights(w.data).header).terms;
}

/// What the arithmetic does besides the plain product.
std::string arithmetic_note(const Call& call, const Input& x, const PackedView& w) {
    const slab::Pairing& pairing = slab::pairings[call.problem.pairing];
    const int terms = weight_terms(w);
    std::string note;
    if (pairing.order().folds()) {
        note = join("; weights are folded into ", info(pairing.weight_operand()).name,
                    is_mx(w.format) || terms > 1 ? ", exactly" : ", which rounds them");
    } else if (pairing.operand != DType::e4m3 && (x.quantized || w.activations)) {
        note =
            join("; ", to_string(call.gpu.code),
                 " has no instruction for this pairing, so quantized x takes the exact bf16 path");
    }
    if (terms > (pairing.spreads_by_blocks() ? 0 : 1)) {
        note += join("; the weights' scales spread widely, so they go ",
                     pairing.spreads_by_blocks() ? "block by block" : "in two terms");
    }
    if (w.format == Format::fp16 && pairing.decodes()) note += "; the weights are two bf16 terms";
    if (const auto [type, x_terms] = x_form(x, w); x_terms.count > 1)
        note += join("; x is ", x_terms.count, " ", info(type).name, " terms");
    return note;
}

template <class FamilyPlan>
Explanation explain_ranked(const Call& call, const FamilyPlan& chosen,
                           const std::vector<FamilyPlan>& ranked, bool forced) {
    Explanation result{to_string(call.gpu.target), "forced by config", {describe(chosen)}};
    for (const FamilyPlan& plan : ranked) {
        Candidate candidate = describe(plan);
        if (candidate.config != result.candidates[0].config)
            result.candidates.push_back(std::move(candidate));
    }
    if (!forced) {
        result.reason = join("the lowest estimated time of ", result.candidates.size(),
                             " candidates on ", call.problem.sm_count, " SMs");
    }
    return result;
}

Explanation explain_planned(const Call& call, std::string_view config) {
    const Plan plan = choose_plan(call, config);
    if (const auto* own = std::get_if<native::Plan>(&plan)) {
        Explanation result =
            explain_ranked(call, *own, native::ranked_plans(own->problem), !config.empty());
        if (config.empty()) result.reason += ", by a model that no timing has checked";
        result.reason += "; the tensor cores take both operands in their own formats";
        return result;
    }
    if (call.route == Route::sm80) {
        const auto ranked = sm80::ranked_plans(call.problem, call.gpu.target);
        return explain_ranked(call, std::get<sm80::Plan>(plan), ranked, !config.empty());
    }
    const auto ranked = sm90::ranked_plans(call.problem);
    Explanation result = explain_ranked(call, std::get<sm90::Plan>(plan), ranked, !config.empty());
    if (call.gpu.has_mma_sync) {
        // One entry stands for the slower family.
        slab::Problem problem = call.problem;
        const slab::Pairing& own = slab::pairings[problem.pairing];
        problem.pairing = slab::find_pairing(own.format, own.operand);
        result.candidates.push_back(describe(sm80::choose_plan(problem, call.gpu.target, "")));
        result.candidates.back().config = sm80::family_config;
    }
    return result;
}

Explanation explain_call(const Call& call, const Input& x, const PackedView& w,
                         const LinearOptions& options) {
    Explanation result = call.route == Route::cpu     ? cpu::explain(options.config)
                         : call.route == Route::plain ? explain_plain(call, w)
                                                      : explain_planned(call, options.config);
    if (call.route == Route::sm80 || call.route == Route::sm90) {
        result.reason += arithmetic_note(call, x, w);
        if (!x.quantized && x_form(x, w).terms.pitch == 0 && !slab::suits_tma(x.plain))
            result.reason += "; x is first copied, as its rows are not dense and 16-byte aligned";
    }
    const std::size_t staging = staging_bytes(call, x, w, options);
    for (Candidate& candidate : result.candidates) candidate.workspace_bytes += staging;
    return result;
}

}  // namespace

Candidate detail::native_candidate(const native::Plan& plan) {
    return {plan.name(),
            plan.summary(),
            plan.tiling->instruction,
            plan.tiling->shared_bytes,
            std::size_t(plan.workspace_bytes),
            plan.estimated_us};
}

gpu::Facts detail::imagined_gpu(const ExplainOptions& options) {
    if (options.sm_count < 0 || options.sm_count > max_sm_count) {
        fail("sm_count is ", options.sm_count, ", but the limits are 1 and ", max_sm_count);
    }
    gpu::Facts facts = gpu::device_count() > 0 ? gpu::hardware(Device::cuda(0))
                                               : gpu::Facts{sm90::hopper, h100_sm_count};
    if (!options.target.empty()) {
        const Target named = parse_target(options.target);
        if (!named.known())
            fail("target is ", to_string(named),
                 ", which is unknown: `tilewright targets` lists all");
        // Whatever its suffix, a target stands for the GPU that has all of its instructions.
        const Target target = Target::of_device(named.sm / 10, named.sm % 10);
        if (target != facts.target) facts = {target, h100_sm_count};
    }
    facts.code = facts.target;
    facts.has_mma_sync = sm80::claims(options.config);
    if (options.sm_count > 0) facts.sm_count = options.sm_count;
    return facts;
}

Explanation explain(const Input& x, const PackedView& w, const LinearOptions& given) {
    const LinearOptions options = with_tuning(x, w, given);
    Explanation result = explain_call(route(x, w, options), x, w, options);
    if (options.config != given.config) {
        // The first clause is about the choice, and any others about the arithmetic.
        result.reason.replace(0, result.reason.find(';'), "tuned on this device");
    }
    return result;
}

Explanation explain(int64_t m, int64_t n, int64_t k, Format format, const ExplainOptions& options) {
    check_weight_shape("w", format, n, k);
    const bool on_cpu = plain_name(options.target) == "cpu";
    const gpu::Facts facts = on_cpu ? gpu::Facts{} : imagined_gpu(options);
    PackedView w{nullptr,
                 format,
                 n,
                 k,
                 on_cpu ? Device::cpu() : Device::cuda(),
                 resolve_activations(format, k, options.activations)};
    w.order = order_of(w, facts.target);
    const bool is_f16 =
        options.activations == Format::fp16 || (!options.activations && format == Format::fp16);
    const ConstMatrixView x{nullptr, is_f16 ? DType::f16 : DType::bf16, m, k, w.device};
    const LinearOptions forced{.fast_accumulation = options.fast_accumulation,
                               .config = options.config};
    return explain_call(route(x, w, forced, facts), x, w, forced);
}

}  // namespace tilewright
