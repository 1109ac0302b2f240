#include "gemm/family.hpp"

namespace tilewright::detail {
namespace {

/// The most neighbours, up to 4, that make aligned accesses in every row of every group.
int aligned_run(const ConstMatrixView& matrix, int64_t group_stride) {
    const auto first =
        int64_t(reinterpret_cast<uintptr_t>(matrix.data) * 8 / info(matrix.type).bits);
    const int64_t all = first | matrix.cols | matrix.row_stride | group_stride | 4;
    return matrix.col_stride == 1 && matrix.row_stride < 1 << 30 ? int(all & -all) : 1;
}

int short_run(const Epilogue& e) {
    if (info(e.y.type).bits != 16 || e.activation != Activation::none) return 0;
    const int run = aligned_run(e.y, e.y_stride);
    return e.beta == 0 ? run : e.c.type == e.y.type ? lesser(run, aligned_run(e.c, e.c_stride)) : 0;
}

}  // namespace

GemmParams make_params(const Gemm& gemm, const Plan& plan, OperandScales x, OperandScales w,
                       Steps& steps) {
    const Epilogue& epilogue = gemm.epilogue;
    return {.m = int(gemm.m()),
            .n = int(gemm.n()),
            .schedule = plan.schedule,
            .matrix_row_tiles = int(plan.schedule.row_tiles / gemm.batches),
            .experts = gemm.experts,
            .workspace = steps.take(plan.tiling->cluster_size * plan.reduce_bytes()),
            .x_scales = x,
            .w_scales = w,
            .epilogue = epilogue,
            .y_run = aligned_run(epilogue.y, epilogue.y_stride),
            .short_run = short_run(epilogue)};
}

Launch::Launch(const Gemm& gemm, const Plan& plan) {
    static constexpr StoreToY store;
    const Tiling& t = *plan.tiling;
    kernel = gemm.custom ? gemm.custom->find_kernel(plan.problem.family->name, t.types, t.shape)
                         : t.kernel;
    function = gemm.custom ? gemm.custom->function : &store;
    shape = {plan.schedule.blocks * t.cluster_size, t.threads, t.shared_bytes,
             greater(plan.schedule.cluster, t.cluster_size)};
}

void Launch::operator()(const void* params, const Queue& queue) const {
    gpu::launch(kernel, shape, {params, function}, queue);
}

}  // namespace tilewright::detail
