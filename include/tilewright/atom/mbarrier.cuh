// Barriers in shared memory that count both threads and the bytes of asynchronous copies.
#pragma once

#include "tilewright/target/feature.hpp"

namespace tilewright {

/// The 32-bit address that shared-memory instructions take.
TILEWRIGHT_DEVICE uint32_t shared_address(const void* pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

/// A handle to 8 aligned bytes of this CTA's shared memory.
struct Mbarrier {
    static constexpr int bytes = 8;
    uint32_t address;

    /// A phase completes after that many arrivals, once the expected bytes have landed.
    TILEWRIGHT_DEVICE void init(int arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                     : "memory");
    }

    TILEWRIGHT_DEVICE void arrive() const {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }

    /// Arrives, and holds the phase open until copies have delivered that many more bytes.
    template <Feature feature = Feature::cp_async_bulk>
    TILEWRIGHT_DEVICE void arrive_expecting(int copied_bytes) const {
        require<feature>();
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(copied_bytes)
                     : "memory");
    }

    /// Waits for the phase of that parity to complete. On a new barrier, parity 1 passes at once.
    template <Feature feature = Feature::mbarrier_try_wait>
    TILEWRIGHT_DEVICE void wait(uint32_t parity) const {
        require<feature>();
        asm volatile(
            "{\n.reg .pred done;\n"
            "again:\n"
            "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again;\n}" ::"r"(address),
            "r"(parity)
            : "memory");
    }
};

/// Orders `init` before the CTA or cluster barrier that publishes it.
template <Feature feature = Feature::clusters>
TILEWRIGHT_DEVICE void fence_mbarrier_init() {
    require<feature>();
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

}  // namespace tilewright
