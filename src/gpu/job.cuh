// Runs a job on a GPU.
#pragma once

#include <algorithm>

#include "gpu/scope.cuh"

namespace tilewright::detail::gpu {

inline constexpr int job_threads = 256;

template <class Work>
__global__ __launch_bounds__(job_threads, 1) void job_kernel(const Work work, int64_t count) {
    for (int64_t item = int64_t(blockIdx.x) * job_threads + threadIdx.x; item < count;
         item += int64_t(gridDim.x) * job_threads) {
        work(item);
    }
}

template <class... Works>
void launch_job(const std::variant<Works...>& job, const Queue& queue) {
    const DeviceScope scope(queue.device);
    std::visit(
        [&]<class Work>(const Work& work) {
            const int64_t count = work.count();
            if (count == 0) return;
            const int blocks = int(std::min<int64_t>(ceil_div(count, job_threads), 1 << 20));
            job_kernel<Work><<<blocks, job_threads, 0, queue.stream>>>(work, count);
            check(cudaGetLastError(), "launching a kernel");
        },
        job);
}

}  // namespace tilewright::detail::gpu
