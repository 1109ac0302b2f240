// The packed orders of weights that are decoded in registers. They are wgmma's A operand, which is
// that of four warps' mma.sync too, so they are stored as those threads want them. One copy serves
// every tile, and both 16-bit types of x; FP8 x has an order of its own.
//
// A slab is the atom's 64 rows, and a chunk is four of its K steps. Memory is [slab][chunk], and a
// chunk holds its codes, 16 bytes for one thread after another, and then its scales. A 2:4 chunk
// spans as much of K. Its kept codes lie as the first half of a dense one's, before their metadata.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/kernels/reference/elementwise.hpp"
#include "tilewright/layout/algebra.hpp"
#include "tilewright/layout/swizzle.hpp"

namespace tilewright::detail::dequant {

/// A's layout is the same for every width of B and every type of that size.
TILEWRIGHT_CONSTEXPR MmaAtom weight_atom(int operand_bits, bool sparse = false) {
    return wgmma_atom(8, operand_bits == 8 ? DType::e4m3 : DType::bf16, Storage::registers, sparse);
}

inline constexpr int group_threads = weight_atom(16).threads();
inline constexpr int slab_rows = weight_atom(16).m;
inline constexpr int chunk_steps = 4;  // one 128-byte row of x

/// The leaves of a thread's values, then those of the threads: this order makes neighbours of
/// whatever one thread holds.
TILEWRIGHT_CONSTEXPR Layout gathered(const Layout& values, const Layout& threads) {
    return right_inverse(make_layout(filter(values), filter(threads)));
}

/// The weight row that each row of the atom is given. A thread's two rows get neighbours, so that
/// it can store its results in pairs.
TILEWRIGHT_CONSTEXPR Layout weight_row_of_atom_row() {
    const Layout rows = matrix_axis(weight_atom(16).c_layout(), slab_rows, 0);
    return gathered(rows.mode(1), rows.mode(0));
}

/// (thread, value) of one of the atom's operands to the weight row in the slab.
TILEWRIGHT_CONSTEXPR Layout weight_rows(const Layout& operand) {
    return composition(weight_row_of_atom_row(), matrix_axis(operand, slab_rows, 0));
}

/// When FP4 is folded into FP8, the k that each place of two K steps is given, in w and x alike. A
/// thread's 16 values of a row then share one scale.
TILEWRIGHT_CONSTEXPR Layout folded_depth_of_place() {
    const MmaAtom atom = weight_atom(8);
    const Layout depths = matrix_axis(atom.a_layout(), slab_rows, 1);
    return gathered(make_layout(depths.mode(1), Layout(2, atom.k)), depths.mode(0));
}

/// (thread, value) of a whole chunk to `row + slab_rows * k`.
TILEWRIGHT_CONSTEXPR Layout chunk_layout(int operand_bits, bool folded) {
    const MmaAtom atom = weight_atom(operand_bits);
    const int depth = chunk_steps * atom.k;
    const Layout order = folded ? folded_depth_of_place() : Layout(depth / 2, 1);
    const Layout depths =
        composition(Layout(depth, slab_rows), make_layout(order, Layout(2, depth / 2)));
    const Layout a = atom.a_layout(), steps(chunk_steps, slab_rows * atom.k);
    return composition(make_layout(weight_row_of_atom_row(), depths),
                       make_layout(a.mode(0), make_layout(a.mode(1), steps)));
}

inline constexpr Layout wide_chunk = chunk_layout(16, false);
inline constexpr Layout fp8_chunk = chunk_layout(8, false);
inline constexpr Layout folded_chunk = chunk_layout(8, true);

/// A nibble of a chunk's metadata to `row + slab_rows * (k / 4)`. Its two sparse steps have the
/// atom's words in turn.
TILEWRIGHT_CONSTEXPR Layout metadata_fours(int operand_bits) {
    const MmaAtom atom = weight_atom(operand_bits, true);
    const Layout words = atom.metadata_order(), steps(2, slab_rows * atom.k / 4);
    return composition(make_layout(weight_row_of_atom_row(), Layout(atom.k / 2, slab_rows)),
                       make_layout(words.mode(1), words.mode(0), steps));
}

/// FP8 codes as wgmma reads them from shared memory: (the atom's row, k).
TILEWRIGHT_CONSTEXPR SharedLayout operand_tile(int rows) {
    return shared_tile(SwizzleMode::bytes128, Major::k, 8, {rows, chunk_steps * weight_atom(8).k});
}
inline constexpr SharedLayout operand_slab = operand_tile(slab_rows);
/// (thread, value) of the atom's A, and of its further steps, to the element of that tile.
inline constexpr Layout operand_elements =
    make_layout(weight_atom(8).a_layout().mode(0),
                make_layout(weight_atom(8).a_layout().mode(1),
                            Layout(chunk_steps, slab_rows* weight_atom(8).k)));

struct Order {
    /// A thread's values are packed this many at a time, into whole words.
    static constexpr int bundle = 16;

    Format format;
    int operand_bits = 16;
    bool converts = false;  ///< FP4 codes keep their nibbles whole, for Blackwell's conversion
    bool sparse = false;    ///< 2:4

