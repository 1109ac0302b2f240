#include "device/queue.hpp"

#include <cstring>

#include "cpu/jobs.hpp"
#include "device/gpu.hpp"

namespace tilewright::detail {

void Queue::run(const Job& job) const {
    if (device.is_gpu()) return gpu::run(job, *this);
    std::visit([&](const auto& work) { cpu::run(work, threads); }, job);
}

void Queue::copy(void* to, const void* from, std::size_t bytes) const {
    if (device.is_gpu()) return gpu::copy(to, from, bytes, *this);
    if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace tilewright::detail
