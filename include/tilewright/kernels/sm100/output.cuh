// From a warp's sums to y. A lane comes with one row of w, which is a column of y, for a run of
// tokens. Neighbouring lanes trade, so that each has both their columns for every other token.
#pragma once

#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/native/output.cuh"
#include "tilewright/kernels/native/places.cuh"
#include "tilewright/kernels/sm100/column_pair.cuh"

namespace tilewright::detail::sm100 {

class WarpOutput {
public:
    /// `row` is this lane's. The terms arrive while the tile is multiplied.
    TILEWRIGHT_DEVICE WarpOutput(const native::Params& p, const native::Place& place, int row)
        : p_(p),
          group_(place.group),
          col_(row & ~1),
          odd_(row & 1),
          end_(col_ < p.n ? place.token_end : 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
            terms_[i] = native::column_terms(p, group_, min(col_ + i, p.n - 1));
    }

    /// The whole warp stores the tokens from `first` on.
    template <int size>
    TILEWRIGHT_DEVICE void store(float (&sums)[size], int first) const {
        static_assert(size <= 32, "a lane fetches the factor of one token");
        const int lane = threadIdx.x % 32;
        const float factor = native::token_factor(p_, first + min(lane, p_.m - 1 - first));
#pragma unroll
        for (int i = 0; i < size; i += 2) {
            const float traded = __shfl_xor_sync(all, odd_ ? sums[i] : sums[i + 1], 1);
            const float token_factor = __shfl_sync(all, factor, i + odd_);
            sums[i] = terms_[0].finish(odd_ ? traded : sums[i], token_factor);
            sums[i + 1] = terms_[1].finish(odd_ ? sums[i + 1] : traded, token_factor);
        }
        if (!p_.direct) {
            store_through(sums, first + odd_);
        } else if (p_.output.epilogue.y.type == DType::bf16) {
            store_direct<DType::bf16>(sums, first + odd_);
        } else {
            store_direct<DType::f16>(sums, first + odd_);
        }
        __syncwarp();
    }

private:
    static constexpr unsigned all = 0xFFFFFFFF;

    /// In these two, values i and i + 1 are the columns of token + i.
    template <DType type, int size>
    TILEWRIGHT_DEVICE void store_direct(const float (&values)[size], int token) const {
        uint16_t* to = native::direct_address(p_, group_, token, col_);
#pragma unroll
        for (int i = 0; i < size; i += 2, to += 2 * p_.output.epilogue.y.row_stride) {
            store_if(i < end_ - token, to, round_pair<type>(values[i], values[i + 1]));
        }
    }

    /// That code is long, so a loop holds it. Registers cannot be indexed, so the values move down.
    template <int size>
    TILEWRIGHT_DEVICE void store_through(float (&values)[size], int token) const {
        constexpr int batch = 16;
        const int count = min(size, end_ - token);
#pragma unroll 1
        for (int done = 0; done < count; done += batch) {
            ColumnPair<batch> pair{group_, token + done, count - done, col_};
#pragma unroll
            for (int i = 0; i < size; ++i)
                (i < batch ? pair.values[i] : values[i - batch]) = values[i];
            pair.store(p_.output);
        }
    }

    const native::Params& p_;
    int group_, col_;
    bool odd_;
    int end_;
    native::ColumnTerms terms_[2];
};

}  // namespace tilewright::detail::sm100
