// Refuses bad input within a main loop, where a trap would slow the kernel even if it never ran.
#pragma once

#include "tilewright/target/check.hpp"

namespace tilewright::detail {

/// Throws on the host. In a kernel it fails the launch with a misaligned store: ptxas keeps code
/// that can reach a trap to the registers that it had before grow_registers, and spills the rest.
TILEWRIGHT_HOST_DEVICE inline void fail_launch([[maybe_unused]] const char* why) {
#if defined(__CUDA_ARCH__)
    asm volatile("st.global.u32 [%0], 0;" ::"l"(uint64_t(1)));
#else
    refuse(why);
#endif
}

}  // namespace tilewright::detail

#define TILEWRIGHT_LOOP_CHECK(condition, why) \
    if (!(condition)) ::tilewright::detail::fail_launch(why)
