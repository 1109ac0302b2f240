#include <algorithm>

#include "gpu/launch.cuh"
#include "moe/backends.hpp"
#include "tilewright/kernels/moe.cuh"

namespace tilewright::detail::gpu {

using namespace mixture;

void run(const Gather& gather, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const int share = int(ceil_div(gather.out.rows, facts(queue.device).sm_count));
    // Small blocks leave room for the product's to start beside them.
    const int threads = share > 4 ? max_gather_threads : max_gather_threads / 4;
    launch(reinterpret_cast<const void*>(gather_kernel),
           {int(ceil_div(gather.out.rows, share)), threads}, {&gather, &share}, queue);
}

void run(const Combine& combine, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const auto kernel = combine.results.type == DType::bf16 ? combine_kernel<DType::bf16>
                                                            : combine_kernel<DType::f16>;
    const int threads = std::min(round_up(combine.pieces(), 32), max_combine_threads);
    launch(reinterpret_cast<const void*>(kernel), {int(combine.y.rows), threads}, {&combine},
           queue);
}

}  // namespace tilewright::detail::gpu
