// Where matrix instructions find their operands: register fragments and shared-memory tiles.
#pragma once

#include "isa/decoder.hpp"
#include "numeric/tensor_core.hpp"

namespace tilewright::sim {

struct MatrixShape {
    int m = 0, n = 0, k = 0;
};

MatrixShape take_shape(Decoder& decoder);
Element take_element(Decoder& decoder);
Accumulation::Type take_accumulator_type(Decoder& decoder);

/// Buffers for one multiplication, kept between instructions.
struct Workspace {
    Factor a, b;
    std::vector<uint32_t> d;
};
Workspace& workspace();

/// Reads a warp's fragment of all the factor's rows, 8 or 16.
void read_fragment(const Warp& warp, const std::vector<Reg>& rows, Factor& factor);

/// Gives a chunk of a sparse A the nibble that `lane` supplies, and reports one that is undefined.
/// Only mma.sp without .ordered_metadata lets the second place come before the first.
void apply_nibble(Warp& warp, int lane, int row, int chunk, int nibble, bool ordered, Factor& a);

/// The metadata and selector operands of mma.sp and wgmma.sp.
struct MetadataFragment {
    Reg word;
    int selector;
    bool ordered;

    /// `kept_bytes` are those of a row of A, whose elements are `width` bits apart.
    MetadataFragment(Decoder& decoder, int kept_bytes, int width, bool is_ordered);
    void apply(Warp& warp, Factor& a) const;
};

/// A warp's accumulators: two neighbouring columns a lane, in tiles of `rows` by 8.
struct AccumulatorFragment {
    std::vector<Reg> registers;
    int rows = 16, columns = 8;
    bool is_f16 = false;

    int register_count() const { return rows * columns / warp_size / (1 + is_f16); }
    void read(const Warp& warp, std::vector<uint32_t>& d) const;
    void write(Warp& warp, const std::vector<uint32_t>& d) const;
};

/// A decoded shared-memory matrix descriptor.
struct SharedTile {
    uint32_t start, leading, stride;
    uint32_t width = 16;  // of the swizzle; 16 is none
    bool mn_major = false;

    explicit SharedTile(uint64_t descriptor)
        : start(field(descriptor, 0, 14) << 4),
          leading(field(descriptor, 16, 14) << 4),
          stride(field(descriptor, 32, 14) << 4) {}

    /// The offset of the `chunk`-th 16 bytes of a row of a K-major tile.
    uint32_t chunk_offset(int row, int chunk) const;
};

/// An asynchronous instruction's reads of one block's shared memory.
struct TileReader {
    Warp& warp;
    int lane;
    Block& block;
    Accessor who;

    /// The 16 bytes at an offset, of which only the first `size` count as read.
    __uint128_t chunk(uint32_t offset, int size) const;
    /// Reads `count` rows from `first` on, into the factor's rows from `to` on.
    void read(const SharedTile& tile, int first, int count, Factor& factor, int to = 0) const;
};

}  // namespace tilewright::sim
