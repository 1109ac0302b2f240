// More parts for a SharedPlan, and cp.async of a whole tile.
#pragma once

#include "tilewright/dsl/tensor.cuh"
#include "tilewright/pipeline/shared_plan.cuh"

namespace tilewright::dsl {

/// `elect_one`, on any target.
template <Feature feature = Feature::elect_sync>
TILEWRIGHT_DEVICE bool one_lane() {
    if constexpr (enabled<feature>) return elect_one<feature>();
    return threadIdx.x % 32 == 0;
}

template <class T, int count>
struct SharedArray {
    static constexpr int bytes = count * sizeof(T);
    uint32_t address;

    TILEWRIGHT_DEVICE T* data() const { return static_cast<T*>(__cvta_shared_to_generic(address)); }
};

template <class Tile, int count>
struct SharedStages {
    static constexpr int each = round_up(Tile::bytes, detail::tile_alignment), bytes = count * each;
    uint32_t address;

    TILEWRIGHT_DEVICE Tile operator[](int64_t stage) const {
        return {address + position(stage, count) * each};
    }
};

template <class Tile>
TILEWRIGHT_DEVICE auto& element(Tile tile, int64_t row, int64_t column) {
    const uint32_t offset =
        byte_at<Tile::layout>(position(row, Tile::rows), position(column, Tile::columns));
    return *SharedArray<typename Tile::Value, 1>{tile.address + offset}.data();
}

/// A tile of scales, from a tensor of (row block, column block, 512) bytes.
template <class Scales>
TILEWRIGHT_DEVICE auto scales_at(const Tensor<const uint8_t, 3>& blocks, int64_t row,
                                 int64_t column) {
    const auto all = scale_128x4_view(blocks.data, 128LL * blocks.shape[0], 4LL * blocks.shape[1]);
    return all.tile<Scales::rows, Scales::columns>(row, column);
}

/// An mbarrier. Each thread's copy remembers which phase that thread waits for next.
template <int arrivals>
struct PhaseBarrier : Mbarrier {
    static constexpr int stages = 1, bytes = 0;
    static constexpr Feature feature = detail::on_use<PhaseBarrier, Feature::clusters>;
    uint32_t phase = 0;

    TILEWRIGHT_DEVICE PhaseBarrier(uint32_t, uint32_t barrier) : Mbarrier{barrier} {}
    TILEWRIGHT_DEVICE void init() const {
        Mbarrier::init(arrivals), fence_mbarrier_init<feature>();
    }
    TILEWRIGHT_DEVICE void wait() { Mbarrier::wait<feature>(phase++ % 2); }
};

/// `threads` threads start to copy a tile, 16 bytes at a time, with zeros outside the tensor.
template <int threads, class Tile, class T>
TILEWRIGHT_DEVICE void copy_async(Tile to, const Window<T>& from, int thread) {
    constexpr int run = 16 / sizeof(T),
                  elements = 128 / detail::Element<typename Tile::Value>::bits;
    constexpr int across = Tile::line / elements, count = Tile::lines * across;
    constexpr CopyAtom atom{detail::CopyInstruction::cp_async, {}, 4};
    TILEWRIGHT_LOOP_CHECK(from.corner[1] % run == 0,
                          "start a tile at a multiple of 16 bytes along the last dimension");
#pragma unroll
    for (int first = 0; first < count; first += threads) {
        if (first + threads > count && first + thread >= count) break;
        const int line = uint32_t(first + thread) / across,
                  part = uint32_t(first + thread) % across;
        const bool inside = from.contains(line, part * run);
        const int left = inside ? from.extents[1] - from.corner[1] - part * run : 0;
        const uint32_t offset = Tile::major == Major::k
                                    ? byte_at<Tile::layout>(line, part * elements)
                                    : byte_at<Tile::layout>(part * elements, line);
        copy<atom>(to.address + offset, inside ? &from(line, part * run) : from.data,
                   detail::lesser(left, run) * int(sizeof(T)));
    }
}

}  // namespace tilewright::dsl
