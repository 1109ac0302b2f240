// Puts the planner's choice into words.
#include "tilewright/gemm/explain.hpp"

#include <cmath>

#include "checks.hpp"
#include "cpu/linear.hpp"
#include "route.hpp"
#include "tilewright/target/parse.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr int h100_sm_count = 132;
constexpr int max_sm_count = 1024;

Candidate describe(const Call& call, const sm90::Plan& plan) {
    const int tokens = sm90::tiles[plan.config.tile].tokens;
    return {.config = plan.config.name(),
            .summary = plan.summary(),
            .instruction = wgmma_atom(tokens, call.problem.type, Storage::registers).ptx().c_str(),
            .shared_bytes = plan.shared.bytes,
            .workspace_bytes = call.realigned_bytes + plan.workspace_bytes,
            .estimated_us = plan.estimated_us};
}

Explanation explain_plain(const Call& call) {
    const char* reason =
        call.is_empty() ? "an extent is 0, so there is nothing to multiply"
        : call.target.has(Feature::wgmma)
            ? "these weights' scales span more than a 16-bit operand holds, so the slower exact "
              "kernel runs"
            : "there is no tensor-core kernel for this target yet, so the slower exact kernel runs";
    return {
        to_string(call.target),
        reason,
        {{.config = plain_config,
          .summary = join("one thread for each row and ", PanelLinear::tokens, " tokens, in fp32"),
          .instruction = "fma.rn.f32"}}};
}

Explanation explain_call(const Call& call, std::string_view config) {
    if (call.route == Route::cpu) return cpu::explain(call.problem.m, call.problem.k, config);
    if (call.route == Route::plain) return explain_plain(call);

    Explanation result{to_string(call.target), "forced by config", {}};
    const Candidate chosen = describe(call, sm90::choose_plan(call.problem, config));
    result.candidates.push_back(chosen);
    for (const sm90::Plan& plan : sm90::ranked_plans(call.problem)) {
        if (plan.config.name() != chosen.config) result.candidates.push_back(describe(call, plan));
    }
    if (config.empty()) {
        result.reason = join("the lowest estimated time of ", result.candidates.size(),
                             " candidates on ", call.problem.sm_count, " SMs");
    }
    if (call.realigned_bytes > 0) {
        result.reason += "; x is first copied, as its rows are not dense and 16-byte aligned";
    }
    return result;
}

}  // namespace

Explanation explain(const ConstMatrixView& x, const PackedView& w, const LinearOptions& options) {
    return explain_call(route(x, w, options), options.config);
}

Explanation explain(int64_t m, int64_t n, int64_t k, Format format, const ExplainOptions& options) {
    check_activations({nullptr, options.activations, m, k});
    check_weight_shape("w", format, n, k);
    if (options.sm_count < 0 || options.sm_count > max_sm_count) {
        fail("sm_count is ", options.sm_count, ", but the limits are 1 and ", max_sm_count);
    }
    Call call{Route::cpu, {m, n, k, format, options.activations, h100_sm_count}, sm90::hopper, 0};
    if (plain_name(options.target) == "cpu") return explain_call(call, options.config);

    if (!options.target.empty()) {
        // Whatever its suffix, a target stands for the GPU that has all of its instructions.
        const Target named = parse_target(options.target);
        call.target = Target::of_device(named.sm / 10, named.sm % 10);
        if (!named.known()) {
            fail("target is ", to_string(named),
                 ", which is unknown: `tilewright targets` lists all");
        }
    }
    if (gpu::device_count() > 0) {
        const gpu::Facts here = gpu::hardware(Device::cuda(0));
        if (options.target.empty()) call.target = here.target;
        if (call.target == here.target) call.problem.sm_count = here.sm_count;
    }
    if (options.sm_count > 0) call.problem.sm_count = options.sm_count;
    const bool is_fast = call.target.has(Feature::wgmma) && sm90::has_decoder(format);
    if (!is_fast) check_plain_config(options.config);
    call.route = is_fast && !call.is_empty() ? Route::sm90 : Route::plain;
    return explain_call(call, options.config);
}

}  // namespace tilewright
