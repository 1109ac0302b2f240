// Faults of asynchronous copies, wgmma and clusters.
#include "planted.cuh"

__global__ void early_read(int* buffer, bool fault) {
    __shared__ __align__(16) int tile[32];
    __shared__ Barrier full;
    full.init(1);
    if (threadIdx.x == 0) full.expect(128), bulk_load(tile, buffer, 128, full);
    __syncthreads();
    if (!fault) full.wait(0);
    buffer[32 + threadIdx.x] = tile[threadIdx.x];  // early_read: asynchronous hazard
    full.wait(0);
}

__global__ void missing_bytes(int* buffer, bool fault) {
    __shared__ __align__(16) int tile[32];
    __shared__ Barrier full;
    full.init(1);
    if (threadIdx.x == 0) full.expect(128 + 16 * fault), bulk_load(tile, buffer, 128, full);
    full.wait(0);  // missing_bytes: deadlock
}

__global__ void bulk_overrun(int* buffer, bool fault) {
    __shared__ __align__(16) int tile[32];
    __shared__ Barrier full;
    full.init(1);
    full.expect(128);
    const int* last = buffer + buffer_words - 32;
    bulk_load(tile, last + 4 * fault, 128, full);  // bulk_overrun: out of bounds
    full.wait(0);
}

__global__ void unfenced_refill(int* buffer, bool fault) {
    __shared__ __align__(16) int tile[32];
    __shared__ Barrier full;
    full.init(1);
    for (int step = 0; step < 2; ++step) {
        if (threadIdx.x == 0) {
            full.expect(128);
            bulk_load(tile, buffer, 128, full);  // unfenced_refill: missing proxy fence
        }
        full.wait(step);
        buffer[32 + threadIdx.x] += tile[threadIdx.x];
        if (!fault) fence_proxy();
        __syncthreads();
    }
}

__global__ void unfenced_store(int* buffer, bool fault) {
    __shared__ __align__(16) int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    if (!fault) fence_proxy();
    __syncthreads();
    if (threadIdx.x == 0) bulk_store(buffer, tile, 256);  // unfenced_store: missing proxy fence
    wait_for_stores();
}

__global__ void early_reuse(int* buffer, bool fault) {
    __shared__ __align__(16) int tile[64];
    for (int step = 0; step < 2; ++step) {
        tile[threadIdx.x] = step;  // early_reuse: asynchronous hazard
        fence_proxy();
        __syncthreads();
        if (threadIdx.x == 0) bulk_store(buffer + 64 * step, tile, 256);
        wait_for_stores();
        if (!fault) __syncthreads();
    }
}

__global__ void early_exit(int* buffer, bool fault) {
    __shared__ int4 tile;
    tile = {};
    fence_proxy();
    bulk_store(buffer, &tile, 16);  // early_exit: asynchronous hazard
    if (!fault) wait_for_stores();
}

__global__ void small_copy_pending(int* buffer, bool fault) {
    __shared__ int tile[2][32];
    for (int step = 0; step < 2; ++step) {
        PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;",
            "r"(shared_address(&tile[step][threadIdx.x])), "l"(buffer));
    }
    PTX("cp.async.wait_group 1;");
    buffer[32 + threadIdx.x] = tile[fault][threadIdx.x];  // small_copy_pending: asynchronous hazard
}

__global__ void extra_arrival(int* buffer, bool fault) {
    __shared__ __align__(16) int tile[4];
    __shared__ Barrier full;
    full.init(1);
    full.expect(16);
    if (fault) full.arrive();  // extra_arrival: invalid operation
    bulk_load(tile, buffer, 16, full);
    full.wait(0);
}

struct Operands {
    __align__(128) int b[64];

    DEVICE void fill(bool fences) {
        if (threadIdx.x < 64) b[threadIdx.x] = 0;
        if (fences) fence_proxy();
        __syncthreads();
    }
    DEVICE void multiply(float (&d)[4], int a, bool fences = true) const {
        // Without this, the compiler may compute the accumulators after the fence.
        asm volatile("" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]));
        if (fences) PTX("wgmma.fence.sync.aligned;");
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
            "{%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1, 0; wgmma.commit_group.sync.aligned;"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a), "l"(plain_descriptor(b))
            : "memory");
    }
};

DEVICE void wait_for_wgmma(float (&d)[4]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])::"memory");
}

__global__ void unfenced_operand(int* buffer, bool fault) {
    __shared__ Operands operands;
    float d[4] = {};
    operands.fill(!fault);
    operands.multiply(d, 0);  // unfenced_operand: missing proxy fence
    wait_for_wgmma(d);
    buffer[threadIdx.x] = d[0];
}

__global__ void busy_accumulator(int* buffer, bool fault) {
    __shared__ Operands operands;
    float d[4] = {};
    operands.fill(true);
    operands.multiply(d, 0);
    if (!fault) wait_for_wgmma(d);
    buffer[threadIdx.x] = d[0];  // busy_accumulator: asynchronous hazard
    wait_for_wgmma(d);
}

