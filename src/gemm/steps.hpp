// The launches of a call, and the workspace that they need.
#pragma once

#include <functional>

#include "device/gpu.hpp"

namespace tilewright::detail {

/// A call lists its steps once, with their places in the workspace. Nothing starts until the list
/// is whole, so one piece of code both sizes the workspace and uses it, and an error writes
/// nothing.
class Steps {
public:
    /// Without a workspace they can be sized, and run if they need none.
    Steps(Device device, std::span<std::byte> workspace)
        : device_(device),
          base_(workspace.empty() ? alignment : reinterpret_cast<uintptr_t>(workspace.data())) {}

    template <class T = std::byte>
    T* take(int64_t count) {
        const uintptr_t address = base_ + used_;
        used_ += round_up(count * sizeof(T), alignment);
        most_used_ = greater(most_used_, used_);
        return reinterpret_cast<T*>(address);
    }

    /// Rows are padded to a multiple of `padding` elements.
    MatrixView take(DType type, int64_t rows, int64_t cols, int padding = 1) {
        const int64_t stride = round_up(cols, padding);
        return {take(rows * stride * (info(type).bits / 8)), type, rows, cols, device_, stride};
    }

    /// What `add_steps()` takes is free again for later steps.
    template <class AddSteps>
    void in_own_scope(AddSteps add_steps) {
        const std::size_t before = used_;
        add_steps();
        used_ = before;
    }

    void add(std::function<void(const Queue&)> step) { steps_.push_back(std::move(step)); }
    void add_job(const Job& job) {
        add([job](const Queue& queue) { queue.run(job); });
    }

    bool empty() const { return steps_.empty(); }
    std::size_t workspace_bytes() const { return most_used_; }

    void run(const Queue& queue) const {
        for (const auto& step : steps_) step(queue);
    }

private:
    static constexpr std::size_t alignment = 128;

    Device device_;
    uintptr_t base_;
    std::size_t used_ = 0, most_used_ = 0;
    std::vector<std::function<void(const Queue&)>> steps_;
};

}  // namespace tilewright::detail
