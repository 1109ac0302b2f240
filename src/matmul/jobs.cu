#include "gpu/job.cuh"
#include "matmul/backends.hpp"

namespace tilewright::detail::gpu {

void run_matmul_job(const MatmulJob& job, const Queue& queue) { launch_job(job, queue); }

}  // namespace tilewright::detail::gpu
