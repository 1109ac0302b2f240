// A block's dynamic shared memory, and arriving at one of its barriers without waiting.
#pragma once

#include "tilewright/target/config.hpp"

namespace tilewright {

/// Counts this warp among the `threads` of a `sync_threads` with the same id, and goes on.
TILEWRIGHT_DEVICE void arrive_threads(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

namespace detail {

/// The dynamic shared memory that the launch asked for.
TILEWRIGHT_DEVICE uint32_t dynamic_shared_bytes() {
    uint32_t bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    return bytes;
}

}  // namespace detail
}  // namespace tilewright
