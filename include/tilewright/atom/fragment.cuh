// A thread's share of a tile in registers, which knows the element that each of its values is.
//
// No function here deduces a Partition from a type, because NVRTC cannot.
#pragma once

#include "tilewright/atom/scalar.cuh"
#include "tilewright/format/element.hpp"
#include "tilewright/layout/broadcast.hpp"
#include "tilewright/layout/view.hpp"

namespace tilewright {

/// `Fragment<float, Mma::c> acc = {};` is an accumulator of zeros.
template <class T, Partition held>
struct Fragment {
    using Value = T;
    static constexpr Partition partition = held;
    static constexpr int count = held.values(), bits = detail::Element<T>::bits;

    /// The values in the partition's order. Narrow types fill words, low bits first.
    detail::Either<(bits < 32), uint32_t, T>
        registers[bits < 32 ? ceil_div(count * bits, 32) : count];

    static TILEWRIGHT_DEVICE Fragment filled(T value) {
        Fragment result = {};
#pragma unroll
        for (int i = 0; i < count; ++i) result.set(i, value);
        return result;
    }

    TILEWRIGHT_DEVICE T operator[](int i) const {
        if constexpr (bits < 32) {
            return detail::Element<T>::from_code(registers[i * bits / 32] >> i * bits % 32 & mask);
        } else {
            return registers[i];
        }
    }

    TILEWRIGHT_DEVICE void set(int i, T value) {
        if constexpr (bits < 32) {
            const int shift = i * bits % 32;
            uint32_t& word = registers[i * bits / 32];
            word = (word & ~(mask << shift)) | (detail::Element<T>::code(value) & mask) << shift;
        } else {
            registers[i] = value;
        }
    }

private:
    static constexpr uint32_t mask = (1u << bits % 32) - 1;
};

namespace detail {

template <class F>
concept IsFragment = requires {
    typename F::Value;
    F::partition;
};

/// How many elements an operand of arithmetic spans.
template <class Operand>
inline constexpr int area = 0;
template <IsFragment F>
inline constexpr int area<F> = F::partition.rows* F::partition.columns;

template <class First, class... More>
struct Widest {
    using Type = First;
};
template <class First, class Second, class... More>
struct Widest<First, Second, More...>
    : Widest<Either<(area<Second> > area<First>), Second, First>, More...> {};

/// The operand's value at the element that is value `i` of `Result`.
template <class Result, class Operand>
TILEWRIGHT_DEVICE auto value_for(const Operand& operand, int i) {
    if constexpr (IsFragment<Operand>) {
        constexpr auto map = value_map_of<Operand::partition, Result::partition>;
        static_assert(map.exists,
                      "these partitions give the same elements to different threads, or differ in "
                      "shape: store one fragment to a SharedTile, and load it with the other's");
        return operand[map.source[i]];
    } else {
        return operand;
    }
}

}  // namespace detail

/// `function` of each element. An operand may be a number, or a fragment with one value for each
/// row or column, as `reduce` makes.
template <class Function, class... Operands>
requires(detail::IsFragment<Operands> || ...) TILEWRIGHT_DEVICE
    auto elementwise(Function function, const Operands&... operands) {
    using Shape = typename detail::Widest<Operands...>::Type;
    using Value = decltype(function(detail::value_for<Shape>(operands, 0)...));
    Fragment<Value, Shape::partition> result = {};
#pragma unroll
    for (int i = 0; i < Shape::count; ++i) {
        result.set(i, function(detail::value_for<Shape>(operands, i)...));
    }
    return result;
}

#define TILEWRIGHT_FRAGMENT_OPERATOR(sign)                                                         \
    template <class A, class B>                                                                    \
    requires(detail::IsFragment<A> || detail::IsFragment<B>) TILEWRIGHT_DEVICE auto operator sign( \
        const A& a, const B& b) {                                                                  \
        return elementwise([](auto x, auto y) { return x sign y; }, a, b);                         \
    }                                                                                              \
    template <detail::IsFragment A, class B>                                                       \
    TILEWRIGHT_DEVICE A& operator sign##=(A& a, const B& b) {                                      \
        return a = a sign b;                                                                       \
    }
