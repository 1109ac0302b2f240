// The instances of a family's kernel, by run-time numbers.
#pragma once

#include "tilewright/kernels/scheduler/params.hpp"

namespace tilewright::detail {

/// Every family's kernel. `K` is one instance, and says how to `run` it. For a target that it does
/// not serve it is empty and takes one thread, which a launch then refuses.
template <class K, class Function>
__global__ __launch_bounds__(
    K::runs_here ? K::budgeted_threads : 1,
    K::blocks_per_sm) void gemm_kernel(const __grid_constant__ typename K::Params p,
                                       const __grid_constant__ Function function) {
    if constexpr (K::runs_here) run_cta(K{}, p, function);
}

template <template <int, int> class Kernel, class Function, int row, int shape, bool is_wanted>
const void* instance() {
    if constexpr (!is_wanted)
        return nullptr;
    else
        return reinterpret_cast<const void*>(gemm_kernel<Kernel<row, shape>, Function>);
}

/// The kernel for a row of a family's operand types and a row of its tiles, or null. Only those
/// that are `wanted(row, shape)` are compiled.
template <template <int, int> class Kernel, int rows, int shapes, class Function, auto wanted>
const void* find_instance(int row, int shape) {
    return [&]<int... i>(Indices<i...>) {
        const void* const all[] = {instance<Kernel, Function, i / shapes, i % shapes,
                                            wanted(i / shapes, i % shapes)>()...};
        return all[row * shapes + shape];
    }
    (indices<rows * shapes>());
}

}  // namespace tilewright::detail
