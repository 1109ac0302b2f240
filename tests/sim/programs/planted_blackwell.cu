// Faults of tensor memory and tcgen05.
#include "planted.cuh"

DEVICE uint32_t allocate(int columns) {
    __shared__ uint32_t slot;
    if (threadIdx.x < 32) {
        PTX("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;",
            "r"(shared_address(&slot)), "r"(columns));
    }
    __syncthreads();
    return slot;
}
DEVICE void release(uint32_t address, int columns) {
    __syncthreads();
    if (threadIdx.x >= 32) return;
    PTX("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;", "r"(address), "r"(columns));
}
DEVICE void fence_before() { PTX("tcgen05.fence::before_thread_sync;"); }
DEVICE void fence_after() { PTX("tcgen05.fence::after_thread_sync;"); }
DEVICE void hand_over() { fence_before(), __syncthreads(), fence_after(); }
DEVICE uint32_t own_lanes() { return threadIdx.x / 32 << 21; }
DEVICE void store(uint32_t address, int value) {
    PTX("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1}; tcgen05.wait::st.sync.aligned;",
        "r"(address), "r"(value));
}
DEVICE int load(uint32_t address, bool waits = true) {
    int value;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];"
                 : "=r"(value)
                 : "r"(address)
                 : "memory");
    if (waits) PTX("tcgen05.wait::ld.sync.aligned;");
    return value;
}

/// Zeros for a 128 x 16 product, and the barrier that says it is done.
struct Product {
    __align__(128) int tile[1024];
    Barrier done;

    /// Returns the address of 32 columns.
    DEVICE uint32_t prepare() {
        for (int i = threadIdx.x; i < 1024; i += blockDim.x) tile[i] = 0;
        fence_proxy();
        done.init(1);
        return allocate(32);
    }
    DEVICE void start(uint32_t d, bool accumulates = false) {
        constexpr uint32_t f16_into_f32 = 1 << 4 | 16 / 8 << 17 | 128 / 16 << 24;
        if (threadIdx.x != 0) return;
        PTX("{ .reg .pred p; setp.ne.u32 p, %3, 0;"
            "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %1, %2, p; }",
            "r"(d), "l"(descriptor()), "r"(f16_into_f32), "r"(int(accumulates)));
        commit();
    }
    DEVICE uint64_t descriptor() const { return plain_descriptor(tile) | uint64_t{1} << 46; }
    DEVICE void commit() {
        PTX("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];",
            "r"(done.address()));
    }
};

__global__ void leak(int*, bool fault) {
    const uint32_t base = allocate(32);  // leak: tensor-memory misuse
    if (!fault) release(base, 32);
}

__global__ void odd_size(int*, bool fault) {
    const int columns = fault ? 96 : 128;
    release(allocate(columns), columns);  // odd_size: tensor-memory misuse
}

__global__ void too_many_columns(int*, bool fault) {
    const uint32_t first = allocate(512);
    if (!fault) release(first, 512);
    __syncthreads();
    release(allocate(32), 32);  // too_many_columns: deadlock
}

__global__ void unallocated_column(int*, bool fault) {
    const uint32_t base = allocate(32);
    store(base + 31 + fault, 1);  // unallocated_column: tensor-memory misuse
    release(base, 32);
}

__global__ void foreign_lanes(int*, bool fault) {
    const uint32_t base = allocate(32);
    store(base + (own_lanes() ^ fault << 21), 1);  // foreign_lanes: tensor-memory misuse
    release(base, 32);
}

__global__ void garbage_accumulator(int*, bool fault) {
    __shared__ Product product;
    const uint32_t base = product.prepare();
    product.start(base, fault);  // garbage_accumulator: tensor-memory misuse
    product.done.wait(0);
    release(base, 32);
}

__global__ void early_load(int* buffer, bool fault) {
    __shared__ Product product;
    const uint32_t base = product.prepare();
    product.start(base);
    __syncthreads();
    if (!fault) product.done.wait(0);
    fence_after();
    buffer[threadIdx.x] = load(base + own_lanes());  // early_load: tensor-memory misuse
    product.done.wait(0);
    release(base, 32);
}

__global__ void unfinished_load(int* buffer, bool fault) {
    __shared__ Product product;
    const uint32_t base = product.prepare();
    for (int step = 0; step < 2; ++step) {
        product.start(base);  // unfinished_load: tensor-memory misuse
        product.done.wait(step);
        fence_after();
        buffer[threadIdx.x] = load(base + own_lanes(), !fault || step == 1);
        hand_over();
    }
    release(base, 32);
}

