#include "families/dequant.hpp"

#include "base/text.hpp"
#include "gemm/packed_map.hpp"

namespace tilewright::detail::dequant {

bool asks_for_mma_sync(const Gemm& gemm) {
    // For 2:4 weights and FP8 x, no GPU has a choice of family.
    if (gemm.packed && is_sparse(*gemm.packed) && gemm.packed->order == WeightOrder::slabs_fp8)
        return false;
    return plain_name(gemm.config).starts_with("mma");
}

int types_for(const Gemm& gemm, bool fast) {
    if (!gemm.packed || !is_slabs(gemm.packed->order)) return -1;
    const Order order = PackedMap(*gemm.packed).slab_weights(nullptr).order;
    // x in terms keeps its precision, and so must the weights.
    if (is_int4(order.format) && x_form(gemm).terms.count > 1) return find_types(order, DType::f32);
    return find_types(order, order.operand_bits == 8 ? DType::e4m3 : x_form(gemm).type,
                      fast && !order.sparse);
}

DequantParams make_params(const Gemm& gemm, const Plan& plan, QuantizeRows& job, ConstMatrixView& x,
                          Steps& steps) {
    const Weights w = PackedMap(*gemm.packed).slab_weights(gemm.packed->data);
    const bool is_fp8 = w.order.operand_bits == 8;
    job.settles &= is_fp8;
    const Staged staged = is_fp8 ? x_in_fp8(gemm, w.order, job, steps) : x_in_16_bits(gemm, steps);
    x = staged.codes;
    return {detail::make_params(gemm, plan, staged.scales,
                                {row_factors(w.row_factors, gemm.experts)}, steps),
            w, staged.terms, staged.tile_scales};
}

std::string notes(const Gemm& gemm, const Plan& plan) {
    const PackedView& w = *gemm.packed;
    const OperandTypes& types = operand_table.rows[plan.problem.types];
    const int terms = read_header(w).terms;
    std::string note;
    if (types.order().folds()) {
        note = join("; weights are folded into ", info(types.weight_operand()).name,
                    is_mx(w.format) || terms > 1 ? ", exactly" : ", which rounds them");
    } else if (types.operand != DType::e4m3 && (!gemm.x.is_plain() || w.activations)) {
        note =
            join("; ", to_string(gemm.gpu.code),
                 " has no instruction for this pairing, so quantized x takes the exact bf16 path");
    }
    if (terms > (types.spreads_by_blocks() ? 0 : 1)) {
        note += join("; the weights' scales spread widely, so they go ",
                     types.spreads_by_blocks() ? "block by block" : "in two terms");
    }
    if (types.splits) note += "; the weights are two bf16 terms";
    const auto [type, x_terms] = x_form(gemm);
    if (x_terms.count > 1) note += join("; x is ", x_terms.count, " ", info(type).name, " terms");
    if (gemm.x.is_plain() && x_terms.pitch == 0 && !has_aligned_rows(gemm.x.codes))
        note += "; x is first copied, as its rows are not dense and 16-byte aligned";
    return note;
}

double active_experts(const Problem& problem) {
    if (problem.experts == 0) return 1;
    return problem.experts * -std::expm1(-double(problem.m) / problem.experts);
}

double weight_bytes(const Problem& problem, Order order) {
    return double(ceil_div(problem.n, slab_rows)) *
           double(ceil_div(problem.k, order.chunk_depth())) * order.chunk_bytes();
}

double soft_max(double a, double b, double c) {
    return std::cbrt(a * a * a + b * b * b + c * c * c);
}

}  // namespace tilewright::detail::dequant
