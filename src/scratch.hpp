// The caller's workspace, in pieces.
#pragma once

#include <span>

#include "tilewright/format/matrix_view.hpp"

namespace tilewright::detail {

/// Deals out a workspace. A call goes through its back end twice, so that one piece of code both
/// sizes the workspace and uses it. The first pass only counts, and starts no work.
class Scratch {
public:
    Scratch() = default;
    explicit Scratch(std::span<std::byte> workspace) : base_(workspace.data()), counting_(false) {}

    bool is_counting() const { return counting_; }
    std::size_t used() const { return used_; }

    std::byte* rest() const { return counting_ ? nullptr : base_ + used_; }

    MatrixView matrix(DType type, int64_t rows, int64_t cols, Device device) {
        void* data = rest();
        used_ += round_up(rows * cols * (info(type).bits / 8), 128);
        return {data, type, rows, cols, device};
    }

private:
    std::byte* base_ = nullptr;
    std::size_t used_ = 0;
    bool counting_ = true;
};

}  // namespace tilewright::detail