__global__ void unfenced_result(int* buffer, bool fault) {
    __shared__ Product product;
    const uint32_t base = product.prepare();
    product.start(base);
    fence_after();  // This one comes too soon.
    product.done.wait(0);
    if (!fault) fence_after();
    buffer[threadIdx.x] = load(base + own_lanes());  // unfenced_result: missing tcgen05.fence
    release(base, 32);
}

/// The manual's own hand-over, in which only the two fences order anything.
DEVICE void reuse_accumulator(int* buffer, bool fences_before, bool fences_after) {
    __shared__ Product product;
    __shared__ Barrier drained;
    drained.init(128);
    const uint32_t base = product.prepare();
    for (int step = 0; step < 3; ++step) {
        product.start(base);
        product.done.wait(step % 2);
        fence_after();
        buffer[threadIdx.x] = load(base + own_lanes());
        if (fences_before || step == 0) fence_before();
        PTX("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];", "r"(drained.address()));
        drained.wait(step % 2);
        if (fences_after) fence_after();
    }
    release(base, 32);
}

__global__ void unfenced_sender(int* buffer, bool fault) {
    reuse_accumulator(buffer, !fault, true);  // unfenced_sender: missing tcgen05.fence
}

__global__ void unfenced_receiver(int* buffer, bool fault) {
    reuse_accumulator(buffer, true, !fault);  // unfenced_receiver: missing tcgen05.fence
}

__global__ void early_release(int*, bool fault) {
    __shared__ Product product;
    const uint32_t base = product.prepare();
    product.start(base);
    if (!fault) product.done.wait(0);
    release(base, 32);  // early_release: tensor-memory misuse
    product.done.wait(0);
}

__global__ void busy_tile(int*, bool fault) {
    __shared__ Product product;
    const uint32_t base = product.prepare();
    product.start(base);
    __syncthreads();
    if (!fault) product.done.wait(0);
    product.tile[threadIdx.x] = 1;  // busy_tile: asynchronous hazard
    product.done.wait(0);
    release(base, 32);
}

__global__ void unequal_scales(int*, bool fault) {
    __shared__ Product product;
    const uint32_t base = product.prepare(), scales = base + 16;
    for (int column = 0; column < 4; ++column) {
        store(scales + column + own_lanes(), 0x38383838 + (fault && threadIdx.x == 70));
    }
    hand_over();
    if (threadIdx.x == 0) {
        constexpr uint32_t nvfp4 = 1 << 7 | 1 << 10 | 16 / 8 << 17 | 128 / 16 << 24;
        PTX("tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale"  // unequal_scales: tensor-memory
            ".scale_vec::4X [%0], %1, %1, %2, [%3], [%3], 0;",
            "r"(base), "l"(product.descriptor()), "r"(nvfp4), "r"(scales));
        product.commit();
    }
    product.done.wait(0);
    release(base, 32);
}

DEVICE void release_in_pair(uint32_t address) {
    PTX("tcgen05.dealloc.cta_group::2.sync.aligned.b32 %0, 32;", "r"(address));
}

__global__ void __cluster_dims__(2) half_a_pair(int*, bool fault) {
    __shared__ uint32_t slot;
    sync_cluster();
    PTX("tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%0], 32;",
        "r"(shared_address(&slot)));
    if (fault && blockIdx.x == 1) sync_cluster();
    release_in_pair(slot);  // half_a_pair: deadlock
    if (fault && blockIdx.x == 0) sync_cluster();
}

int main(int argc, char** argv) {
    return run_planted(
        argc, argv,
        {PLANTED(leak, 1, 32), PLANTED(odd_size, 1, 32), PLANTED(too_many_columns, 1, 32),
         PLANTED(unallocated_column, 1, 32), PLANTED(foreign_lanes, 1, 128),
         PLANTED(garbage_accumulator, 1, 128), PLANTED(early_load, 1, 128),
         PLANTED(unfinished_load, 1, 128), PLANTED(unfenced_result, 1, 128),
         PLANTED(unfenced_sender, 1, 128), PLANTED(unfenced_receiver, 1, 128),
         PLANTED(early_release, 1, 128), PLANTED(busy_tile, 1, 128),
         PLANTED(unequal_scales, 1, 128), PLANTED(half_a_pair, 2, 32)});
}
