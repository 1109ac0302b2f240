// Hopper's packed order. Weights are wgmma's A operand, so they are stored as its threads want
// them, and one copy serves every tile and both activation types.
//
// A slab is the atom's 64 rows, and a chunk is four of its K steps. Memory is [slab][chunk], and a
// chunk holds its codes, one word per thread and step, and then its scales.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/kernels/elementwise.hpp"
#include "tilewright/layout/algebra.hpp"

namespace tilewright::detail::sm90 {

TILEWRIGHT_CONSTEXPR bool has_decoder(Format format) { return info(format).element == DType::e2m1; }

/// A's layout is the same for every width of B and both 16-bit types.
inline constexpr MmaAtom weight_atom = wgmma_atom(8, DType::bf16, Storage::registers);

inline constexpr int group_threads = weight_atom.threads();
inline constexpr int slab_rows = weight_atom.m;
inline constexpr int step_depth = weight_atom.k;
inline constexpr int chunk_steps = 4;  // one 16-byte load of codes, one 128-byte row of x
inline constexpr int chunk_depth = chunk_steps * step_depth;
inline constexpr int word_codes = slab_rows * step_depth / group_threads;
inline constexpr int chunk_code_bytes = group_threads * chunk_steps * 4;

/// The weight row that each row of the atom is given. A thread's two rows get neighbours, so that
/// it can store its results in pairs.
TILEWRIGHT_CONSTEXPR Layout weight_row_of_atom_row() {
    const Layout rows = matrix_axis(weight_atom.c_layout(), slab_rows, 0);
    return right_inverse(make_layout(filter(rows.mode(1)), filter(rows.mode(0))));
}

/// (thread, value) of one of the atom's operands to the weight row in the slab.
TILEWRIGHT_CONSTEXPR Layout weight_rows(const Layout& operand) {
    return composition(weight_row_of_atom_row(), matrix_axis(operand, slab_rows, 0));
}

/// (thread, value) of A to its row in the slab, and to its place along K in the step.
inline constexpr Layout code_rows = weight_rows(weight_atom.a_layout());
inline constexpr Layout code_depths = matrix_axis(weight_atom.a_layout(), slab_rows, 1);

/// Where the code of a thread's value puts its mantissa, two exponent bits and sign in the word.
/// Register r's pair sits 3r bits below bf16's own places, so a shift and a mask decode it; the
/// last pair takes the bits left over. decode.cuh undoes this.
TILEWRIGHT_CONSTEXPR int code_bit(int value, int bit) {
    const int in_bf16[] = {6, 7, 8, 15}, left_over[] = {13, 14, 10, 11};
    const int pair = value / 2;
    return 16 * (value % 2) + (pair < 3 ? in_bf16[bit] - 3 * pair : left_over[bit]);
}

/// A word of scales serves two rows, one in each half, and two blocks. A scale's byte sits at bits
/// 4 to 11 of its half, where a bf16 has its lower exponent and upper mantissa bits. The odd
/// block's are rotated into the bits between.
inline constexpr int scale_shift = 4;
inline constexpr int odd_scale_rotation = 8;

TILEWRIGHT_CONSTEXPR int scale_words(Format format) { return chunk_depth / info(format).block / 2; }

TILEWRIGHT_CONSTEXPR int chunk_bytes(Format format) {
    return chunk_code_bytes + slab_rows / 2 * scale_words(format) * 4;
}

TILEWRIGHT_CONSTEXPR int scale_rotation(int row, int block) {
    return 16 * (row % 2) + scale_shift + odd_scale_rotation * (block % 2);
}

TILEWRIGHT_CONSTEXPR uint32_t rotate_left(uint32_t word, int bits) {
    return word << (bits & 31) | word >> (-bits & 31);
}

// Scales are recoded with five exponent bits and three of mantissa, as 1.m x 2^(e - top_exponent)
// times a unit that each row's factor carries. They then widen to bf16 or fp16 by a shift and a
// mask.
inline constexpr int top_exponent = 30;
/// Below this, a code times its scale would lose bits in fp16.
inline constexpr int lowest_exponent = 6;
/// e4m3's largest exponent.
inline constexpr int nvfp4_unit_exponent = 8;

/// e4m3's subnormals become normal, and zero stays 0. MX exponents are taken from the row's
/// highest, modulo 256; the three bits that only all-zero blocks can need go where the mantissa
/// would be.
TILEWRIGHT_HOST_DEVICE inline uint32_t recode_scale(Format format, uint32_t byte, int row_highest) {
    if (is_mx(format)) {
        const uint32_t exponent = (byte - row_highest + top_exponent) & 255;
        return (exponent << 3 | exponent >> 5) & 255;
    }
    if (byte == 0) return 0;
    constexpr int rebias = 127 + nvfp4_unit_exponent - top_exponent;
    return (bit_cast<uint32_t>(decode<DType::ue4m3>(byte)) >> 20) - (rebias << 3);
}

TILEWRIGHT_HOST_DEVICE inline uint32_t restore_scale(Format format, uint32_t code,
                                                     int row_highest) {
    if (is_mx(format)) return ((code >> 3 | code << 5) + row_highest - top_exponent) & 255;
    if (code == 0) return 0;
    constexpr int rebias = 127 + nvfp4_unit_exponent - top_exponent;
    return encode<DType::ue4m3>(bit_cast<float>((code + (rebias << 3)) << 20));
}

/// bf16 operands are divided by 2^headroom, one number for the whole matrix, and the row factors
/// multiply it back. It is chosen so that accumulators are no larger than the results, and cannot
/// overflow first. At its largest no sum of fewer than 2^28 products can overflow at all.
inline constexpr int max_headroom = 32;

struct Weights {
    Format format;
    int64_t rows, cols;
    int32_t* headroom;
    float* row_factors;    ///< [padded row]: global scale x the scales' unit x 2^headroom
    uint8_t* row_highest;  ///< [padded row]: the MX scale byte that is the unit
    uint8_t* chunks;

