#include <algorithm>

#include "gpu/launch.cuh"
#include "moe/backends.hpp"
#include "tilewright/kernels/moe.cuh"

namespace tilewright::detail::gpu {

using namespace mixture;

namespace {

template <class Step>
void make_rows(const Step& step, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const auto kernel = step.input_type() == DType::bf16 ? row_kernel<Step, DType::bf16>
                                                         : row_kernel<Step, DType::f16>;
    const int threads = std::min(round_up(Piece::count_in(step.y), 32), max_row_threads);
    launch(reinterpret_cast<const void*>(kernel), {int(step.y.rows), threads}, {&step}, queue);
}

}  // namespace

void run(const Gather& gather, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const int share = int(ceil_div(gather.out.rows, facts(queue.device).sm_count));
    // Small blocks leave room for the product's to start beside them.
    const int threads = share > 4 ? max_gather_threads : max_gather_threads / 4;
    launch(reinterpret_cast<const void*>(gather_kernel),
           {int(ceil_div(gather.out.rows, share)), threads}, {&gather, &share}, queue);
}

void run(const GateHalves& gate, const Queue& queue) { make_rows(gate, queue); }
void run(const Combine& combine, const Queue& queue) { make_rows(combine, queue); }

}  // namespace tilewright::detail::gpu
