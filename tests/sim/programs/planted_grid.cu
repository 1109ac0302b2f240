// Faults in global memory: between the blocks of a launch, and between dependent launches.
#include "planted.cuh"

constexpr int flags = 512, results = 768;

DEVICE int load_acquire(const int* flag) {
    int value;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
    return value;
}
DEVICE void await(const int* flag) {
    while (load_acquire(flag) == 0) continue;
}
DEVICE void signal(int* flag) { PTX("st.release.gpu.global.s32 [%0], 1;", "l"(flag)); }

__global__ void overlapping_bytes(int* buffer, bool fault) {
    char* own = reinterpret_cast<char*>(buffer) + (3 - fault) * blockIdx.x;
    own[threadIdx.x] = 1 + blockIdx.x;  // overlapping_bytes: global-memory race
}

__global__ void plain_sum(int* buffer, bool fault) {
    if (!fault) return void(atomicAdd(buffer, 1));
    *buffer += 1;  // plain_sum: global-memory race
}

__global__ void shift_in_place(int* buffer, bool fault) {
    const int value = buffer[(threadIdx.x + 32) % 64];
    if (!fault) __syncthreads();
    buffer[threadIdx.x] = value + 1;  // shift_in_place: global-memory race
}

__global__ void overwritten_input(int* buffer, bool fault) {
    const int value = buffer[0];
    buffer[blockIdx.x + !fault] = value;  // overwritten_input: global-memory race
}

__global__ void late_reset(int* buffer, bool fault) {
    if (blockIdx.x == 0) {
        *buffer = 7;  // late_reset: global-memory race
        atomicAdd(buffer, 1);
        signal(buffer + flags);
    } else if (!fault) {
        await(buffer + flags);
    }
    atomicAdd(buffer, 1);
}

/// Split-K: each block leaves its part and counts itself in, and the last one adds them up.
enum class Omitted { nothing, barrier, release, scope, acquire };
DEVICE void add_parts(int* buffer, Omitted omitted) {
    __shared__ bool is_last;
    buffer[blockIdx.x * blockDim.x + threadIdx.x] = 1;
    if (omitted != Omitted::barrier) __syncthreads();
    if (threadIdx.x == 0) {
        if (omitted == Omitted::scope) __threadfence_block();
        if (omitted != Omitted::scope && omitted != Omitted::release) __threadfence();
        is_last = atomicAdd(buffer + flags, 1) == gridDim.x - 1;
        if (omitted != Omitted::acquire) __threadfence();
    }
    __syncthreads();
    int sum = 0;
    for (int i = threadIdx.x; is_last && i < gridDim.x * blockDim.x; i += blockDim.x)
        sum += buffer[i];
    if (is_last) buffer[results + threadIdx.x] = sum;
}
__global__ void no_barrier(int* buffer, bool fault) {
    add_parts(buffer, fault ? Omitted::barrier : Omitted{});  // no_barrier: global-memory race
}
__global__ void no_release(int* buffer, bool fault) {
    add_parts(buffer, fault ? Omitted::release : Omitted{});  // no_release: global-memory race
}
__global__ void narrow_fence(int* buffer, bool fault) {
    add_parts(buffer, fault ? Omitted::scope : Omitted{});  // narrow_fence: global-memory race
}
__global__ void no_acquire(int* buffer, bool fault) {
    add_parts(buffer, fault ? Omitted::acquire : Omitted{});  // no_acquire: global-memory race
}

/// Each block hears from the one before it, and so through several steps from the first.
__global__ void broken_chain(int* buffer, bool fault) {
    const bool is_hasty = fault && blockIdx.x == 2;
    if (blockIdx.x == 0) buffer[0] = 1;
    if (is_hasty) signal(buffer + flags + blockIdx.x);
    if (blockIdx.x > 0) await(buffer + flags + blockIdx.x - 1);
    if (!is_hasty) signal(buffer + flags + blockIdx.x);
    buffer[results + blockIdx.x] = buffer[0];  // broken_chain: global-memory race
}

