// Each planted kernel is right unless its `fault` argument is true. A comment of the form
// `// kernel: finding` marks the line that the simulator must then name.
#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string_view>
#include <vector>

constexpr int buffer_words = 1024, dynamic_words = 8;

struct Planted {
    std::string_view name;
    void (*kernel)(int* buffer, bool fault);
    int blocks, threads;
    /// These run first, and each launch is then a programmatic dependent of the one before.
    std::vector<void (*)(int* buffer, bool fault)> priors;
};
#define PLANTED(kernel, blocks, threads, ...)             \
    Planted {                                             \
#kernel, kernel, blocks, threads, { __VA_ARGS__ } \
    }

/// Runs `program KERNEL right` or `program KERNEL faulty`.
inline int run_planted(int argc, char** argv, std::initializer_list<Planted> kernels) {
    for (const Planted& planted : kernels) {
        if (argc != 3 || planted.name != argv[1]) continue;
        int* buffer = nullptr;
        cudaMalloc(&buffer, buffer_words * sizeof(int));
        cudaMemset(buffer, 0, buffer_words * sizeof(int));
        cudaLaunchAttribute dependent{};
        dependent.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        dependent.val.programmaticStreamSerializationAllowed = !planted.priors.empty();
        const cudaLaunchConfig_t config{dim3(planted.blocks),
                                        dim3(planted.threads),
                                        dynamic_words * sizeof(int),
                                        nullptr,
                                        &dependent,
                                        1};
        const bool fault = argv[2][0] == 'f';
        for (const auto prior : planted.priors) cudaLaunchKernelEx(&config, prior, buffer, fault);
        if (cudaLaunchKernelEx(&config, planted.kernel, buffer, fault) != cudaSuccess) return 4;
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

// These need sm_90.
DEVICE void bulk_load(void* to, const int* from, int bytes, Barrier& done) {
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
        "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(done.address()));
}
DEVICE void bulk_store(int* to, const void* from, int bytes) {
    PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;",
        "l"(to), "r"(shared_address(from)), "r"(bytes));
}
DEVICE void wait_for_stores() { PTX("cp.async.bulk.wait_group.read 0;"); }

/// A K-major tile without a swizzle, whose 8 x 16-byte pieces follow each other along K first.
DEVICE uint64_t plain_descriptor(const void* tile) {
    return (shared_address(tile) >> 4 & 0x3FFF) | 8 << 16 | uint64_t{16} << 32;
}
