// Faults of ordinary loads, stores and barriers.
#include <cassert>

#include "planted.cuh"

__global__ void global_overrun(int* buffer, bool fault) {
    buffer[buffer_words - 32 + threadIdx.x + fault] = 1;  // global_overrun: out of bounds
}

__global__ void shared_overrun(int* buffer, bool fault) {
    __shared__ int tile[32], next[32];
    next[threadIdx.x] = threadIdx.x;
    tile[threadIdx.x + fault] = threadIdx.x;  // shared_overrun: out of bounds
    __syncthreads();
    buffer[threadIdx.x] = tile[31] + next[31];
}

__global__ void dynamic_overrun(int* buffer, bool fault) {
    extern __shared__ int dynamic[];
    dynamic[dynamic_words - 1 + fault] = buffer[0];  // dynamic_overrun: out of bounds
}

__global__ void misaligned_vector(int* buffer, bool fault) {
    reinterpret_cast<int4*>(buffer + 2 * fault)[threadIdx.x] = {};  // misaligned_vector: misaligned
}

__global__ void unwritten_byte(int* buffer, bool fault) {
    __shared__ __align__(4) char bytes[32];
    if (threadIdx.x != 13 || !fault) bytes[threadIdx.x] = threadIdx.x;
    __syncwarp();
    const int* words = reinterpret_cast<int*>(bytes);
    buffer[threadIdx.x] = words[threadIdx.x % 8];  // unwritten_byte: uninitialized shared memory
}

DEVICE int read_mirrored(const int* tile) { return tile[blockDim.x - 1 - threadIdx.x]; }

__global__ void no_barrier(int* buffer, bool fault) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    if (!fault) __syncthreads();
    buffer[threadIdx.x] = read_mirrored(tile);  // no_barrier: shared-memory race
}

__global__ void early_overwrite(int* buffer, bool fault) {
    __shared__ int tile[64];
    for (int step = 0; step < 2; ++step) {
        tile[threadIdx.x] = step + threadIdx.x;  // early_overwrite: shared-memory race
        __syncthreads();
        buffer[threadIdx.x] += read_mirrored(tile);
        if (!fault) __syncthreads();
    }
}

__global__ void no_warp_barrier(int* buffer, bool fault) {
    __shared__ int tile[32];
    tile[threadIdx.x] = threadIdx.x;
    if (!fault) __syncwarp();
    buffer[threadIdx.x] = read_mirrored(tile);  // no_warp_barrier: shared-memory race
}

__global__ void lone_arrival(int* buffer, bool fault) {
    __shared__ int tile[32];
    __shared__ Barrier ready;
    ready.init(1);
    if (threadIdx.x < 32) {
        tile[threadIdx.x] = threadIdx.x;
        if (!fault) __syncwarp();
        if (threadIdx.x == 0) ready.arrive();
    } else {
        ready.wait(0);
        buffer[threadIdx.x] = tile[threadIdx.x - 32];  // lone_arrival: shared-memory race
    }
}

__global__ void unfenced_flag(int* buffer, bool fault) {
    __shared__ int data, flag;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x == 0) {
        data = buffer[1];
        if (!fault) __threadfence_block();
        atomicExch(&flag, 1);
    } else if (threadIdx.x == 32) {
        while (atomicAdd(&flag, 0) == 0) continue;
        __threadfence_block();
        buffer[0] = data;  // unfenced_flag: shared-memory race
    }
}

__global__ void crossed_barriers(int*, bool fault) {
    const int id = fault ? 1 + threadIdx.x / 32 : 1;
    PTX("bar.sync %0, 64;", "r"(id));  // crossed_barriers: deadlock
}

__global__ void split_warp(int* buffer, bool fault) {
    if (threadIdx.x < 16) {
        buffer[threadIdx.x] = __ballot_sync(fault ? ~0U : 0xFFFF, true);  // split_warp: deadlock
    }
    __syncthreads();
}

/// Every block waits for all the others, which works only if they are resident together.
__global__ void grid_barrier(int* buffer, bool fault) {
    if (threadIdx.x != 0) return;
    atomicAdd(buffer, 1);
    volatile int& arrived = *buffer;
    while (arrived < gridDim.x + fault) continue;  // grid_barrier: deadlock
}

__global__ void failed_assertion(int*, bool fault) {
    assert(!fault);  // failed_assertion: invalid operation
}

__global__ void two_faults(int* buffer, bool fault) {
    __shared__ int tile[32];
    if (!fault) tile[threadIdx.x] = 0;
    buffer[int(threadIdx.x) - fault] = 1;  // two_faults: out of bounds
    __syncwarp();
    buffer[32 + threadIdx.x] = static_cast<volatile int*>(tile)[0];  // two_faults: uninitialized
}

int main(int argc, char** argv) {
    return run_planted(argc, argv,
                       {PLANTED(global_overrun, 1, 32), PLANTED(shared_overrun, 1, 32),
                        PLANTED(dynamic_overrun, 1, 1), PLANTED(misaligned_vector, 1, 32),
                        PLANTED(unwritten_byte, 1, 32), PLANTED(no_barrier, 1, 64),
                        PLANTED(early_overwrite, 1, 64), PLANTED(no_warp_barrier, 1, 32),
                        PLANTED(lone_arrival, 1, 64), PLANTED(unfenced_flag, 1, 64),
                        PLANTED(crossed_barriers, 1, 64), PLANTED(split_warp, 1, 32),
                        PLANTED(grid_barrier, 40, 32), PLANTED(failed_assertion, 1, 32),
                        PLANTED(two_faults, 50, 32)});
}
