// Cluster launch control: a running cluster cancels one that has not started, and does its work.
#pragma once

#include "tilewright/atom/mbarrier.cuh"

namespace tilewright::detail {

inline constexpr int cancel_reply_bytes = 16;

/// One thread asks. The reply goes to the same aligned address in each of the cluster's CTAs, and
/// its bytes count toward `full` there. No request may follow one that was seen to fail.
template <int cluster_size>
TILEWRIGHT_DEVICE void try_cancel(uint32_t reply, Mbarrier full) {
    if constexpr (cluster_size > 1) {
        require<cluster_size ? Feature::clc_try_cancel_multicast : Feature{}>();
        asm volatile(
            "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
            ".multicast::cluster::all.b128 [%0], [%1];" ::"r"(reply),
            "r"(full.address)
            : "memory");
    } else {
        require<cluster_size ? Feature::clc_try_cancel : Feature{}>();
        asm volatile(
            "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128"
            " [%0], [%1];" ::"r"(reply),
            "r"(full.address)
            : "memory");
    }
}

/// The blockIdx.x of the cancelled cluster's first CTA, or -1 if the request failed.
template <Feature feature = Feature::clc_try_cancel>
TILEWRIGHT_DEVICE int cancelled_block(uint32_t reply) {
    require<feature>();
    int block = -1;
    asm volatile(
        "{\n.reg .b128 reply;\n.reg .pred cancelled;\n"
        "ld.shared.b128 reply, [%1];\n"
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 cancelled, reply;\n"
        "@cancelled clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %0, reply;\n}"
        : "+r"(block)
        : "r"(reply)
        : "memory");
    return block;
}

}  // namespace tilewright::detail
