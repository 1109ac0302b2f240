// Prints each sample's name, type, printout and values, with a tab between them. With MESSAGES it
// does not compile, and each error shows a sample's type.
#include "samples.hpp"

#if defined(MESSAGES)

template <class T>
struct Shown;
#define SHOW(name, ...)                        \
    auto make_##name() { return __VA_ARGS__; } \
    Shown<decltype(make_##name())> name##_shown;
FOR_EACH_LAYOUT(SHOW)
FOR_EACH_MMA(SHOW)
FOR_EACH_COPY(SHOW)

#else

#include <cxxabi.h>

#include <algorithm>

template <class T>
void begin(const char* kind, const char* name, const T& value) {
    printf("\f%s\t%s\t%s\t", kind, name,
           abi::__cxa_demangle(typeid(T).name(), nullptr, nullptr, nullptr));
    print(value);
    printf("\t");
}

/// Where a write through the tensor lands, in elements from the start of the memory.
template <class T>
long written_offset(T tensor, int i) {
    using Element = typename T::value_type;
    const uint64_t one = 1;
    std::fill_n(memory, sizeof(memory), 0);
    tensor(i) = reinterpret_cast<const Element&>(one);
    const char* byte = std::find_if(memory, std::end(memory), [](char c) { return c != 0; });
    return (8 * (byte - memory) + __builtin_ctz(*byte)) / sizeof_bits_v<Element>;
}

template <class T>
long offset(const T& value, int i) {
    if constexpr (is_tensor<T>::value) {
        if constexpr (is_smem<T>::value) return written_offset(value, i);
        return value.layout()(i);
    } else if constexpr (requires { as_position_independent_swizzle_layout(value); }) {
        return as_position_independent_swizzle_layout(value)(i);
    } else {
        return value(i);
    }
}

template <class T>
void show_layout(const char* kind, const char* name, const T& value) {
    begin(kind, name, value);
    for (int i = 0; i < size(value); ++i) printf("%ld ", offset(value, i));
}

/// A thread, and the rows and columns that it holds of A, B and C.
template <class T>
void show_mma(const char* name, const T& mma) {
    begin("mma", name, mma);
    const int thread = size(mma.get_thr_layout_vmnk()) * 2 / 3;
    const auto [m, n, k] = tile_shape(mma);
    const auto slice = mma.get_slice(thread);
    const auto show = [](const auto& held) {
        for (int i = 0; i < size(held); ++i)
            printf(" %d %d", int(get<0>(held(i))), int(get<1>(held(i))));
    };
    printf("%d", thread);
    show(slice.partition_A(make_identity_tensor(make_shape(m, k))));
    show(slice.partition_B(make_identity_tensor(make_shape(n, k))));
    show(slice.partition_C(make_identity_tensor(make_shape(m, n))));
}

#define LAYOUT(name, ...) show_layout("layout", #name, __VA_ARGS__);
#define RUN_TIME(name, ...) show_layout("run time", #name, __VA_ARGS__);
#define MMA(name, ...) show_mma(#name, __VA_ARGS__);
#define COPY(name, ...) begin("copy", #name, __VA_ARGS__);

int main() {
    FOR_EACH_LAYOUT(LAYOUT)
    FOR_EACH_RUN_TIME_LAYOUT(RUN_TIME)
    FOR_EACH_MMA(MMA)
    FOR_EACH_COPY(COPY)
}

#endif
