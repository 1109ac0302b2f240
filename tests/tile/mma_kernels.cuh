// For each kind of MMA, a kernel that issues an atom `steps` times on operands packed by the host.
#pragma once

#include "device.cuh"

using namespace tilewright::detail;

constexpr int steps = 4;

/// Registers as (step, thread, register), or an image of each block's tile in shared memory.
struct PackedOperand {
    const uint32_t* words;
    int shared_bytes;
    uint64_t descriptors[steps];  ///< for a tile at address 0
};

struct Packed {
    PackedOperand a, b;
    const uint32_t* a_scales;  ///< one word for each thread, or 128x4 blocks
    const uint32_t* b_scales;
    const uint32_t* metadata;  ///< as (step, thread), or as (block, lane, column)
    uint32_t* c;  ///< registers as (thread, register), or all of each block's tensor memory
};

constexpr int tensor_columns = 256;
constexpr int shared_bytes = 1024 + 5 * 16384 + 2048;

template <class Registers>
__device__ void load_registers(Registers& to, const uint32_t* words, int step) {
    memcpy(to, words + (step * blockDim.x + threadIdx.x) * (sizeof to / 4), sizeof to);
}

template <class Registers>
__device__ void store_registers(uint32_t* words, const Registers& from) {
    memcpy(words + threadIdx.x * (sizeof from / 4), from, sizeof from);
}

/// Copies images to shared memory one after another.
class Stager {
public:
    __device__ uint32_t stage(const uint32_t* words, int bytes) {
        extern __shared__ uint32_t shared[];
        const uint32_t address = round_up(shared_address(shared) + used_, 1024);
        const uint32_t offset = address - shared_address(shared);
#pragma unroll 1
        for (int i = threadIdx.x; i < bytes / 4; i += blockDim.x) shared[offset / 4 + i] = words[i];
        used_ = offset + bytes;
        return address;
    }

    __device__ uint32_t stage(const PackedOperand& operand) {
        return stage(operand.words + blockIdx.x * operand.shared_bytes / 4, operand.shared_bytes);
    }

private:
    uint32_t used_ = 0;
};

/// Calls `issue` with the step's metadata if the atom is sparse. Odd steps use selector 1 if the
/// atom has it.
template <MmaAtom atom, class Issue>
__device__ void with_metadata(const Packed& in, int step, Issue issue) {
    if constexpr (!atom.sparse()) {
        issue();
    } else if (const uint32_t word = in.metadata[step * blockDim.x + threadIdx.x]; step % 2) {
        issue(SparseMetadata<(atom.operand_bits() >= 16)>{word});
    } else {
        issue(SparseMetadata<0>{word});
    }
}

template <MmaAtom atom>
__device__ void run_mma_sync(const Packed& in) {
    CRegisters<atom> c = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        ARegisters<atom> a;
        BRegisters<atom> b;
        load_registers(a, in.a.words, step);
        load_registers(b, in.b.words, step);
        with_metadata<atom>(in, step, [&](auto... metadata) {
            if constexpr (atom.scale_block() > 0) {
                mma<atom>(c, a, b, metadata..., in.a_scales[threadIdx.x], in.b_scales[threadIdx.x]);
            } else {
                mma<atom>(c, a, b, metadata...);
            }
        });
    }
    store_registers(in.c, c);
}

template <MmaAtom atom>
__device__ void run_wgmma(const Packed& in) {
    Stager stager;
    const uint32_t a_base = stager.stage(in.a) / 16, b_base = stager.stage(in.b) / 16;
    fence_async_proxy();
    __syncthreads();
    CRegisters<atom> c = {7};  // the first step must overwrite it
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        with_metadata<atom>(in, step, [&](auto... metadata) {
            const uint64_t b = in.b.descriptors[step] + b_base;
            if constexpr (atom.a_storage == Storage::registers) {
                ARegisters<atom> a;
                load_registers(a, in.a.words, step);
                wgmma_fence();
                wgmma<atom>(c, a, b, metadata..., step > 0);
            } else {
                wgmma_fence();
                wgmma<atom>(c, in.a.descriptors[step] + a_base, b, metadata..., step > 0);
            }
            wgmma_commit();
            wgmma_wait<0>();
            pin_registers(c);
        });
    }
    store_registers(in.c, c);
}

