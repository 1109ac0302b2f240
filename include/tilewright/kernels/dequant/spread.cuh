// Weights that no one operand holds: those that bf16 would round, and those whose scales spread
// widely.
//
// If two terms always hold them, the usual mainloop passes along K once for each of Header::terms.
// MX scales would take a dozen terms of fp16 or FP8. There a second mainloop multiplies each
// block's plain codes alone, and scales their sums in fp32.
#pragma once

#include "tilewright/kernels/dequant/params.hpp"
#include "tilewright/kernels/scheduler/stream_k.cuh"

namespace tilewright::detail::dequant {

inline constexpr Layout acc_rows = weight_rows(weight_atom(16).c_layout());

/// The exponent of the row that lies `own` past the thread's first.
TILEWRIGHT_DEVICE int row_exponent(const DequantParams& p, const Place& place, int own) {
    int thread = threadIdx.x % group_threads;
    pin_registers(thread);  // or what follows from it would be kept throughout the usual mainloop
    const int row = place.row + at<acc_rows>(thread, 0) + own;
    return p.experts.of(place.group, p.w.row_exponents)[min(row, p.n - 1)];
}

/// Scales and adds the sums of one MX block at a time, for a thread's two rows in a slab.
template <OperandTypes types>
class BlockScales {
    static constexpr Order order = types.order();

public:
    /// The blocks that share the K steps of half a chunk.
    static constexpr int half_blocks = order.pair_words();

    BlockScales() = default;
    TILEWRIGHT_DEVICE BlockScales(const DequantParams& p, const Place& place)
        : exponents_{row_exponent(p, place, 0), row_exponent(p, place, 1)} {}

    TILEWRIGHT_DEVICE void choose(const uint32_t* chunk, int thread, int half, int block) {
        constexpr Order own = order;
        const uint32_t depths =
            chunk[own.code_words() + at<acc_rows>(thread, 0) / 2 * half_blocks + block];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const int shift = PackerOf<types>::scale_place(own, row, half * half_blocks).rotation;
            const int exponent = exponents_[row] - int(depths >> shift & 255);
            // As a product, since it may be subnormal.
            scales_[row] = __int_as_float(max(127 + (exponent >> 1), 0) << 23) *
                           __int_as_float(max(127 + exponent - (exponent >> 1), 0) << 23);
        }
    }

    template <int size>
    TILEWRIGHT_DEVICE void add(const float (&part)[size], float* acc, int skipped = 0) const {
#pragma unroll
        for (int i = 0; i < size; ++i) {
            if (i >= skipped) acc[i] = fmaf(part[i], scales_[i / 2 % 2], acc[i]);
        }
    }

private:
    int exponents_[2];
    float scales_[2];
};

/// The passes of one call.
template <OperandTypes types>
class Passes {
public:
    /// `header` is the weights' own, or a decoder's copy.
    TILEWRIGHT_DEVICE Passes(const DequantParams& p, const void* header)
        : p_(p), header_(static_cast<const Header*>(header)) {}

    /// 0 stands for 1.
    TILEWRIGHT_DEVICE int count() const { return types.splits ? 2 : may_add ? header_->terms : 1; }

    /// What the sums need besides their row's factor.
    TILEWRIGHT_DEVICE float unit() const {
        return types.operand == DType::f16 && types.has_header() ? header_->f16_factor : 1;
    }

    TILEWRIGHT_DEVICE bool goes_by_blocks() const {
        return types.spreads_by_blocks() && warp_uniform(header_->terms) > 0;
    }

    /// `multiply()` adds a pass to `acc`, which starts as zeros. It is that of `slabs` slabs, from
    /// `place()` on.
    template <int slabs, class Decoder, int size, class Find, class Multiply>
    TILEWRIGHT_DEVICE void run(Decoder& decoder, Find place, float (&acc)[size],
                               Multiply multiply) const {
        if constexpr (may_add) {
            // The earlier terms' sums wait in local memory, as no registers are left for them.
            float4 totals[size / 4];
#pragma unroll 1
            for (int term = 0;;) {
                multiply();
                const int terms = warp_uniform(count());
                if (terms == 0) break;
                scale<slabs>(place(), term, acc);
                float4* earlier =
                    totals + terms / 256;  // an index that keeps them out of registers
#pragma unroll
                for (int q = 0; q < size / 4; ++q) {
                    if (term > 0) add_vector(acc, q, earlier[q]);
                    earlier[q] = vector_of(acc, q);
                    if (q % 4 == 3)
                        __syncwarp();  // or ptxas starts more loads than it has registers for
                }
                term = term + 1 < terms ? term + 1 : 0;
                decoder.choose_term(term);
                if (term == 0) break;
#pragma unroll
                for (float& sum : acc) sum = 0;
            }
        } else {
#pragma unroll 1
            for (int pass = 0; pass < count(); ++pass) {
                if constexpr (types.splits) decoder.choose_term(pass);
                multiply();
            }
            if constexpr (may_scale) {
                if (warp_uniform(header_->terms) > 0) scale<slabs>(place(), 0, acc);
            }
        }
    }

private:
    static constexpr bool may_scale = types.has_header() && !types.spreads_by_blocks();
    static constexpr bool may_add = types.spreads_by_terms();

    /// In two steps, since the power may lie outside fp32 where the sums do not.
    template <int slabs, int size>
    TILEWRIGHT_DEVICE void scale(const Place& place, int term, float (&acc)[size]) const {
        // The two terms are 128 binades apart for MX, and fp16 operands are twice the unit's
        // multiples.
        constexpr int term_depth =
            is_mx(types.format) ? operand_depths(types.format, DType::bf16) : folded_rest_depth;
        const int shift =
            (types.operand == DType::f16 ? -1 : header_->headroom) - term * term_depth;
#pragma unroll
        for (int own = 0; own < 2 * slabs; ++own) {
            const int exponent =
                max(min(row_exponent(p_, place, own / 2 * slab_rows + own % 2) + shift, 254), -252);
            const float first = __int_as_float((127 + exponent / 2) << 23),
                        second = __int_as_float((127 + exponent - exponent / 2) << 23);
#pragma unroll
            for (int i = 0; i < size / slabs / 2; ++i) {
                float& sum = acc[own / 2 * (size / slabs) + i / 2 * 4 + own % 2 * 2 + i % 2];
                sum = sum * first * second;
            }
        }
    }

    const DequantParams& p_;
    const Header* header_;
};

}  // namespace tilewright::detail::dequant
