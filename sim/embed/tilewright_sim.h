// The simulator as a C library, libtilewright_sim_embed.so, which runs one kernel on host memory.
// It can share a process with the CUDA runtime, prints nothing and never ends the process. Calls
// share no state, so several threads may make them at once.
//
// Each function returns a status, and points `*report` at JSON text that lasts until the thread's
// next call. Its "error" says why the status is REFUSED or UNSUPPORTED.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum TilewrightSimStatus {
    TILEWRIGHT_SIM_DONE,
    TILEWRIGHT_SIM_FINDINGS,
    TILEWRIGHT_SIM_REFUSED,      // the input is bad
    TILEWRIGHT_SIM_UNSUPPORTED,  // something is not modelled, or the host is out of memory
    TILEWRIGHT_SIM_STOPPED,
};

struct TilewrightSimBytes {
    void* data;
    uint64_t size;
};

struct TilewrightSimLaunch {
    const char* ptx;
    const char* kernel;
    const char* gpu;   // as "sm_90a"; null for the PTX's own target
    const char* mute;  // null, or kinds of finding separated by commas
    uint64_t seed;
    uint32_t grid[3], block[3];
    uint32_t cluster[3];    // zeros for none, or for the size that the kernel requires
    uint32_t shared_bytes;  // dynamic
    /// The value of each of the kernel's parameters. Pointers are host addresses.
    const struct TilewrightSimBytes* arguments;
    uint64_t argument_count;
    /// The host memory that the kernel may use as global memory. Buffers may overlap.
    const struct TilewrightSimBytes* buffers;
    uint64_t buffer_count;
    const int* stop;  // null, or a flag that another thread sets to end the launch
};

/// The arguments of cuTensorMapEncodeTiled, with the numbers of its enums.
struct TilewrightSimTensorMap {
    void* address;
    uint32_t type, rank, swizzle, fill;
    uint64_t extents[5], strides[4];
    uint32_t box[5], element_strides[5];
};

#pragma GCC visibility push(default)

/// The report also has "output", which is the first 16 MiB that the kernel printed, and
/// "findings". Each of those has its "kind", its "text" and its "accesses". An access has its
/// "instruction", "block", "thread" and "ptx_line", and "lines", which lists the "file" and "line"
/// in the kernel and then in each function that it inlines.
int tilewright_sim_launch(const struct TilewrightSimLaunch* launch, const char** report);

/// Writes the map's 128 bytes, which are then a kernel's argument, to `result`.
int tilewright_sim_tensor_map(const char* gpu, const struct TilewrightSimTensorMap* map,
                              void* result, const char** report);

/// The report has the GPU's "sms", and the "max_shared_bytes" of a block.
int tilewright_sim_gpu(const char* gpu, const char** report);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
