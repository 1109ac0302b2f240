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

/// The `row * shapes + shape` that are wanted. A pack of all of them would take seconds to compile.
template <int rows, int shapes, auto wanted>
struct WantedInstances {
    int ids[rows * shapes] = {}, count = 0;

    constexpr WantedInstances() {
        for (int id = 0; id < rows * shapes; ++id) {
            if (wanted(id / shapes, id % shapes)) ids[count++] = id;
        }
    }
};

/// The kernel for a row of a family's operand types and a row of its tiles, or null. Only those
/// that are `wanted(row, shape)` are compiled.
template <template <int, int> class Kernel, int rows, int shapes, class Function, auto wanted>
const void* find_instance(int row, int shape) {
    static constexpr WantedInstances<rows, shapes, wanted> list;
    const void* found = nullptr;
    [&]<int... i>(Indices<i...>) {
        ((found =
              list.ids[i] == row * shapes + shape
                  ? reinterpret_cast<const void*>(
                        gemm_kernel<Kernel<list.ids[i] / shapes, list.ids[i] % shapes>, Function>)
                  : found),
         ...);
    }
    (indices<list.count>());
    return found;
}

}  // namespace tilewright::detail
