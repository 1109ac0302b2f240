// Everything that touches the CUDA runtime. A build without GPU code links absent.cpp instead.
#pragma once

#include "jobs.hpp"
#include "slab/launch.hpp"
#include "sm80/plan.hpp"
#include "sm90/plan.hpp"

namespace tilewright::detail::gpu {

struct Facts {
    Target target;
    int sm_count;
    /// The built target with the most instructions among those that this GPU runs.
    Target code = target;
    bool has_mma_sync = true;  ///< a build for sm_90a alone leaves that family out
};

/// 0 without a driver, too.
int device_count();

/// What the GPU is, whatever this build has.
Facts hardware(Device device);

/// The same, but throws, saying how to rebuild, if this build has no code for that GPU.
Facts facts(Device device);

void* allocate(std::size_t bytes, Device device);
void release(void* data, Device device) noexcept;

void run(const Job& job, const Queue& queue);
void clear(void* data, std::size_t bytes, const Queue& queue);
void copy(void* to, const void* from, std::size_t bytes, const Queue& queue);
void finish(const Queue& queue);

void launch_sm80(const sm80::Plan& plan, const slab::Launch& call, const Queue& queue);
void launch_sm90(const sm90::Plan& plan, const slab::Launch& call, const Queue& queue);
void feed(const slab::Feed& feed, bool product_leaves_room, const Queue& queue);

}  // namespace tilewright::detail::gpu
