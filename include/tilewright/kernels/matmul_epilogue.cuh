// From the accumulators of Hopper's `matmul` to the result. Each warp finishes its own 16 rows
// through its own shared memory, so warps never wait for each other.
#pragma once

#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/atom/tma.cuh"
#include "tilewright/kernels/matmul_tiles.hpp"
#include "tilewright/kernels/result_types.cuh"

namespace tilewright::detail::sm90_matmul {

/// Where a part of the result starts.
struct Corner {
    int batch, row, col;
};

template <MmaAtom atom>
class WarpOutput {
public:
    using Sums = CRegisters<atom>;

    /// Starts to load the scales, which arrive while the tile is multiplied.
    TILEWRIGHT_DEVICE WarpOutput(const Params& p, Corner corner, uint8_t* staging)
        : p_(p), corner_(corner), staging_(staging), lane_(threadIdx.x % 32) {
        alpha_ = p.output.device_alpha ? *p.output.device_alpha : 1.0f;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int row = min(corner.row + at<rows>(lane_, 2 * i), int(p.output.out.rows) - 1);
            row_scales_[i] = {p.a.row_scales(row), p.a.global_scales(row)};
        }
#pragma unroll
        for (int i = 0; i < strips; ++i) {
            const int col = min(corner.col + i * 32 + lane_, int(p.output.out.cols) - 1);
            col_scales_[i] = {p.b.row_scales(col), p.b.global_scales(col)};
        }
    }

    TILEWRIGHT_DEVICE void store(Sums& sums) const {
        if (corner_.row >= p_.output.out.rows) return;
        scale(sums);
        if (!p_.out_stack.data) {
            store_strips(sums);
        } else if (p_.output.out.type == DType::bf16) {
            store_boxes<DType::bf16>(sums);
        } else {
            store_boxes<DType::f16>(sums);
        }
    }

private:
    static constexpr Layout rows = matrix_axis(atom.c_layout(), atom.m, 0);
    static constexpr Layout cols = matrix_axis(atom.c_layout(), atom.m, 1);
    static constexpr int values = atom.n / 2;
    /// A strip has a column for each lane.
    static constexpr int strips = atom.n / 32, strip_values = values / strips;
    /// (row, column) to the float. The padding keeps both writes and reads free of bank conflicts.
    static constexpr Layout strip{{warp_rows, 32}, {40, 1}};
    static_assert(cosize(strip) * sizeof(float) <= warp_staging_bytes);

    TILEWRIGHT_DEVICE void scale(Sums& sums) const {
        if (p_.b.row_scales.data || p_.b.global_scales.data) {
#pragma unroll
            for (int i = 0; i < values; ++i) {
                if (i % 4 >= 2) continue;  // the same columns, 8 rows down
                const float2 own = col_scales_[i / strip_values];
                const float factor =
                    __shfl_sync(0xFFFFFFFF, own.x * own.y, at<cols>(lane_, i % strip_values));
                sums[i] *= factor;
                sums[i + 2] *= factor;
            }
        }
#pragma unroll
        for (int i = 0; i < values; ++i) {
            const float2 own = row_scales_[i / 2 % 2];
            sums[i] *= own.x * own.y * (p_.output.alpha * alpha_);
        }
    }

    /// The quick way, which goes on while the next tile is multiplied.
    template <DType type>
    TILEWRIGHT_DEVICE void store_boxes(const Sums& sums) const {
        constexpr CopyAtom stmatrix{CopyInstruction::stmatrix, CopyForm::plain, 4};
        constexpr int box_cols = size(out_box.layout.mode(1)), boxes = atom.n / box_cols;
        const int line = corner_.batch * p_.out_batch_lines + corner_.row;
#pragma unroll
        for (int box = 0; box < boxes; ++box) {
            const uint32_t address = shared_address(staging_) + box % 2 * warp_staging_bytes / 2;
            if (lane_ == 0) tma_store_wait<(boxes > 1)>();
            __syncwarp();
#pragma unroll
            for (int col = 0; col < box_cols; col += 16) {
                const float* square = sums + (box * box_cols + col) / 2;
                uint32_t pairs[4];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    pairs[i] = round_pair<type>(square[2 * i], square[2 * i + 1]);
                }
                copy<stmatrix>(address + byte_at<out_box>(lane_ % 16, col + lane_ / 16 * 8), pairs);
            }
            fence_async_proxy();
            __syncwarp();
            if (lane_ == 0) {
                tma_store(p_.out_map, line, corner_.col + box * box_cols, address);
                tma_store_commit();
            }
        }
    }

    /// Any type and strides, and c.
    TILEWRIGHT_DEVICE void store_strips(const Sums& sums) const {
        float* staged = reinterpret_cast<float*>(staging_);
#pragma unroll 1
        for (int turn = 0; turn < strips; ++turn) {
            __syncwarp();
            // Registers have no run-time index, and unrolling the whole turn would be long.
#pragma unroll
            for (int s = 0; s < strips; ++s) {
                if (s != turn) continue;
#pragma unroll
                for (int i = 0; i < strip_values; i += 2) {
                    const int to = at<strip>(at<rows>(lane_, i), at<cols>(lane_, i));
                    const float* pair = sums + s * strip_values + i;
                    *reinterpret_cast<float2*>(staged + to) = {pair[0], pair[1]};
                }
            }
            __syncwarp();
            const int col = corner_.col + turn * 32 + lane_;
            if (col < p_.output.out.cols) store_column(staged + lane_, col);
        }
    }

    TILEWRIGHT_DEVICE void store_column(const float* staged, int col) const {
        const MatmulOutput& output = p_.output;
        const int count = int(output.out.rows) - corner_.row;
        float column[warp_rows];
#pragma unroll
        for (int i = 0; i < warp_rows; ++i) column[i] = staged[at<strip>(i, 0)];
        if (output.beta != 0) {
            const ConstMatrixView c = batch_member(output.c, output.c_stride, corner_.batch);
            visit_result_type(c.type, [&]<DType type, class Bits>() {
                // Every load is issued before the first is used.
                Bits bits[warp_rows];
                const Bits* from = &c.at<const Bits>(corner_.row, col);
#pragma unroll
                for (int i = 0; i < warp_rows; ++i, from += c.row_stride) {
                    bits[i] = i < count ? *from : 0;
                }
#pragma unroll
                for (int i = 0; i < warp_rows; ++i)
                    column[i] += output.beta * result_value<type>(bits[i]);
            });
        }
        const MatrixView out = batch_member(output.out, output.out_stride, corner_.batch);
        visit_result_type(out.type, [&]<DType type, class Bits>() {
            Bits* to = &out.at<Bits>(corner_.row, col);
#pragma unroll
            for (int i = 0; i < warp_rows; ++i, to += out.row_stride) {
                if (i < count) *to = result_bits<type>(column[i]);
            }
        });
    }

    const Params& p_;
    Corner corner_;
    uint8_t* staging_;
    int lane_;
    float alpha_;
    float2 row_scales_[2], col_scales_[strips];  ///< the row's scale and the global one
};

}  // namespace tilewright::detail::sm90_matmul