__global__ void busy_fragment(int* buffer, bool fault) {
    __shared__ Operands operands;
    float d[4] = {};
    operands.fill(true);
#pragma unroll 1
    for (int step = 0; step < 2; ++step) {
        const int a = buffer[512 + step];  // busy_fragment: asynchronous hazard
        operands.multiply(d, a);
        if (!fault) wait_for_wgmma(d);
    }
    wait_for_wgmma(d);
    buffer[threadIdx.x] = d[0];
}

__global__ void busy_operand(int* buffer, bool fault) {
    __shared__ Operands operands;
    float d[4] = {};
    operands.fill(true);
    operands.multiply(d, 0);
    wait_for_wgmma(d);
    if (!fault) __syncthreads();  // a wait speaks only for its own warp
    operands.fill(true);          // busy_operand: asynchronous hazard
    buffer[threadIdx.x] = d[0];
}

/// Multiplies twice, the second time without a fence if `fault`.
template <class Between>
DEVICE void multiply_twice(int* buffer, bool fault, Between between) {
    __shared__ Operands operands;
    float d[4] = {};
    int a = buffer[512];
    operands.fill(true);
    operands.multiply(d, a);
    wait_for_wgmma(d);
    between(d[1], a);
    operands.multiply(d, a, !fault);
    operands.multiply(d, a, false);  // A chain needs none.
    wait_for_wgmma(d);
    buffer[threadIdx.x] = d[0];
}

__global__ void scaled_sum(int* buffer, bool fault) {
    const auto scale = [](float& sum, int&) { sum *= 3; };
    multiply_twice(buffer, fault, scale);  // scaled_sum: missing wgmma.fence
}

__global__ void stored_sum(int* buffer, bool fault) {
    const auto store = [=](float& sum, int&) { buffer[128 + threadIdx.x] = sum; };
    multiply_twice(buffer, fault, store);  // stored_sum: missing wgmma.fence
}

__global__ void new_fragment(int* buffer, bool fault) {
    const auto reload = [=](float&, int& a) { a = buffer[513]; };
    multiply_twice(buffer, fault, reload);  // new_fragment: missing wgmma.fence
}

__global__ void __launch_bounds__(384, 1) register_shortage(int*, bool fault) {
    if (threadIdx.x < 128) {
        PTX("setmaxnreg.dec.sync.aligned.u32 40;");
    } else if (fault) {
        PTX("setmaxnreg.inc.sync.aligned.u32 240;");  // register_shortage: deadlock
    } else {
        PTX("setmaxnreg.inc.sync.aligned.u32 232;");
    }
}

DEVICE int* in_peer(int* pointer) {
    return static_cast<int*>(__cluster_map_shared_rank(pointer, blockIdx.x % 2 ^ 1));
}

__global__ void __cluster_dims__(2) peer_race(int* buffer, bool fault) {
    __shared__ int value;
    sync_cluster();
    *in_peer(&value) = blockIdx.x;
    if (!fault) sync_cluster();
    buffer[blockIdx.x] = value;  // peer_race: shared-memory race
    sync_cluster();
}

__global__ void __cluster_dims__(2) peer_not_started(int*, bool fault) {
    __shared__ int value;
    if (!fault) sync_cluster();
    *in_peer(&value) = 1;  // peer_not_started: shared-memory race
    sync_cluster();
}

__global__ void __cluster_dims__(2) peer_gone(int* buffer, bool fault) {
    __shared__ int value;
    value = 1;
    sync_cluster();
    buffer[blockIdx.x] = *in_peer(&value);  // peer_gone: shared-memory race
    if (!fault) sync_cluster();
}

DEVICE void store_async(int* to, Barrier& barrier) {
    PTX("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], 1, [%1];",
        "r"(shared_address(to)), "r"(barrier.address()));
}

__global__ void no_cluster(int*, bool fault) {
    __shared__ Barrier barrier;
    __shared__ int value;
    barrier.init(1);
    if (!fault) return;
    barrier.expect(4);
    store_async(&value, barrier);  // no_cluster: invalid operation
    barrier.wait(0);
}

int main(int argc, char** argv) {
    return run_planted(argc, argv,
                       {PLANTED(early_read, 1, 32),         PLANTED(missing_bytes, 1, 64),
                        PLANTED(bulk_overrun, 1, 1),        PLANTED(unfenced_refill, 1, 32),
                        PLANTED(unfenced_store, 1, 64),     PLANTED(early_reuse, 1, 64),
                        PLANTED(early_exit, 1, 1),          PLANTED(small_copy_pending, 1, 32),
                        PLANTED(extra_arrival, 1, 1),       PLANTED(unfenced_operand, 1, 128),
                        PLANTED(busy_accumulator, 1, 128),  PLANTED(busy_fragment, 1, 128),
                        PLANTED(busy_operand, 1, 128),      PLANTED(scaled_sum, 1, 128),
                        PLANTED(stored_sum, 1, 128),        PLANTED(new_fragment, 1, 128),
                        PLANTED(register_shortage, 1, 384), PLANTED(peer_race, 2, 1),
                        PLANTED(peer_not_started, 2, 1),    PLANTED(peer_gone, 2, 1),
                        PLANTED(no_cluster, 1, 1)});
}
