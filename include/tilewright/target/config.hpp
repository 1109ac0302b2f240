// What every header needs, without a standard header under NVRTC.
#pragma once

#if defined(__CUDACC__)
#define TILEWRIGHT_HOST_DEVICE __host__ __device__
#define TILEWRIGHT_DEVICE __device__ __forceinline__
#else
#define TILEWRIGHT_HOST_DEVICE
#endif
#define TILEWRIGHT_CONSTEXPR TILEWRIGHT_HOST_DEVICE constexpr

#if !defined(__CUDACC_RTC__)
#include <cstdint>
#include <initializer_list>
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

namespace detail {

template <class T>
TILEWRIGHT_CONSTEXPR T lesser(T a, T b) {
    return b < a ? b : a;
}

template <class T>
TILEWRIGHT_CONSTEXPR T greater(T a, T b) {
    return a < b ? b : a;
}

TILEWRIGHT_CONSTEXPR bool is_power_of_two(int64_t x) { return x > 0 && (x & (x - 1)) == 0; }

template <class A, class B>
inline constexpr bool same_type = false;
template <class A>
inline constexpr bool same_type<A, A> = true;

template <bool first, class First, class Second>
struct Conditional {
    using Type = First;
};
template <class First, class Second>
struct Conditional<false, First, Second> {
    using Type = Second;
};

template <bool first, class First, class Second>
using Either = typename Conditional<first, First, Second>::Type;

template <int... i>
struct Indices {
    using Even = Indices<i..., int(sizeof...(i)) + i...>;
    using Odd = Indices<i..., int(sizeof...(i)) + i..., 2 * int(sizeof...(i))>;
};

/// Indices<0, ..., count - 1>.
template <int count>
TILEWRIGHT_CONSTEXPR auto indices() {
    if constexpr (count == 0) {
        return Indices<>{};
    } else if constexpr (count % 2 == 0) {
        return typename decltype(indices<count / 2>())::Even{};
    } else {
        return typename decltype(indices<count / 2>())::Odd{};
    }
}

}  // namespace detail

}  // namespace tilewright
