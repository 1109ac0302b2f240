// Each planted kernel is right unless its `fault` argument is true. A comment of the form
// `// kernel: finding` marks the line that the simulator must then name.
#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string_view>

constexpr int buffer_words = 1024, dynamic_words = 8;

struct Planted {
    std::string_view name;
    void (*kernel)(int* buffer, bool fault);
    int blocks, threads;
};
#define PLANTED(kernel, blocks, threads) \
    Planted { #kernel, kernel, blocks, threads }

/// Runs `program KERNEL right` or `program KERNEL faulty`.
inline int run_planted(int argc, char** argv, std::initializer_list<Planted> kernels) {
    for (const Planted& planted : kernels) {
        if (argc != 3 || planted.name != argv[1]) continue;
        int* buffer = nullptr;
        cudaMalloc(&buffer, buffer_words * sizeof(int));
        cudaMemset(buffer, 0, buffer_words * sizeof(int));
        planted.kernel<<<planted.blocks, planted.threads, dynamic_words * sizeof(int)>>>(
            buffer, argv[2][0] == 'f');
        std::puts(cudaGetErrorName(cudaDeviceSynchronize()));
        return 0;
    }
    return 3;
}

#define DEVICE __device__ __forceinline__
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
DEVICE void fence_proxy() { PTX("fence.proxy.async.shared::cta;"); }
DEVICE void sync_cluster() { PTX("barrier.cluster.arrive; barrier.cluster.wait;"); }

struct Barrier {
    uint64_t state;

    /// Every thread of the block calls it.
    DEVICE void init(int count) {
        if (threadIdx.x == 0) PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(address()), "r"(count));
        __syncthreads();
    }
    DEVICE uint32_t address() const { return shared_address(this); }
    DEVICE void arrive() { PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(address())); }
    DEVICE void expect(int bytes) {
        PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(address()), "r"(bytes));
    }
    DEVICE void wait(int parity) {
        PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
            "@!p bra again; }",
            "r"(address()), "r"(parity));
    }
};

/// A K-major tile without a swizzle, whose 8 x 16-byte pieces follow each other along K first.
DEVICE uint64_t plain_descriptor(const void* tile) {
    return (shared_address(tile) >> 4 & 0x3FFF) | 8 << 16 | uint64_t{16} << 32;
}