__global__ void early_signal(int* buffer, bool fault) {
    if (blockIdx.x == 0) {
        if (fault) signal(buffer + flags);
        buffer[0] = 1;
        signal(buffer + flags + fault);
    } else {
        await(buffer + flags);
        buffer[results] = buffer[0];  // early_signal: global-memory race
    }
}

__global__ void unwritten_store(int* buffer, bool fault) {
    __shared__ int4 tile;
    if (blockIdx.x == 0) {
        tile = {1, 2, 3, 4};
        fence_proxy();
        bulk_store(buffer, &tile, 16);
        wait_for_stores();  // This frees the source, and no more.
        if (!fault) PTX("cp.async.bulk.wait_group 0; fence.proxy.async;");
        signal(buffer + flags);
    } else {
        await(buffer + flags);
        buffer[results] = buffer[0];  // unwritten_store: global-memory race
    }
}

__global__ void busy_source(int* buffer, bool fault) {
    __shared__ int4 tile;
    __shared__ Barrier full;
    full.init(1);
    if (threadIdx.x == 0) full.expect(16), bulk_load(&tile, buffer, 16, full);
    __syncthreads();
    if (!fault) full.wait(0);
    if (threadIdx.x == 32) buffer[3] = 1;  // busy_source: global-memory race
    full.wait(0);
}

DEVICE void launch_dependents() { PTX("griddepcontrol.launch_dependents;"); }
DEVICE void wait_for_priors() { PTX("griddepcontrol.wait;"); }

/// Reads word 1 and writes word 0.
__global__ void producer(int* buffer, bool) {
    launch_dependents();
    if (threadIdx.x == 0) buffer[0] = buffer[1] + 1;
}

__global__ void early_input(int* buffer, bool fault) {
    const int weight = buffer[1];
    if (threadIdx.x == 0) wait_for_priors();
    if (!fault) __syncthreads();
    buffer[results + threadIdx.x] = weight * buffer[0];  // early_input: missing griddepcontrol.wait
}

__global__ void early_output(int* buffer, bool fault) {
    if (!fault) wait_for_priors();
    buffer[1] = 1;  // early_output: missing griddepcontrol.wait
}

__global__ void early_copy(int* buffer, bool fault) {
    __shared__ int4 tile;
    __shared__ Barrier full;
    full.init(1);
    if (threadIdx.x == 0) {
        full.expect(16);
        if (!fault) wait_for_priors();
        bulk_load(&tile, buffer, 16, full);  // early_copy: missing griddepcontrol.wait
    }
    full.wait(0);
    if (threadIdx.x == 32) buffer[0] = tile.x;
}

__global__ void relay(int*, bool fault) {
    if (fault) launch_dependents();
    wait_for_priors();
    launch_dependents();
}

/// If the relay lets it start before waiting, the producer may still be running.
__global__ void early_in_chain(int* buffer, bool) {
    buffer[results] = buffer[0];  // early_in_chain: missing griddepcontrol.wait
}

__global__ void releases_if_faulty(int* buffer, bool fault) {
    buffer[0] = 1;
    if (fault) launch_dependents();
}

__global__ void early_release(int* buffer, bool) {
    buffer[results] = buffer[0];  // early_release: missing griddepcontrol.wait
}

int main(int argc, char** argv) {
    return run_planted(
        argc, argv,
        {PLANTED(overlapping_bytes, 2, 3), PLANTED(plain_sum, 3, 1), PLANTED(shift_in_place, 1, 64),
         PLANTED(overwritten_input, 9, 1), PLANTED(late_reset, 3, 1), PLANTED(no_barrier, 5, 64),
         PLANTED(no_release, 5, 64), PLANTED(narrow_fence, 5, 64), PLANTED(no_acquire, 5, 64),
         PLANTED(broken_chain, 6, 1), PLANTED(early_signal, 2, 1), PLANTED(unwritten_store, 2, 1),
         PLANTED(busy_source, 1, 64), PLANTED(early_input, 1, 64, producer),
         PLANTED(early_output, 1, 1, producer), PLANTED(early_copy, 1, 64, producer),
         PLANTED(early_in_chain, 1, 1, producer, relay),
         PLANTED(early_release, 1, 1, releases_if_faulty)});
}
