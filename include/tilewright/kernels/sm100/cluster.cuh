// What the tcgen05 kernels share: the tensor memory of a cluster of one CTA or a pair, and the ways
// in which a pair reports to its first CTA, the leader.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/atom/tensor_memory.cuh"
#include "tilewright/kernels/operands/source.cuh"
#include "tilewright/kernels/sm100/tiles.hpp"
#include "tilewright/pipeline/ring.cuh"

namespace tilewright::detail::sm100 {

extern __shared__ __align__(1024) uint8_t shared[];

/// A whole warp arrives once.
template <int cluster_size>
TILEWRIGHT_DEVICE void arrive_at_leader(Mbarrier barrier) {
    __syncwarp();
    if (elect_one()) cluster_size > 1 ? arrive_at(barrier, 0) : barrier.arrive();
    __syncwarp();
}

/// The barrier for `load_box`, at which the leader expects the bytes of the whole cluster.
template <int cluster_size>
TILEWRIGHT_DEVICE Mbarrier expect_at_leader(Mbarrier full, int bytes) {
    if (blockIdx.x % cluster_size == 0) full.arrive_expecting(bytes);
    if constexpr (cluster_size > 1) full.address = cluster_address(full.address, 0);
    return full;
}

/// The base of a kernel's CTA.
template <class K>
struct Allocation {
    /// Where in shared memory the address of the columns is written, and that address.
    static constexpr int allocation_offset = control_bytes - 4;
    static TILEWRIGHT_DEVICE uint32_t allocation() {
        return warp_uniform(*reinterpret_cast<const int*>(shared + allocation_offset));
    }

    /// Arrives in every CTA of the cluster, once this thread's MMAs have finished.
    static TILEWRIGHT_DEVICE void commit(Mbarrier done) {
        K::cluster_size > 1 ? K::Memory::commit(done, 0b11) : K::Memory::commit(done);
    }

    /// A barrier of the whole cluster, which also hands over tensor memory.
    static TILEWRIGHT_DEVICE void sync() {
        K::Memory::fence_before_sync();
        K::cluster_size > 1 ? cluster_sync_shared() : __syncthreads();
        K::Memory::fence_after_sync();
    }
};

/// Sets up the barriers, the table of experts and the tensor memory, which `mma_warp` owns, for as
/// long as every warp runs its `role()`.
template <class K, class Cta, class Role>
TILEWRIGHT_DEVICE void run_roles(const Cta& cta, int warp, int mma_warp, Role role) {
    if (warp == 1 && elect_one()) cta.init_barriers();
    __syncwarp();
    if constexpr (K::cluster_size > 1) cta.sync();  // a pair allocates together, so both must run
    if (warp == mma_warp) {
        K::Memory::template allocate<K::columns>(shared_address(shared) + cta.allocation_offset);
        K::Memory::relinquish();
    } else if (warp == 0 && cta.p.experts.count > 0) {
        wait_for_prior_kernels();
        cta.places.fill();
    }
    cta.sync();
    launch_dependents();  // no sooner, or they might take the tensor memory and then wait for us
    role();
    __syncwarp();
    cta.sync();
    if (warp == mma_warp) K::Memory::template free<K::columns>(cta.allocation());
}

}  // namespace tilewright::detail::sm100
