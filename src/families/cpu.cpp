// The CPU's family. Its kernel multiplies x's values by panels, so `matmul` first puts w in those.
#include <algorithm>

#include "base/text.hpp"
#include "cpu/cpu.hpp"
#include "families/families.hpp"
#include "gemm/packed_map.hpp"

namespace tilewright::detail::cpu {
namespace {

int find_types(const Gemm& gemm) { return gemm.device().is_gpu() ? -1 : 0; }

std::vector<Tiling> tilings(const Problem&, int shape) {
    if (shape >= std::ssize(usable_kernels())) return {};
    const char* name = usable_kernels()[shape]->name;
    return {{name, join("tasks of ", task_tokens, " tokens x ", task_rows, " rows"), name}};
}

void add_unpacked(const Gemm& gemm, const Kernel& kernel, float* wide_x, Steps& steps) {
    Panels panels{gemm.w.format, gemm.n(), gemm.k(), nullptr, nullptr};
    panels.global_scales = steps.take<float>(panels.padded_rows());
    panels.words = steps.take<uint32_t>(ceil_div(panels.bytes(), 4));
    const Operand all_x = untiled(gemm.x, steps), all_w = untiled(gemm.w, steps);

    steps.add([=, &kernel](const Queue& queue) {
        for (int64_t batch = 0; batch < gemm.batches; ++batch) {
            const ConstQuantizedView w = all_w.of_batch(batch);
            if (batch == 0 || all_w.batch_stride != 0) {
                queue.run(PackPanels{w, panels});
                for (int64_t row = 0; row < panels.padded_rows(); ++row)
                    panels.global_scales[row] = row < w.rows() ? load_global_scale(w, row) : 0;
            }
            multiply(kernel, all_x.of_batch(batch), panels, true, wide_x, queue.threads,
                     gemm.epilogue, batch, 0);
        }
    });
}

void add_formatless(const Gemm& gemm, const Kernel& kernel, Steps& steps) {
    steps.add([=, &kernel](const Queue& queue) {
        for (int64_t batch = 0; batch < gemm.batches; ++batch) {
            multiply_plain(kernel, gemm.x.of_batch(batch).codes, gemm.w.of_batch(batch).codes,
                           queue.threads, gemm.epilogue, batch);
        }
    });
}

void add_steps(const Gemm& gemm, const Plan& plan, Steps& steps) {
    const Kernel& kernel = *usable_kernels()[plan.tiling->shape];
    if (gemm.w.is_formatless()) return add_formatless(gemm, kernel, steps);
    auto* wide_x = steps.take<float>(workspace_floats(gemm.m(), gemm.k()));
    if (!gemm.packed) return add_unpacked(gemm, kernel, wide_x, steps);
    const ConstMatrixView x = x_values(gemm, steps);
    const Panels w = PackedMap(*gemm.packed).panels(gemm.packed->data);
    steps.add([=, &kernel](const Queue& queue) {
        const Experts& experts = gemm.experts;
        const MatrixView& y = gemm.epilogue.y;
        const int m = int(x.rows);
        int begin = experts.count > 0 ? experts.clamped(0, m) : 0;
        queue.run(Fill{sub_matrix(y, 0, 0, begin, y.cols), 0});
        for (int expert = 0; expert < std::max(experts.count, 1); ++expert) {
            const int end = experts.count > 0 ? std::max(begin, experts.clamped(expert + 1, m)) : m;
            multiply(kernel, plain_operand(sub_matrix(x, begin, 0, end - begin, x.cols)),
                     experts.of(expert, w), false, wide_x, queue.threads, gemm.epilogue, expert,
                     begin);
            begin = end;
        }
        queue.run(Fill{sub_matrix(y, begin, 0, m - begin, y.cols), 0});
    });
}

std::string notes(const Gemm& gemm, const Plan&) {
    return gemm.config.empty() ? "; it has the widest vectors of this CPU" : "";
}

}  // namespace

constinit const Family family{"cpu", find_types, kernel_count, tilings, add_steps, notes};

}  // namespace tilewright::detail::cpu
