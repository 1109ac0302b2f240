#include "native/linear.hpp"

#include "call.hpp"
#include "matmul/backends.hpp"
#include "native/launch.hpp"
#include "packed_map.hpp"
#include "text.hpp"

namespace tilewright::detail::native {
namespace {

Weights weights_at(const PackedView& w, void* data) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(data) + PackedMap(w).table_bytes();
    return {w.format, w.rows, w.cols, reinterpret_cast<uint8_t*>(address)};
}

Format operand_format(const Input& x, const PackedView& w) {
    if (x.quantized) return x.quantized->format;
    return w.activations.value_or(x.plain.type == DType::f16 ? Format::fp16 : Format::bf16);
}

Candidate describe(const Plan& plan) {
    return {plan.name(),
            plan.summary(),
            plan.tiling->instruction,
            plan.tiling->shared_bytes,
            std::size_t(plan.workspace_bytes),
            plan.estimated_us};
}

}  // namespace

bool suits(const PackedView& w, Target target) {
    const bool is_plain = info(w.format).scaling == Scaling::none;
    return w.rows > 0 && w.cols > 0 && (w.activations || is_plain) &&
           find_pairing(w.activations.value_or(w.format), w.format, target) >= 0;
}

void pack(const ConstQuantizedView& q, const PackedView& w, void* data, const Queue& queue) {
    const Weights to = weights_at(w, data);
    queue.clear(to.data, to.bytes());
    gpu::run_native_job(PadCodes{q.codes, to.data, to.row_bytes()}, queue);
    if (has_byte_scales(w.format)) gpu::tile_scales({q.scales, to.block_scales().data}, queue);
    if (has_float_scales(w.format)) {
        ConstMatrixView by_row = q.scales;
        if (by_row.rows == 1) by_row.row_stride = 0;
        queue.run(Convert{by_row, {to.row_scales(), DType::f32, w.rows, 1}});
    }
}

void unpack(const PackedView& w, const QuantizedView& out, const Queue& queue) {
    const Weights from = weights_at(w, w.data);
    queue.run(CopyCodes{from.codes(w.device), out.codes});
    if (has_byte_scales(w.format)) {
        const uint8_t* tiled = from.block_scales().data;
        gpu::run_matmul_job(
            UntileScales{scale_128x4_view(tiled, w.rows, from.scale_cols()), out.scales}, queue);
    }
    if (has_float_scales(w.format)) {
        queue.run(Convert{{from.row_scales(), DType::f32, w.rows, 1}, out.scales});
    }
}

Linear::Linear(const Input& x, const PackedView& w, const LinearOptions& options, gpu::Facts facts)
    : w_(w), target_(facts.target), forced_(!options.config.empty()) {
    const Format format = operand_format(x, w);
    const int pairing = find_pairing(format, w.format, target_);
    if (pairing < 0) {
        obstacle_ = join("no instruction multiplies ", info(format).name, " by ",
                         info(w.format).name, " as they are packed");
    } else if (pairings[pairing].pads_w() && reinterpret_cast<uintptr_t>(w.data) % 32 != 0) {
        obstacle_ = "TMA reads these weights only at a multiple of 32 bytes";
    } else {
        plan_ = choose_plan({x.rows(), w.rows, w.cols, family_of(target_), pairing, facts.sm_count,
                             w.experts, 1, options.batch_invariant},
                            options.config);
    }
    if (!plan_ && forced_ && plain_name(options.config) != plain_config) {
        fail("config is ", detail::quoted(options.config), ", but this call runs only as '",
             plain_config, "'");
    }
}

void Linear::run(const ConstQuantizedView& x, const Experts& experts, const ConstMatrixView& bias,
                 const Epilogue& epilogue, Scratch& scratch, const Queue& queue) const {
    const Weights w = weights_at(w_, w_.data);
    const int64_t expert_floats = experts.bytes / int64_t(sizeof(float));
    const Factors global_scales{PackedMap(w_).global_scales(w_.data), 1, expert_floats};
    if (!plan_) {
        if (scratch.is_counting()) return;
        gpu::run_native_job(PlainProduct{x, w, global_scales, experts, bias, epilogue}, queue);
        return;
    }
    Operand tokens = prepare(x, false, scratch, queue);
    if (scratch.is_counting()) return;

    auto* own = static_cast<uint8_t*>(scratch.matrix(DType::u8, 0, 0, queue.device).data);
    Operand weights{w.format, w.codes(queue.device), std::max(experts.count, 1), experts.bytes};
    weights.global_scales = global_scales;
    if (has_float_scales(w.format)) weights.row_scales = {w.row_scales(), 1, expert_floats};
    if (has_byte_scales(w.format)) {
        weights.block_scales = w.block_scales().data;
        weights.scale_block_rows = ceil_div(w.rows, scale_block_rows);
        tile_scales({x.scales, own, plan_->tiling->tokens, plan_->schedule.token_tiles, experts},
                    tokens, queue);
    }
    gpu::launch_native(
        *plan_, {tokens, weights, experts, {epilogue, bias}, own + plan_->x_scale_bytes}, queue);
}

Explanation Linear::explain() const {
    if (!plan_) {
        return {to_string(target_),
                join(obstacle_, ", so the slower exact kernel runs"),
                {{plain_config, "one thread for each token and two rows, in fp32", "fma.rn.f32"}}};
    }
    Explanation result{to_string(target_), "forced by config", {describe(*plan_)}};
    for (const Plan& plan : ranked_plans(plan_->problem)) {
        if (plan.name() != plan_->name()) result.candidates.push_back(describe(plan));
    }
    if (!forced_) {
        result.reason =
            join("the lowest estimated time of ", result.candidates.size(), " candidates on ",
                 plan_->problem.sm_count, " SMs, by a model that no timing has checked");
    }
    result.reason += "; the tensor cores take both operands in their own formats";
    return result;
}

}  // namespace tilewright::detail::native
