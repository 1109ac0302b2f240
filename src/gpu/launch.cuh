// Launches of kernels that are chosen at run time.
#pragma once

#include "gpu/scope.cuh"

namespace tilewright::detail::gpu {

struct LaunchShape {
    int blocks, threads;
    int shared_bytes = 0;
    int cluster = 0;
    int rows = 1;  ///< of `threads` threads in a block
    bool shares_sms =
        false;  ///< with the next kernel, whatever its size; the same in each launch of a kernel
};

/// On the current device, which must be the queue's. Where the GPU and the queue let it, the kernel
/// starts while the one before it still runs, so there it must call wait_for_prior_kernels.
void launch(const void* kernel, LaunchShape shape, std::initializer_list<const void*> arguments,
            const Queue& queue);

}  // namespace tilewright::detail::gpu
