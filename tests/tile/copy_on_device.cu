// Checks that each copy atom that the GPU has moves every bit where its layouts say, and that tiled
// copies and TMA agree with the shared tile's layout.
#include "device.cuh"
#include "tilewright/pipeline/tensor_map.hpp"

using namespace tilewright::detail;

namespace {

constexpr CopyAtomList every = all_copy_atoms();

template <int index>
constexpr CopyAtom nth = every.atoms[index];

constexpr int block_words = 32 * 256;  // tensor memory's block has 256 words for each lane

/// One warp moves a block between `memory`, by way of shared memory, and (thread, register).
template <CopyAtom atom>
__device__ void through_shared(uint32_t* memory, uint32_t* registers) {
    __shared__ alignas(16) uint32_t shared[128];
    uint32_t held[atom.words()];
    uint32_t* mine = registers + threadIdx.x * (sizeof held / 4);
    if constexpr (atom.instruction == CopyInstruction::cp_async) {
        if (threadIdx.x > 0) return;
        copy<atom>(shared_address(shared), memory);
        cp_async_commit();
        cp_async_wait<0>();
        memcpy(mine, shared, sizeof held);
    } else {
        const uint32_t row = shared_address(shared) + at<atom.memory_layout()>(threadIdx.x, 0) / 8;
        memcpy(shared + 4 * threadIdx.x, memory + 4 * threadIdx.x, 16);
        __syncwarp();
        if constexpr (atom.is_store()) {
            memcpy(held, mine, sizeof held);
            copy<atom>(row, held);
            __syncwarp();
            memcpy(memory + 4 * threadIdx.x, shared + 4 * threadIdx.x, 16);
        } else {
            copy<atom>(held, row);
            memcpy(mine, held, sizeof held);
        }
    }
}

/// The same by way of tensor memory, which 32x32b.x1 fills and reads a column at a time.
template <CopyAtom atom>
__device__ void through_tensor_memory(uint32_t* memory, uint32_t* registers) {
    using Memory = TensorMemory<>;
    constexpr int columns = atom.columns();
    __shared__ uint32_t slot;
    Memory::template allocate<256>(shared_address(&slot));
    Memory::relinquish();
    __syncthreads();
    uint32_t held[atom.words()], cell[1];
    uint32_t* mine = registers + threadIdx.x * (sizeof held / 4);
    for (int column = 0; column < columns; ++column) {
        cell[0] = memory[threadIdx.x * columns + column];
        copy<"tcgen05_st_32x32b_x1"_copy>(slot + column, cell);
    }
    Memory::wait_stores();
    if constexpr (atom.is_store()) {
        memcpy(held, mine, sizeof held);
        copy<atom>(slot, held);
        Memory::wait_stores();
        for (int column = 0; column < columns; ++column) {
            copy<"tcgen05_ld_32x32b_x1"_copy>(cell, slot + column);
            Memory::wait_loads();
            memory[threadIdx.x * columns + column] = cell[0];
        }
    } else {
        copy<atom>(held, slot);
        Memory::wait_loads();
        memcpy(mine, held, sizeof held);
    }
    Memory::template free<256>(slot);
}

template <int index>
__global__ void kernel(uint32_t* memory, uint32_t* registers) {
    constexpr CopyAtom atom = nth<index>;
    if constexpr (!enabled<atom.feature()>) {
        __trap();
    } else if constexpr (atom.in_tensor_memory()) {
        through_tensor_memory<atom>(memory, registers);
    } else {
        through_shared<atom>(memory, registers);
    }
}

Bytes random_bytes(size_t count) {
    static std::mt19937 random;
    Bytes bytes(count);
    for (uint8_t& byte : bytes) byte = random();
    return bytes;
}

bool moves_every_bit(const CopyAtom& atom, void (*kernel)(uint32_t*, uint32_t*)) {
    const Bytes old_memory = random_bytes(4 * block_words),
                old_registers = random_bytes(4 * block_words);
    const Buffer memory(old_memory), registers(old_registers);
    kernel<<<1, 32>>>(memory.words(), registers.words());
    const Bytes block = atom.is_store() ? memory.read() : old_memory;
    const Bytes held = atom.is_store() ? old_registers : registers.read();

    const Layout layout = upcast(atom.register_layout(), 8);
    const int width = atom.form == CopyForm::b4x16_p64   ? 4
                      : atom.form == CopyForm::b6x16_p32 ? 6
                                                         : 8;
    for (int i = 0; i < size(layout); ++i) {
        const int64_t byte = detail::value_at(layout.tree, i);
        const int place = i % atom.threads() * 4 * atom.words() + i / atom.threads();
        if (held[place] != get_bits(block, byte / 16 * 128 + byte % 16 * width, width))
            return false;
    }
    return true;
}

template <int... index>
void check_atoms(Target target, Tally& tally, detail::Indices<index...>) {
    void (*const kernels[])(uint32_t*, uint32_t*) = {kernel<index>...};
    for (int i = 0; i < every.count; ++i) {
        const CopyAtom& atom = every.atoms[i];
        if (target.has(atom.feature())) tally.add(id(atom), moves_every_bit(atom, kernels[i]));
    }
}

constexpr int side = 64;
using Mma = BlockMma<TiledMma{"sm80_m16n8k16_f32_f16_f16"_mma, "(2,2,1)"_layout}, side, side, side>;
constexpr SharedLayout by_rows = shared_tile(SwizzleMode::bytes128, Major::k, 16, {side, side});
constexpr SharedLayout by_columns = shared_tile(SwizzleMode::bytes64, Major::mn, 16, {side, side});
constexpr Partition runs_down =
    make_partition(column_major({8, 16}), column_major({8, 1}), side, side);

/// A column-major matrix goes by cp.async, ldmatrix.trans, stmatrix and TMA to a row-major one.
template <bool = true>
__global__ void transpose(TileView<const uint16_t> from, const __grid_constant__ TensorMap to) {
    if constexpr (enabled<Feature::tma>) {
        __shared__ alignas(1024) uint16_t tiles[2][side * side];
        const uint32_t first = shared_address(tiles[0]), second = shared_address(tiles[1]);
        fill_shared<TiledCopy{"cp_async_x4"_copy, runs_down, 16}, by_columns>(first, from,
                                                                              threadIdx.x);
        cp_async_commit();
        cp_async_wait<0>();
        __syncthreads();
        uint32_t held[Mma::n_repeats][Mma::m_repeats][2];
        load_shared<TiledCopy{"ldmatrix_x4_trans"_copy, Mma::c, 16}, by_columns>(held, first,
                                                                                 threadIdx.x);
        store_shared<TiledCopy{"stmatrix_x2"_copy, Mma::c, 16}, by_rows>(second, held, threadIdx.x);
        fence_async_proxy();
        __syncthreads();
        if (threadIdx.x > 0) return;
        tma_store(to, 0, 0, second);
        tma_store_commit();
        tma_store_wait();
    }
}

bool transposes_with_masked_edges() {
    constexpr int rows = 59, columns = 50;
    const Bytes input = random_bytes(2 * side * side);
    const Buffer from(input), to(random_bytes(input.size()));
    transpose<><<<1, Mma::threads>>>(
        {reinterpret_cast<uint16_t*>(from.words()), {rows, columns}, {1, side}},
        make_tensor_map<by_rows>(to.words(), side, side, side));
    const Bytes output = to.read();
    for (int i = 0; i < side * side; ++i) {
        const int row = i / side, column = i % side;
        const bool inside = row < rows && column < columns;
        if (get_bits(output, 16 * i, 16) !=
            (inside ? get_bits(input, 16 * (row + side * column), 16) : 0)) {
            return false;
        }
    }
    return true;
}

/// Each block of a pair reads, through the tile's layout, what block 0 multicast.
template <bool = true>
__global__ void multicast(const __grid_constant__ TensorMap from, uint16_t* to) {
    if constexpr (enabled<Feature::tma_multicast_no_advisory>) {
        __shared__ alignas(1024) uint16_t tile[side * side];
        __shared__ uint64_t barrier;
        const Mbarrier full{shared_address(&barrier)};
        if (threadIdx.x == 0) {
            full.init(1);
            fence_mbarrier_init();
            full.arrive_expecting(sizeof tile);
        }
        cluster_sync();
        if (threadIdx.x == 0 && cluster_rank() == 0)
            tma_multicast(shared_address(tile), from, 0, 0, full, 0b11);
        full.wait(0);
        for (int row = 0; row < side; ++row) {
            to[(blockIdx.x * side + row) * side + threadIdx.x] =
                tile[byte_at<by_rows>(row, threadIdx.x) / 2];
        }
        cluster_sync();
    }
}

bool multicasts() {
    Bytes input = random_bytes(2 * side * side);
    const Buffer from(input), to(Bytes(2 * input.size()));
    cudaLaunchAttribute pair{cudaLaunchAttributeClusterDimension};
    pair.val.clusterDim = {2, 1, 1};
    const cudaLaunchConfig_t config{dim3(2), dim3(side), 0, nullptr, &pair, 1};
    OR_EXIT(cudaLaunchKernelEx(&config, multicast<>,
                               make_tensor_map<by_rows>(from.words(), side, side, side),
                               reinterpret_cast<uint16_t*>(to.words())));
    const Bytes output = to.read();
    return std::equal(input.begin(), input.end(), output.begin()) &&
           std::equal(input.begin(), input.end(), output.begin() + input.size());
}

}  // namespace

int main() {
    const Target target = loaded_target();
    Tally tally;
    check_atoms(target, tally, detail::indices<every.count>());
    if (target.has(Feature::tma))
        tally.add(Text().append("transpose"), transposes_with_masked_edges());
    if (target.has(Feature::tma_multicast_no_advisory))
        tally.add(Text().append("multicast"), multicasts());
    return tally.finish(target);
}
