// The family for empty products, and for GPUs before Ampere.
#include "base/text.hpp"
#include "families/families.hpp"
#include "gemm/packed_map.hpp"

namespace tilewright::detail::exact {
namespace {

int find_types(const Gemm& gemm) {
    return gemm.is_empty() || gemm.k() == 0 || !gemm.gpu.code.has(Feature::cp_async) ? 0 : -1;
}

std::vector<Tiling> tilings(const Problem&, int) {
    return {{"plain", "one thread for each token and two rows", "fma.rn.f32"}};
}

void add_steps(const Gemm& gemm, const Plan&, Steps& steps) {
    const auto& w = gemm.packed;
    steps.add_job(ExactGemm{w ? plain_operand(x_values(gemm, steps)) : untiled(gemm.x, steps),
                            untiled(gemm.w, steps), w ? PackedMap(*w).panels(w->data) : Panels{},
                            gemm.n(), gemm.batches, gemm.x.batch_stride, gemm.w.batch_stride,
                            gemm.experts, gemm.epilogue});
}

std::string notes(const Gemm& gemm, const Plan&) {
    return join(gemm.is_empty() || gemm.k() == 0 ? "; an extent is 0"
                                                 : "; tensor-core kernels start at sm_80",
                ", so the slower exact kernel runs");
}

}  // namespace

constinit const Family family{"exact", find_types, 1, tilings, add_steps, notes};

}  // namespace tilewright::detail::exact