    TILEWRIGHT_CONSTEXPR int64_t slabs() const { return ceil_div(rows, slab_rows); }
    TILEWRIGHT_CONSTEXPR int64_t slab_chunks() const { return ceil_div(cols, chunk_depth); }

    TILEWRIGHT_HOST_DEVICE uint32_t* code_words(int64_t slab, int64_t chunk) const {
        return reinterpret_cast<uint32_t*>(chunks +
                                           (slab * slab_chunks() + chunk) * chunk_bytes(format));
    }

    /// The word with the scale of that row and block, both counted in the whole matrix.
    TILEWRIGHT_HOST_DEVICE uint32_t& scale_word(int64_t row, int64_t block) const {
        const int words = scale_words(format);
        return code_words(
            row / slab_rows,
            block / 2 /
                words)[chunk_code_bytes / 4 + row % slab_rows / 2 * words + block / 2 % words];
    }
};

/// The word of codes that an item of the jobs below stands for.
struct CodeWord {
    int64_t slab, chunk;
    int thread, step;

    TILEWRIGHT_HOST_DEVICE CodeWord(const Weights& w, int64_t item)
        : slab(item / (chunk_steps * group_threads) / w.slab_chunks()),
          chunk(item / (chunk_steps * group_threads) % w.slab_chunks()),
          thread(item / chunk_steps % group_threads),
          step(item % chunk_steps) {}

    static int64_t count(const Weights& w) {
        return w.slabs() * w.slab_chunks() * group_threads * chunk_steps;
    }
    TILEWRIGHT_HOST_DEVICE uint32_t& in(const Weights& w) const {
        return w.code_words(slab, chunk)[thread * chunk_steps + step];
    }
    TILEWRIGHT_HOST_DEVICE int64_t row(int value) const {
        return slab * slab_rows + at<code_rows>(thread, value);
    }
    TILEWRIGHT_HOST_DEVICE int64_t col(int value) const {
        return chunk * chunk_depth + step * step_depth + at<code_depths>(thread, value);
    }
};

}  // namespace tilewright::detail::sm90
