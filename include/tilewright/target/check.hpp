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

}  // namespace tilewright::detail

// A macro, so that the line which the compiler quotes is the one with the message.
#define TILEWRIGHT_CHECK(condition, why) \
    if (!(condition)) ::tilewright::detail::refuse(why)