    TILEWRIGHT_CONSTEXPR bool folds() const { return operand_bits == 8 && code_bits(format) == 4; }
    /// Whether a chunk's codes are an `operand_slab`, and not in the threads' order.
    TILEWRIGHT_CONSTEXPR bool is_operand_tile() const {
        return operand_bits == 8 && !folds() && !sparse;
    }
    /// Whether a row's scales may span more than the operand type does. They then lie in whole
    /// bytes.
    TILEWRIGHT_CONSTEXPR bool may_spread() const {
        return (folds() && !is_int4(format)) || is_mx(format);
    }
    /// Of a table in which decoders look those bytes up.
    TILEWRIGHT_CONSTEXPR uint32_t entry_bytes() const { return folds() ? 8 : 4; }
    TILEWRIGHT_CONSTEXPR int step_depth() const { return 256 / operand_bits; }
    TILEWRIGHT_CONSTEXPR int chunk_depth() const { return chunk_steps * step_depth(); }
    TILEWRIGHT_CONSTEXPR int bundle_words() const { return bundle * code_bits(format) / 32; }
    TILEWRIGHT_CONSTEXPR int thread_words() const {
        return slab_rows * chunk_depth() / group_threads * code_bits(format) / 32 >> sparse;
    }
    TILEWRIGHT_CONSTEXPR int code_words() const { return group_threads * thread_words(); }

    /// The K that a packed scale serves.
    TILEWRIGHT_CONSTEXPR int block() const { return info(kernel_format(format)).block; }
    /// Words of byte scales, or INT4's, that a pair of rows has in a chunk.
    TILEWRIGHT_CONSTEXPR int pair_words() const {
        if (is_int4(format)) return 2 * chunk_depth() / block();
        return has_byte_scales(format) ? chunk_depth() / block() / 2 : 0;
    }
    /// A tile's fp32 scale is padded by 1/64 of the codes: chunks that start within a sector or
    /// line load slower.
    TILEWRIGHT_CONSTEXPR int chunk_words() const {
        if (sparse) return code_words() + slab_rows * chunk_depth() / 32;
        const bool tiled = info(format).scaling == Scaling::tile;
        return code_words() + (tiled ? code_words() / 64 : slab_rows / 2 * pair_words());
    }
    TILEWRIGHT_CONSTEXPR int chunk_bytes() const { return 4 * chunk_words(); }

    /// Where in the chunk a thread's word is. FP6's six words are a run of four and one of two.
    TILEWRIGHT_HOST_DEVICE int word_index(int thread, int word) const {
        if (is_operand_tile()) {
            const int element = at<operand_elements>(thread, 4 * word);
            return byte_at<operand_slab>(element % slab_rows, element / slab_rows) / 4;
        }
        const int run = word / 4 * 4;
        return run * group_threads + thread * lesser(4, thread_words() - run) + word % 4;
    }

    /// `row + slab_rows * k` of a thread's value, and the way back to `thread + threads * value`.
    TILEWRIGHT_HOST_DEVICE int element_of(int thread, int value) const {
        return folds()             ? at<folded_chunk>(thread, value)
               : operand_bits == 8 ? at<fp8_chunk>(thread, value)
                                   : at<wide_chunk>(thread, value);
    }
    TILEWRIGHT_HOST_DEVICE int holder_of(int element) const {
        return folds()             ? at<right_inverse(folded_chunk)>(element)
               : operand_bits == 8 ? at<right_inverse(fp8_chunk)>(element)
                                   : at<right_inverse(wide_chunk)>(element);
    }

    /// `row + slab_rows * (k / 4)` of a nibble of metadata, and the way back.
    TILEWRIGHT_HOST_DEVICE int four_of(int nibble) const {
        return operand_bits == 8 ? at<metadata_fours(8)>(nibble) : at<metadata_fours(16)>(nibble);
    }
    TILEWRIGHT_HOST_DEVICE int nibble_of(int row, int k) const {
        const int four = row + slab_rows * (k / 4);
        return operand_bits == 8 ? at<right_inverse(metadata_fours(8))>(four)
                                 : at<right_inverse(metadata_fours(16))>(four);
    }
};

/// Which of a row pair's words has a block's scale, and how far its byte is rotated in there.
struct ScalePlace {
    int word, rotation;
};

/// What the weights' values ask of a kernel. It reads this, so that no launch depends on them.
struct alignas(16) Header {
    int32_t headroom;  ///< see to_half.hpp
    float f16_factor;  ///< what sums of fp16 operands need besides the row's factor
    /// 0 for usual weights. Otherwise their scales span more than an operand or a row's factor
    /// holds, and each row has an exponent too. See spread.cuh, which also says what 1 and 2 mean.
    /// For fp8_block weights in rows, 1 says that they are not MXFP8.
    int32_t terms;
};

struct Weights {
    Order order;
    int64_t rows, cols;
    Header* header;
    float* row_factors;      ///< [padded row]: what the sums are multiplied by
    float* row_scales;       ///< [padded row]: the format's fp32 scale of a tensor or row
    int16_t* row_exponents;  ///< [padded row]: see Header::terms
    uint8_t* row_highest;    ///< [padded row]: RowFacts::highest
    uint32_t* chunks;
    /// For a dot product that picks one of a word's scale bytes and makes it an offset in the
    /// table. As a kernel's arguments they take no registers, and no instructions to set.
    uint32_t byte_pitches[4] = {order.entry_bytes(), order.entry_bytes() << 8,
                                order.entry_bytes() << 16, order.entry_bytes() << 24};

    TILEWRIGHT_CONSTEXPR int64_t slabs() const { return ceil_div(rows, slab_rows); }
    TILEWRIGHT_CONSTEXPR int64_t slab_chunks() const { return ceil_div(cols, order.chunk_depth()); }

    /// The chunk with that element.
    TILEWRIGHT_HOST_DEVICE uint32_t* chunk(int64_t row, int64_t col) const {
        return chunks + (row / slab_rows * slab_chunks() + uint32_t(col) / order.chunk_depth()) *
                            order.chunk_words();
    }
};

}  // namespace tilewright::detail::dequant
