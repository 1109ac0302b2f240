// What every header needs, without a standard header under NVRTC.
#pragma once

#if defined(__CUDACC__)
#define TILEWRIGHT_HOST_DEVICE __host__ __device__
#define TILEWRIGHT_DEVICE __device__ __forceinline__
#else
#define TILEWRIGHT_HOST_DEVICE
#endif

#if !defined(__CUDACC_RTC__)
#include <cstdint>
#endif

namespace tilewright {

#if defined(__CUDACC_RTC__)
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned int;
using int64_t = long long;
using uint64_t = unsigned long long;
#else
using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;
#endif

/// Division rounded up, for a >= 0 and b > 0.
template <class A, class B>
TILEWRIGHT_HOST_DEVICE constexpr auto ceil_div(A a, B b) {
    return (a + b - 1) / b;
}

/// The least multiple of b that is at least a.
template <class A, class B>
TILEWRIGHT_HOST_DEVICE constexpr auto round_up(A a, B b) {
    return ceil_div(a, b) * b;
}

}  // namespace tilewright
