// The CUDA driver's functions, reached through the runtime so that nothing links to the driver.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "tilewright/target/error.hpp"

namespace tilewright::detail {

template <class Function>
Function* find_driver_function(const char* name) {
    void* entry = nullptr;
    const cudaError_t status =
        cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault, nullptr);
    if (entry) return reinterpret_cast<Function*>(entry);
    throw Error(status == cudaSuccess ? "tilewright needs a CUDA 12 driver or newer"
                                      : cudaGetErrorString(status),
                Error::Kind::runtime);
}

}  // namespace tilewright::detail

/// `TILEWRIGHT_DRIVER(cuCtxGetCurrent)(&context)`. Each use looks its function up once.
#define TILEWRIGHT_DRIVER(name)                                                \
    [] {                                                                       \
        static const auto found =                                              \
            ::tilewright::detail::find_driver_function<decltype(name)>(#name); \
        return found;                                                          \
    }()
