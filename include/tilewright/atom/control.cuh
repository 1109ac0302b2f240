// Roles within a CTA, and the overlap of one kernel with the next (PDL).
#pragma once

#include "tilewright/target/feature.hpp"

namespace tilewright {
namespace detail {

/// A value that all lanes agree on. The shuffle tells the compiler so, and what derives from it
/// then stays in uniform registers, where matrix descriptors must be.
TILEWRIGHT_DEVICE int warp_uniform(int value) { return __shfl_sync(0xFFFFFFFF, value, 0); }

/// PDL: lets the stream's next kernel start, if it was launched as a programmatic dependent.
TILEWRIGHT_DEVICE void launch_dependents() {
    if constexpr (enabled<Feature::griddepcontrol>)
        asm volatile("griddepcontrol.launch_dependents;");
}

/// PDL: waits until the stream's earlier kernels have finished and their writes are visible. On a
/// GPU without PDL, they have.
TILEWRIGHT_DEVICE void wait_for_prior_kernels() {
    if constexpr (enabled<Feature::griddepcontrol>)
        asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// Both, for a short kernel with nothing to do before its inputs are there.
TILEWRIGHT_DEVICE void follow_prior_kernels() { launch_dependents(), wait_for_prior_kernels(); }

/// The dynamic shared memory that the launch asked for.
TILEWRIGHT_DEVICE uint32_t dynamic_shared_bytes() {
    uint32_t bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    return bytes;
}

}  // namespace detail

/// The warp's number in a one-dimensional CTA.
TILEWRIGHT_DEVICE int warp_index() { return detail::warp_uniform(threadIdx.x / 32); }

/// True in one lane. The whole warp must call it.
template <Feature feature = Feature::elect_sync>
TILEWRIGHT_DEVICE bool elect_one() {
    require<feature>();
    uint32_t elected;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xFFFFFFFF;\nselp.u32 %0, 1, 0, p;\n}"
                 : "=r"(elected));
    return elected;
}

/// A barrier among `threads` threads, in whole warps. `__syncthreads` has id 0; the last is 15.
TILEWRIGHT_DEVICE void sync_threads(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Counts this warp among the `threads` of a `sync_threads` with the same id, and goes on.
TILEWRIGHT_DEVICE void arrive_threads(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// A warpgroup gives up registers, down to `count` a thread, for another to take.
template <int count, Feature feature = Feature::setmaxnreg>
TILEWRIGHT_DEVICE void shrink_registers() {
    require<feature>();
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count, Feature feature = Feature::setmaxnreg>
TILEWRIGHT_DEVICE void grow_registers() {
    require<feature>();
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

}  // namespace tilewright
