// One way to refuse bad input, in constant expressions, on the host and on the device.
#pragma once

#include "tilewright/target/config.hpp"

#if !defined(__CUDACC_RTC__)
#include "tilewright/target/error.hpp"
#endif

namespace tilewright::detail {

/// Not constexpr: a constant expression that gets here is one compile error, which quotes the call.
[[noreturn]] TILEWRIGHT_HOST_DEVICE inline void refuse([[maybe_unused]] const char* why) {
#if defined(__CUDA_ARCH__)
    __trap();
    __builtin_unreachable();
#else
    throw Error(why);
#endif
}

/// `refuse` within a mainloop. In a kernel it fails the launch with a misaligned store: ptxas keeps
/// code that can reach a trap to the registers that it had before grow_registers, and spills the
/// rest.
TILEWRIGHT_HOST_DEVICE inline void fail_launch([[maybe_unused]] const char* why) {
#if defined(__CUDA_ARCH__)
    __stcg(reinterpret_cast<unsigned*>(1), 0u);
#else
    refuse(why);
#endif
}

}  // namespace tilewright::detail

// A macro, so that the line which the compiler quotes is the one with the message.
#define TILEWRIGHT_CHECK(condition, why) \
    if (!(condition)) ::tilewright::detail::refuse(why)
#define TILEWRIGHT_LOOP_CHECK(condition, why) \
    if (!(condition)) ::tilewright::detail::fail_launch(why)
