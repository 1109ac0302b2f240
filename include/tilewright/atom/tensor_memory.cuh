// Tensor memory: 128 lanes by 512 columns of 32-bit cells on each SM of sm_100 and sm_110. An
// address is `lane << 16 | column`. To move cells to and from registers, see copy.cuh.
#pragma once

#include "tilewright/atom/descriptor.hpp"
#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/target/feature.hpp"

namespace tilewright {

/// The operations on tensor memory. A kernel uses one `cta_group` throughout, its atom's. With 2,
/// both CTAs of a pair allocate and free, each after a cluster barrier.
template <int cta_group = 1>
struct TensorMemory {
    static_assert(cta_group == 1 || cta_group == 2, "set cta_group to 1, or to 2 for a pair");

    /// A whole warp waits for free columns, and their address is written to shared memory at
    /// `slot`.
    template <int columns>
    static TILEWRIGHT_DEVICE void allocate(uint32_t slot) {
        check<columns>();
        asm volatile("tcgen05.alloc.cta_group::%0.sync.aligned.shared::cta.b32 [%1], %2;"
                     :
                     : "n"(cta_group), "r"(slot), "n"(columns)
                     : "memory");
    }

    /// A whole warp promises that this CTA will allocate no more.
    static TILEWRIGHT_DEVICE void relinquish() {
        check();
        asm volatile(
            "tcgen05.relinquish_alloc_permit.cta_group::%0.sync.aligned;" ::"n"(cta_group));
    }

    /// A whole warp frees the columns, after every access has finished and before the kernel ends.
    template <int columns>
    static TILEWRIGHT_DEVICE void free(uint32_t address) {
        check<columns>();
        asm volatile("tcgen05.dealloc.cta_group::%0.sync.aligned.b32 %1, %2;"
                     :
                     : "n"(cta_group), "r"(address), "n"(columns)
                     : "memory");
    }

    /// One thread starts to copy a 512-byte CTA of 128x4 scales from shared memory to 4 columns.
    /// It is at `from + offset`, and copies with the same `from` share the work on their
    /// descriptors.
    static TILEWRIGHT_DEVICE void copy_scales(uint32_t to, uint32_t from, uint32_t offset = 0) {
        check();
        constexpr SharedLayout block = shared_tile(SwizzleMode::none, Major::k, 8, {32, 16});
        const uint64_t first = matrix_descriptor<block, MmaInstruction::tcgen05>(from);
        asm volatile("tcgen05.cp.cta_group::%0.32x128b.warpx4 [%1], %2;"
                     :
                     : "n"(cta_group), "r"(to),
                       "l"(first >> 32 << 32 | (uint32_t(first) + offset / 16))
                     : "memory");
    }

    /// One thread starts to copy a K-major tile of 128 rows by `words` words, a row to each lane.
    template <SharedLayout tile, int words>
    static TILEWRIGHT_DEVICE void copy_rows(uint32_t to, uint32_t from) {
        check();
        constexpr int step = tile.mode == SwizzleMode::none ? 4 : 8;
        const uint64_t first = matrix_descriptor<tile, MmaInstruction::tcgen05>(from);
#pragma unroll
        for (int word = 0; word < words; word += step) {
            asm volatile("tcgen05.cp.cta_group::%0.128x%1b [%2], %3;"
                         :
                         : "n"(cta_group), "n"(32 * step), "r"(to + word),
                           "l"(first + detail::unswizzled_byte_at<tile>(0, word) / 16)
                         : "memory");
        }
    }

    /// Arrives once on `done` when this thread's earlier MMAs and copies have finished.
    static TILEWRIGHT_DEVICE void commit(Mbarrier done) {
        check();
        asm volatile("tcgen05.commit.cta_group::%0.mbarrier::arrive::one.shared::cluster.b64 [%1];"
                     :
                     : "n"(cta_group), "r"(done.address)
                     : "memory");
    }

    /// Commits to `done` in each CTA of the cluster that `ranks` has a bit for.
    static TILEWRIGHT_DEVICE void commit(Mbarrier done, uint16_t ranks) {
        check();
        asm volatile(
            "tcgen05.commit.cta_group::%0.mbarrier::arrive::one.shared::cluster.multicast::cluster"
            ".b64 [%1], %2;"
            :
            : "n"(cta_group), "r"(done.address), "h"(ranks)
            : "memory");
    }

    /// A whole warp waits for its tcgen05_ld copies, or for its tcgen05_st copies.
    static TILEWRIGHT_DEVICE void wait_loads() {
        check();
        asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
    }
    static TILEWRIGHT_DEVICE void wait_stores() {
        check();
        asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory");
    }

    /// The two fences go on either side of a barrier that hands tensor memory to another thread.
    static TILEWRIGHT_DEVICE void fence_before_sync() {
        check();
        asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
    }
    static TILEWRIGHT_DEVICE void fence_after_sync() {
        check();
        asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
    }

private:
    template <int columns = 32>
    static TILEWRIGHT_DEVICE void check() {
        static_assert(detail::is_power_of_two(columns) && columns >= 32 && columns <= 512,
                      "ask for 32, 64, 128, 256 or 512 columns of tensor memory");
        require<cta_group ? Feature::tcgen05_alloc : Feature{}>();  // dependent, so checked on use
    }
};

}  // namespace tilewright
