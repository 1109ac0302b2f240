// Where the library's own GPU memory comes from.
#pragma once

#include <cstddef>

#include "tilewright/format/matrix_view.hpp"

namespace tilewright::detail {

struct GpuAllocator {
    void* (*allocate)(std::size_t bytes, Device device);
    void (*release)(void* data, Device device) noexcept;
};

/// CUDA's own, unless the Python package has put torch's here as it was imported.
extern GpuAllocator gpu_allocator;

}  // namespace tilewright::detail
