// One warp's share of a product whose two operands lie K-major in shared memory: ldmatrix into
// fragments, and mma.sync on them. Tokens are the atom's A, and rows of w its B.
#pragma once

#include "tilewright/atom/mma_sync.cuh"
#include "tilewright/atom/tiled_copy.cuh"
#include "tilewright/atom/tiled_mma.hpp"
#include "tilewright/kernels/epilogue/segment.cuh"

namespace tilewright::detail {

/// The operands' tiles have rows as wide as `swizzle`, which a slice takes 32 bytes of.
template <MmaAtom atom, int tokens, int rows, SwizzleMode swizzle>
class WarpTile {
    /// Counted in bytes, every atom but fp64's has the fragments of this one.
    using Bytes = BlockMma<TiledMma{"sm89_m16n8k32_f32_e4m3_e4m3"_mma}, 16, 16, 32>;

public:
    static constexpr int m_repeats = tokens / atom.m, n_repeats = rows / atom.n;
    static constexpr int slices = int(swizzle) / 32;

    struct Operands {
        ARegisters<atom> x[m_repeats];
        BRegisters<atom> w[n_repeats / 2][2];
    };

    /// As `warp_accumulators` has them: [8 rows of w][16 tokens][the atom's 4].
    using Accumulator = Register<atom.c>[tokens * rows / 32];

    /// `x` and `w` are the shared addresses of this warp's first rows.
    static TILEWRIGHT_DEVICE void load(Operands& to, uint32_t x, uint32_t w,
                                       int slice) requires(atom.a != DType::f64) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int m = 0; m < m_repeats; ++m) {
            load_shared<load_x, strip>(to.x[m], x + m * strip_bytes, lane, {0, 32 * slice});
        }
#pragma unroll
        for (int n = 0; n < n_repeats / 2; ++n) {
            load_shared<load_w, strip>(to.w[n], w + n * strip_bytes, lane, {0, 32 * slice});
            if constexpr (w_form == CopyForm::b4x16_p64) {
                // The instruction wants FP4 in the middle of its byte.
#pragma unroll
                for (int i = 0; i < 4; ++i) to.w[n][i / 2][i % 2] <<= 2;
            }
        }
    }

    /// ldmatrix would part the words of a double. A slice is every other 16 bytes of a row here, so
    /// that the rows of a half warp meet in no bank.
    static TILEWRIGHT_DEVICE void load(Operands& to, uint32_t x, uint32_t w,
                                       int slice) requires(atom.a == DType::f64) {
        static_assert(slices == 2);
        const int lane = threadIdx.x % 32;
        const int own = byte_at<strip>(lane / 4, lane % 2 * 8 + 16 * slice + lane % 4 / 2 * 32);
        const auto in_rows = [&](uint32_t first, int eight) {
            return *shared_pointer<double>(first + own + eight * strip_bytes / 2);
        };
#pragma unroll
        for (int i = 0; i < tokens / 8; ++i)
            to.x[8 * i / atom.m][8 * i % atom.m / 8] = in_rows(x, i);
#pragma unroll
        for (int i = 0; i < n_repeats; ++i) to.w[i / 2][i % 2][0] = in_rows(w, i);
    }

    /// Calls issue.operator()<m, n>(acc, x, w) for each atom.
    template <class Issue>
    static TILEWRIGHT_DEVICE void for_each_atom(Accumulator& acc, const Operands& from,
                                                Issue issue) {
        for_each_index<m_repeats * n_repeats>([&]<int i>() {
            // Back and forth, so that neighbouring instructions always share an operand.
            constexpr int n = i / m_repeats,
                          m = n % 2 ? m_repeats - 1 - i % m_repeats : i % m_repeats;
            auto& own =
                reinterpret_cast<CRegisters<atom>&>(acc[(n * m_repeats + m) * Registers<atom>::c]);
            issue.template operator()<m, n>(own, from.x[m], from.w[n / 2][n % 2]);
        });
    }

private:
    static constexpr int w_bits = info(atom.b).bits;
    static constexpr CopyForm w_form = w_bits >= atom.operand_bits() ? CopyForm::plain
                                       : w_bits == 4                 ? CopyForm::b4x16_p64
                                                                     : CopyForm::b6x16_p32;
    static constexpr SharedLayout strip = shared_tile(swizzle, Major::k, 8, {16, int(swizzle)});
    static constexpr int strip_bytes = strip.bytes();
    static constexpr TiledCopy load_x{{CopyInstruction::ldmatrix, CopyForm::plain, 4}, Bytes::a, 8};
    static constexpr TiledCopy load_w{{CopyInstruction::ldmatrix, w_form, 4}, Bytes::b, 8};
};

}  // namespace tilewright::detail