TILEWRIGHT_FRAGMENT_OPERATOR(+)
TILEWRIGHT_FRAGMENT_OPERATOR(-)
TILEWRIGHT_FRAGMENT_OPERATOR(*)
TILEWRIGHT_FRAGMENT_OPERATOR(/)
#undef TILEWRIGHT_FRAGMENT_OPERATOR

template <detail::IsFragment F>
TILEWRIGHT_DEVICE auto fast_exp2(const F& x) {
    return elementwise([](float value) { return fast_exp2(value); }, x);
}

/// The fragment where `keep(row, column)` holds, and `otherwise` elsewhere.
template <detail::IsFragment F, class Keep>
TILEWRIGHT_DEVICE F where(F fragment, int thread, Keep keep, typename F::Value otherwise) {
#pragma unroll
    for (int i = 0; i < F::count; ++i) {
        const auto [row, column] = row_column_at<F::partition>(thread, i);
        fragment.set(i, keep(row, column) ? fragment[i] : otherwise);
    }
    return fragment;
}

/// The same elements as `T`, rounded to nearest, and in the order of another partition that gives
/// them to the same threads. `convert<BFloat16, Next::a>(acc)` makes one MMA's C the next one's A.
template <class T, Partition to, detail::IsFragment F>
TILEWRIGHT_DEVICE Fragment<T, to> convert(const F& from) {
    using Result = Fragment<T, to>;
    const auto value = [&](int i) { return detail::value_for<Result>(from, i); };
    constexpr bool whole_words =
        detail::same_type<typename F::Value, float> && Result::count * Result::bits % 32 == 0;
    constexpr bool to_bf16 = detail::same_type<T, BFloat16>;
    Result result = {};
    if constexpr (whole_words && (to_bf16 || detail::same_type<T, Float16>)) {
#pragma unroll
        for (int i = 0; i < Result::count; i += 2) {
            result.registers[i / 2] =
                detail::round_pair < to_bf16 ? DType::bf16 : DType::f16 > (value(i), value(i + 1));
        }
    } else if constexpr (whole_words && detail::same_type<T, Float8E4M3> &&
                         enabled<Feature::cvt_e4m3x2>) {
#pragma unroll
        for (int i = 0; i < Result::count; i += 4) {
            result.registers[i / 4] =
                detail::round_to_e4m3({value(i), value(i + 1), value(i + 2), value(i + 3)});
        }
    } else {
#pragma unroll
        for (int i = 0; i < Result::count; ++i) {
            T converted;
            detail::assign_element(converted, value(i));
            result.set(i, converted);
        }
    }
    return result;
}

template <class T, detail::IsFragment F>
TILEWRIGHT_DEVICE auto convert(const F& from) {
    return convert<T, F::partition>(from);
}

/// Reads a fragment from a view of its tile, with zeros past the edges.
template <class View, detail::IsFragment F>
TILEWRIGHT_DEVICE void load_tile(const View& tile, int thread, F& fragment) {
    static_assert(F::bits >= 8, "a view has whole bytes: load 4-bit elements from a SharedTile");
    typename F::Value values[F::count];
    load_tile<F::partition>(tile, thread, values);
    fragment = {};
#pragma unroll
    for (int i = 0; i < F::count; ++i) fragment.set(i, values[i]);
}

/// Writes a fragment to a view of its tile, skipping elements past the edges.
template <class View, detail::IsFragment F>
TILEWRIGHT_DEVICE void store_tile(const View& tile, int thread, const F& fragment) {
    static_assert(F::bits >= 8, "a view has whole bytes: store 4-bit elements to a SharedTile");
    typename F::Value values[F::count];
#pragma unroll
    for (int i = 0; i < F::count; ++i) values[i] = fragment[i];
    store_tile<F::partition>(tile, thread, values);
}

}  // namespace tilewright