template <MmaAtom atom>
__device__ void run_tcgen05(const Packed& in) {
    using Memory = TensorMemory<atom.cta_group>;
    constexpr bool scaled = atom.scale_block() > 0;
    __shared__ uint64_t barrier;
    __shared__ uint32_t slot;
    const Mbarrier done{shared_address(&barrier)};
    const auto sync = [] {
        Memory::fence_before_sync();
        cluster_sync();
        Memory::fence_after_sync();
    };

    Stager stager;
    const uint32_t a_base = stager.stage(in.a) / 16, b_base = stager.stage(in.b) / 16;
    const uint32_t a_scales = stager.stage(in.a_scales + 128 * blockIdx.x, scaled * 512);
    const uint32_t b_scales = stager.stage(in.b_scales, scaled * ceil_div(atom.n, 128) * 512);
    if (threadIdx.x == 0) done.init(1);
    fence_mbarrier_init();
    fence_async_proxy();
    sync();
    if (threadIdx.x < 32) Memory::template allocate<512>(shared_address(&slot));
    sync();
    const uint32_t c = slot, lanes = threadIdx.x / 32 * 32 << 16;
    for (int column = 0; column < tensor_columns; column += 32) {  // so that all may be read
        const uint32_t filler[32] = {7};
        copy<"tcgen05_st_32x32b_x32"_copy>(c + lanes + column, filler);
    }
    for (int step = 0; atom.a_storage == Storage::tensor && step < steps; ++step) {
        uint32_t row[8];
        memcpy(row, in.a.words + ((128 * blockIdx.x + threadIdx.x) * steps + step) * 8, sizeof row);
        copy<"tcgen05_st_32x32b_x8"_copy>(c + lanes + tensor_columns + 8 * step, row);
    }
    const uint32_t metadata = c + tensor_columns + 8 * steps;
    constexpr int words = atom.operand_bits() < 16 ? 2 : 1;
    if constexpr (atom.sparse()) {
        uint32_t row[8] = {};
        memcpy(row, in.metadata + (128 * blockIdx.x + threadIdx.x) * steps * words,
               4 * steps * words);
        copy<"tcgen05_st_32x32b_x8"_copy>(metadata + lanes, row);
    }
    Memory::wait_stores();
    sync();

    if (threadIdx.x == 0 && blockIdx.x == 0) {
        const TensorScales scales{c + tensor_columns, c + tensor_columns + 4};
        if constexpr (scaled) {
            Memory::copy_scales(scales.a, a_scales);
            for (int i = 0; i < ceil_div(atom.n, 128); ++i) {
                Memory::copy_scales(scales.b + 4 * i, b_scales + 512 * i);
            }
        }
        for (int step = 0; step < steps; ++step) {
            const uint64_t a = in.a.descriptors[step] + a_base, b = in.b.descriptors[step] + b_base;
            const auto issue = [&](auto... sparse) {
                if constexpr (scaled) {
                    tcgen05_mma<atom>(c, a, b, sparse..., scales, step > 0);
                } else if constexpr (atom.a_storage == Storage::tensor) {
                    tcgen05_mma<atom>(c, c + tensor_columns + 8 * step, b, sparse..., step > 0);
                } else {
                    tcgen05_mma<atom>(c, a, b, sparse..., step > 0);
                }
            };
            if constexpr (atom.sparse()) {
                issue(TensorMetadata{metadata + words * step});
            } else {
                issue();
            }
        }
        atom.cta_group == 2 ? Memory::commit(done, 0b11) : Memory::commit(done);
    }
    __syncwarp();
    done.wait(0);
    Memory::fence_after_sync();
    for (int column = 0; column < tensor_columns; column += 32) {
        uint32_t cells[32];
        copy<"tcgen05_ld_32x32b_x32"_copy>(cells, c + lanes + column);
        Memory::wait_loads();
        memcpy(in.c + (blockIdx.x * 128 + threadIdx.x) * tensor_columns + column, cells,
               sizeof cells);
    }
    sync();
    if (threadIdx.x < 32) Memory::template free<512>(c);
}
