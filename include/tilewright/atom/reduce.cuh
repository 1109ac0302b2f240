// Reductions of a fragment's rows or columns. The partition says which values and lanes to combine.
#pragma once

#include "tilewright/atom/fragment.cuh"

namespace tilewright {

struct Plus {
    template <class T>
    TILEWRIGHT_DEVICE T operator()(T a, T b) const {
        return a + b;
    }
};

/// The larger one, or NaN if either is NaN.
struct Maximum {
    template <class T>
    TILEWRIGHT_DEVICE T operator()(T a, T b) const {
        if constexpr (detail::same_type<T, float> && detail::compiled_target.sm >= 80) {
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
            return a;
        } else {
            return a < b || b != b ? b : a;
        }
    }
};

namespace detail {

/// The calls are here because nvcc takes a gigabyte to parse each one that has `detail::` before it
/// and a dependent Partition as an argument.
template <Per per, class F, bool across_threads>
struct Reduction {
    static constexpr Partition partition = reduced(F::partition, per, across_threads);
    static constexpr int lanes = sharer_bits(F::partition, per);
    using Result = Fragment<typename F::Value, partition>;
};

}  // namespace detail

/// What `reduce<per>` gives for a fragment of type `F`.
template <Per per, class F>
using Reduced = typename detail::Reduction<per, F, true>::Result;

/// The first step of `reduce`, which needs no other thread: a row keeps one column for each thread
/// that shares it. A loop can add these up, and `reduce` their sum once.
template <Per per, detail::IsFragment F, class Combine>
TILEWRIGHT_DEVICE auto reduce_in_thread(const F& fragment, Combine combine) {
    static_assert(F::bits >= 32, "convert a fragment of a narrow type to float before reducing it");
    using Result = typename detail::Reduction<per, F, false>::Result;
    constexpr auto slots = detail::value_map_of<Reduced<per, F>::partition, F::partition>;
    static_assert(slots.exists, "this partition has no rows or columns to reduce");
    Result result = {};
    bool started[Result::count] = {};
#pragma unroll
    for (int i = 0; i < F::count; ++i) {
        const int slot = slots.source[i];
        result.set(slot, started[slot] ? combine(result[slot], fragment[i]) : fragment[i]);
        started[slot] = true;
    }
    return result;
}

/// One value for each row or column, which every thread that has part of it gets. Whole warps call
/// it, and `combine` is associative and commutative.
template <Per per, detail::IsFragment F, class Combine>
TILEWRIGHT_DEVICE Reduced<per, F> reduce(const F& fragment, Combine combine) {
    constexpr int lanes = detail::Reduction<per, F, true>::lanes;
    constexpr bool whole_warps = F::partition.threads() % 32 == 0;
    static_assert(lanes >= 0 && lanes < 32 && (whole_warps || lanes == 0),
                  "the threads that share a row or column must be lanes of one whole warp: store "
                  "the result of reduce_in_thread to shared memory, and combine it there");
    const auto own = reduce_in_thread<per>(fragment, combine);
    Reduced<per, F> result = {};
#pragma unroll
    for (int i = 0; i < result.count; ++i) {
        auto value = own[i];
#pragma unroll
        for (int lane = 1; lane < 32; lane *= 2) {
            if (lanes & lane) value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, lane));
        }
        result.set(i, value);
    }
    return result;
}

}  // namespace tilewright
