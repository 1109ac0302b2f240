// Products that take several passes along K, because no one operand holds the weights.
#pragma once

#include "tilewright/kernels/slab/decode.cuh"
#include "tilewright/kernels/slab/product.hpp"
#include "tilewright/kernels/split_sum.cuh"

namespace tilewright::detail::slab {

/// The passes of one call.
template <Pairing pairing>
class Passes {
public:
    /// `header` is the weights' own, or a decoder's copy.
    TILEWRIGHT_DEVICE Passes(const Product& p, const void* header)
        : p_(p), header_(static_cast<const Header*>(header)) {}

    /// 0 stands for 1.
    TILEWRIGHT_DEVICE int count() const { return splits_weights ? 2 : may_add ? terms().count : 1; }

    /// `multiply()` adds a pass to `sums`, which start as zeros. They are those of `slabs`
    /// slabs, from `first_slab` on.
    template <int slabs, class Decoder, int size, class Multiply>
    TILEWRIGHT_DEVICE void run(Decoder& decoder, int expert, int first_slab, float (&sums)[size],
                               Multiply multiply) const {
        if constexpr (splits_weights) {
#pragma unroll 1
            for (int pass = 0; pass < count(); ++pass) {
                decoder.choose_term(pass);
                multiply();
            }
        } else if constexpr (may_add) {
            // The earlier terms' sums wait in local memory, as no registers are left for them.
            float4 totals[size / 4];
#pragma unroll 1
            for (int term = 0;;) {
                multiply();
                const int terms = warp_uniform(count());
                if (terms == 0) break;
                scale<slabs>(expert, first_slab, term, sums);
                float4* earlier =
                    totals + terms / 256;  // an index that keeps them out of registers
#pragma unroll
                for (int q = 0; q < size / 4; ++q) {
                    if (term > 0) add_quad(sums, q, earlier[q]);
                    earlier[q] = quad_of(sums, q);
                    if (q % 4 == 3)
                        __syncwarp();  // or ptxas starts more loads than it has registers for
                }
                term = term + 1 < terms ? term + 1 : 0;
                decoder.choose_term(term);
                if (term == 0) break;
#pragma unroll
                for (float& sum : sums) sum = 0;
            }
        } else {
            multiply();
            if constexpr (may_scale) {
                if (warp_uniform(terms().count) > 0) scale<slabs>(expert, first_slab, 0, sums);
            }
        }
    }

private:
    static constexpr bool splits_weights = pairing.format == Format::fp16 && pairing.decodes();
    static constexpr bool may_scale = pairing.has_header();
    static constexpr Layout rows = weight_rows(weight_atom(16).c_layout());
    static constexpr bool may_add = pairing.order().has_terms();

    TILEWRIGHT_DEVICE const Terms& terms() const {
        return header_->terms[pairing.operand == DType::f16];
    }

    /// In two steps, since the power may lie outside fp32 where the sums do not.
    template <int slabs, int size>
    TILEWRIGHT_DEVICE void scale(int expert, int first_slab, int term, float (&sums)[size]) const {
        const int16_t* exponents = p_.experts.of(expert, p_.w.row_exponents);
        int thread = threadIdx.x % group_threads;
        pin_registers(thread);  // or what follows from it would be kept throughout the mainloop
        const int row = first_slab * slab_rows + at<rows>(thread, 0);
        const int shift = terms().gain - terms().depths[term];
#pragma unroll
        for (int own = 0; own < 2 * slabs; ++own) {
            const int index = min(row + own / 2 * slab_rows + own % 2, int(p_.w.rows) - 1);
            const int exponent = max(min(exponents[index] + shift, 254), -252);
            const float first = __int_as_float((127 + exponent / 2) << 23),
                        second = __int_as_float((127 + exponent - exponent / 2) << 23);
#pragma unroll
            for (int i = 0; i < size / slabs / 2; ++i) {
                float& sum = sums[own / 2 * (size / slabs) + i / 2 * 4 + own % 2 * 2 + i % 2];
                sum = sum * first * second;
            }
        }
    }

    const Product& p_;
    const Header* header_;
};

}  // namespace tilewright::detail::slab
