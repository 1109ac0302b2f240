// Rings of shared tiles that count their own bytes and stages, and the plan that places them.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/pipeline/ring.cuh"
#include "tilewright/pipeline/tile_copy.cuh"

namespace tilewright {
namespace detail {

inline constexpr int tile_alignment = 1024;

/// The sum of the first `count` sizes.
template <int... sizes>
TILEWRIGHT_CONSTEXPR int offset_of(int count) {
    int sum = 0, index = 0;
    ((sum += index++ < count ? sizes : 0), ...);
    return sum;
}

/// Aggregates, since structured bindings on anything else need a standard header.
template <class... Tiles>
struct Stage;
template <class A, class B>
struct Stage<A, B> {
    A a;
    B b;
};
template <class A, class B, class C>
struct Stage<A, B, C> {
    A a;
    B b;
    C c;
};
template <class A, class B, class C, class D>
struct Stage<A, B, C, D> {
    A a;
    B b;
    C c;
    D d;
};

template <int index, class First, class... More>
struct Nth : Nth<index - 1, More...> {};
template <class First, class... More>
struct Nth<0, First, More...> {
    using Type = First;
};

template <class Part>
inline constexpr int barrier_bytes = 0;
template <class Part>
requires requires { Part::stages; }
inline constexpr int barrier_bytes<Part> = Part::stages * StageRing::bytes_per_stage;

}  // namespace detail

/// `depth` stages of one to four tiles each. One thread fills them in order by TMA, and `consumers`
/// threads each wait for them and release them in that order. Every thread has its own copy of the
/// ring, from SharedPlan::part, which remembers where that thread is.
template <int depth, int consumers, class... Tiles>
class TileRing {
    static_assert(depth > 0 && consumers > 0 && sizeof...(Tiles) >= 1 && sizeof...(Tiles) <= 4,
                  "give a TileRing at least one stage and one consumer, and one to four tiles");
    static constexpr int stage_bytes = (round_up(Tiles::bytes, detail::tile_alignment) + ...);
    static constexpr Feature tma = detail::on_use<TileRing, Feature::tma>;

public:
    static constexpr int stages = depth, bytes = stages * stage_bytes;

    /// Producer: waits for a free stage, and starts to load one `source.at(...)` into each tile.
    template <class... Places>
    TILEWRIGHT_DEVICE void fill(const Places&... from) {
        static_assert(sizeof...(Places) == sizeof...(Tiles), "pass one source for each tile");
        const Mbarrier full = ring_.acquire<tma>(filled_, (Tiles::bytes + ...));
        int index = 0;
        (tma_load(Tiles{address(filled_, index++)}, from, full), ...);
        ring_.advance(filled_);
    }

    /// Consumer: waits for the next stage. It returns the tile, or several for `auto [a, b]`.
    TILEWRIGHT_DEVICE auto wait() {
        const RingCursor cursor = awaited_;
        ring_.wait<tma>(cursor);
        ring_.advance(awaited_);
        return tiles(cursor, detail::indices<sizeof...(Tiles)>());
    }

    /// Consumer: has finished with the oldest stage that it holds, and so have its MMAs.
    TILEWRIGHT_DEVICE void release() { release_barrier().arrive(); }

    /// `release` by something else's arrival: `TensorMemory<>::commit(ring.release_barrier())`.
    TILEWRIGHT_DEVICE Mbarrier release_barrier() {
        const Mbarrier empty = ring_.empty(released_.stage);
        ring_.advance(released_);
        return empty;
    }

protected:
    template <class...>
    friend class SharedPlan;

    TILEWRIGHT_DEVICE TileRing(uint32_t base, uint32_t barriers)
        : base_(base), ring_(barriers, stages) {}

    TILEWRIGHT_DEVICE void init() const { ring_.init<tma>(consumers); }

    TILEWRIGHT_DEVICE uint32_t address(RingCursor cursor, int index) const {
        return base_ + cursor.stage * stage_bytes +
               detail::offset_of<round_up(Tiles::bytes, detail::tile_alignment)...>(index);
    }

    template <int... index>
    TILEWRIGHT_DEVICE auto tiles(RingCursor cursor, detail::Indices<index...>) const {
        if constexpr (sizeof...(Tiles) == 1) {
            return (Tiles{address(cursor, index)}, ...);
        } else {
            return detail::Stage<Tiles...>{{address(cursor, index)}...};
        }
    }

    uint32_t base_;
    StageRing ring_;
    RingCursor filled_, awaited_, released_;
};

/// Places tiles and rings in a CTA's dynamic shared memory, of which the launch must ask for
/// `bytes`. Every thread of the CTA makes the plan, which readies the rings.
template <class... Parts>
class SharedPlan {
    static constexpr int tile_bytes = (round_up(Parts::bytes, detail::tile_alignment) + ...);
    static constexpr int barrier_bytes = (detail::barrier_bytes<Parts> + ...);

public:
    static constexpr int bytes = detail::tile_alignment + tile_bytes + barrier_bytes;

    TILEWRIGHT_DEVICE SharedPlan() {
        extern __shared__ uint8_t planned_shared_memory[];
        TILEWRIGHT_CHECK(detail::dynamic_shared_bytes() >= bytes,
                         "launch the kernel with the plan's `bytes` of dynamic shared memory");
        base_ = round_up(shared_address(planned_shared_memory), uint32_t(detail::tile_alignment));
        if constexpr (barrier_bytes > 0) {
            if (threadIdx.x + threadIdx.y + threadIdx.z == 0)
                init(detail::indices<sizeof...(Parts)>());
            __syncthreads();
        }
    }

    template <int index>
    TILEWRIGHT_DEVICE auto part() const {
        using Part = typename detail::Nth<index, Parts...>::Type;
        const uint32_t address =
            base_ + detail::offset_of<round_up(Parts::bytes, detail::tile_alignment)...>(index);
        if constexpr (detail::barrier_bytes < Part >> 0) {
            return Part(address, base_ + tile_bytes +
                                     detail::offset_of<detail::barrier_bytes<Parts>...>(index));
        } else {
            return Part{address};
        }
    }

private:
    template <int... index>
    TILEWRIGHT_DEVICE void init(detail::Indices<index...>) const {
        const auto init_part = [](const auto& part) {
            if constexpr (requires { part.stages; }) part.init();
        };
        (init_part(part<index>()), ...);
    }

    uint32_t base_;
};

}  // namespace tilewright
