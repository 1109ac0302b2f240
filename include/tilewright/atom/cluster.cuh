// The CTAs of a cluster: their barrier, and each other's shared memory.
#pragma once

#include "tilewright/atom/mbarrier.cuh"

namespace tilewright {

template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE int cluster_rank() {
    require<feature>();
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

/// A barrier among the cluster's threads that have not exited, which publishes their writes.
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE void cluster_sync() {
    require<feature>();
    asm volatile("barrier.cluster.arrive;" ::: "memory");
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// The address of the same shared memory in another CTA, which must not exit while it is used.
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE uint32_t cluster_address(uint32_t address, int rank) {
    require<feature>();
    uint32_t remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}

namespace detail {

/// The two halves of a `cluster_sync` that publishes only shared memory, which spares a fence
/// across the whole GPU.
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE void cluster_arrive_shared() {
    require<feature>();
    asm volatile(
        "fence.release.sync_restrict::shared::cta.cluster;\n"
        "barrier.cluster.arrive.relaxed;" ::
            : "memory");
}
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE void cluster_wait() {
    require<feature>();
    asm volatile("barrier.cluster.wait;" ::: "memory");
}
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE void cluster_sync_shared() {
    cluster_arrive_shared<feature>(), cluster_wait<feature>();
}

/// Arrives on another CTA's copy of the barrier, to say that a buffer is free.
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE void arrive_at(Mbarrier barrier, int rank) {
    require<feature>();
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(
                     cluster_address<feature>(barrier.address, rank))
                 : "memory");
}

/// Writes to any CTA of the cluster, and counts 16 bytes on that CTA's barrier. Both addresses
/// come from `cluster_address`.
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE void store_async(uint32_t remote, const float4& v, Mbarrier signal) {
    require<feature>();
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
        " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(remote),
        "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "r"(signal.address)
        : "memory");
}

}  // namespace detail
}  // namespace tilewright
