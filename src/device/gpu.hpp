// Everything that touches the CUDA runtime. A build without GPU code links no_cuda.cpp instead.
#pragma once

#include "device/queue.hpp"
#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/target/target.hpp"

namespace tilewright::detail::gpu {

inline constexpr int max_devices = 64;

/// A target that is newer than this release counts as the latest known one of its family, with no
/// more than the family's instructions, as in `compiled_target`. Empty if there is none.
constexpr Target known_kin(Target target) {
    if (target.known()) return target;
    for (int sm = target.sm; sm > 0 && sm / 10 == target.sm / 10; --sm) {
        if (const Target kin{sm, lesser(target.suffix, Suffix::f)}; kin.known()) return kin;
    }
    return {};
}

struct Facts {
    Target target;  ///< empty for the CPU
    int sm_count;
    /// The built target with the most instructions among those that this GPU runs.
    Target code = known_kin(target);
    bool is_here = false;  ///< and not only imagined, by `explain`
    int shared_bytes = known_kin(target).chip().shared_bytes_per_block();  ///< the most of a CTA
};

/// 0 without a driver, too.
int device_count();

/// What the GPU is, whatever this build has.
Facts hardware(Device device);

/// The same, but throws, saying how to rebuild, if this build has no code for that GPU.
Facts facts(Device device);

struct Allocator {
    void* (*allocate)(std::size_t bytes, Device device);
    void (*release)(void* data, Device device) noexcept;
};

/// CUDA's own, unless the Python package has put torch's here as it was imported.
extern Allocator allocator;

void run(const Job& job, const Queue& queue);
/// Also waits for the stream.
void copy(void* to, const void* from, std::size_t bytes, const Queue& queue);

/// What TMA copies, and the box of one copy.
struct Tensor {
    ConstMatrixView matrix;  ///< with aligned rows; one of tf32 is fp32 that loads round
    int box_rows, box_bytes;
    bool is_swizzled = true;  ///< as wide as the box
    int64_t groups = 0;       ///< matrices, in a third dimension; 0 for a map with two
    int64_t group_bytes = 0;
    int padded_bits = 0;  ///< 4 or 6: the bytes hold such codes, and every 16 get 16 bytes
};
TensorMap make_map(const Tensor& tensor, Device device);

struct LaunchShape {
    int blocks, threads;
    int shared_bytes = 0;
    int cluster = 0;
    int rows = 1;             ///< of `threads` threads in a CTA
    bool shares_sms = false;  ///< with the next kernel; the same in each launch of a kernel
};

/// Where the GPU and the queue allow PDL, the kernel must call wait_for_prior_kernels.
void launch(const void* kernel, LaunchShape shape, std::initializer_list<const void*> arguments,
            const Queue& queue);

/// Whether the kernel has code for this GPU that takes so many threads.
bool can_launch(const void* kernel, int threads, Device device);

}  // namespace tilewright::detail::gpu
