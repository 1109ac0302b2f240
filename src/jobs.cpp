#include "jobs.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/threads.hpp"
#include "gpu/runtime.hpp"
#include "tilewright/gemm/owning.hpp"

namespace tilewright::detail {

void Queue::run(const Job& job) const {
    if (device.is_gpu()) return gpu::run(job, *this);
    std::visit(
        [](const auto& work) {
            constexpr int64_t task_items = 4096;
            const int64_t count = work.count();
            cpu::parallel_for(ceil_div(count, task_items), 0, [&](int64_t task) {
                // A copy, so that stores of bytes cannot be thought to change it.
                const auto own = work;
                const int64_t end = std::min(count, (task + 1) * task_items);
                for (int64_t item = task * task_items; item < end; ++item) own(item);
            });
        },
        job);
}

void Queue::clear(void* data, std::size_t bytes) const {
    if (bytes == 0) return;
    device.is_gpu() ? gpu::clear(data, bytes, *this) : void(std::memset(data, 0, bytes));
}

void Queue::finish() const {
    if (device.is_gpu()) gpu::finish(*this);
}

void Queue::copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes > 0) {
        device.is_gpu() ? gpu::copy(to, from, bytes, *this) : void(std::memcpy(to, from, bytes));
    }
    finish();
}

std::vector<float> read_floats(const ConstMatrixView& matrix, Stream stream) {
    const Matrix host = convert(matrix, DType::f32, Device::cpu(), stream);
    const auto* values = static_cast<const float*>(host.view().data);
    return {values, values + matrix.rows * matrix.cols};
}

}  // namespace tilewright::detail
