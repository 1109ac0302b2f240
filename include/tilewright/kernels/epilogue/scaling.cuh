// Multiplies a fragment of accumulators by its scales and alpha, and adds the bias. The fragment's
// rows are tokens, and its columns are those of the product.
#pragma once

#include "tilewright/atom/fragment.cuh"
#include "tilewright/atom/registers.cuh"
#include "tilewright/kernels/scheduler/params.hpp"

namespace tilewright::detail {

/// The thread's number among those that share a fragment. Without the pin, what follows from it
/// would be worked out once and kept throughout the mainloop.
template <uint32_t threads>
TILEWRIGHT_DEVICE int thread_among() {
    uint32_t own = threadIdx.x;
    pin_registers(own);
    return own % threads;
}

/// The value of a bf16, f16 or f32, whose bits were loaded earlier.
TILEWRIGHT_DEVICE float value_of(DType type, uint32_t bits) {
    return type == DType::f16 ? half_of<DType::f16>(bits, 0)
                              : __uint_as_float(type == DType::bf16 ? bits << 16 : bits);
}

TILEWRIGHT_DEVICE float load_factor(bool exists, const float* from) {
    return __uint_as_float(load_if(exists, from, __float_as_uint(1)));
}

/// A number for each token, or each column, that a thread's values have. `axis` takes (thread,
/// value) to that index. A thread loads its own numbers, unless it takes fewer
/// registers for each lane to load one in 32.
template <Layout axis>
class AxisValues {
    static constexpr Layout own = filter(axis.mode(1));
    static constexpr bool is_shared = size(own) > greater<int>(2, ceil_div(cosize(axis), 32));
    static_assert(!is_shared || cosize(axis.mode(0)) <= 16, "a shuffle reaches only 32 numbers");

public:
    static constexpr int extent = cosize(axis);
    static constexpr int count = is_shared ? ceil_div(extent, 32) : size(own);
    float held[count];

    static TILEWRIGHT_DEVICE int index_of(int thread, int slot) {
        return is_shared ? 32 * slot + thread % 32 : at<axis>(thread, 0) + at<own>(slot);
    }

    /// The number so far past the thread's first. The whole warp asks.
    TILEWRIGHT_DEVICE float get(int thread, int offset) const {
        if constexpr (!is_shared) {
            float found = held[0];
#pragma unroll
            for (int i = 1; i < count; ++i) found = offset == at<own>(i) ? held[i] : found;
            return found;
        }
        return __shfl_sync(0xFFFFFFFF, held[offset / 32], at<axis>(thread, 0) + offset % 32);
    }
};

/// Which scales a kernel has. It also fixes the order of multiplications, and so the result's bits.
enum class Scaled {
    weights,  ///< acc x (w's x x's), with no alpha and one global scale; x seldom has any
    fp8,      ///< the same, but x always has scales
    both,     ///< (acc x w's) x (x's x alpha)
};

/// Use it only after wait_for_prior_kernels.
template <Partition held, Scaled scaled>
class TileScaling {
public:
    static constexpr Layout tokens = matrix_axis(held.layout, held.rows, 0);
    static constexpr Layout cols = matrix_axis(held.layout, held.rows, 1);

    /// Has the scales, the bias and c on their way while the tile is multiplied.
    static TILEWRIGHT_DEVICE void prefetch(const GemmParams& p, const Place& place) {
        const int thread = thread_among<held.threads()>();
        const auto spread = [&](int extent) { return thread % 32 * ceil_div(extent, 32); };
        const int token = min(place.token + spread(held.rows), p.m - 1);
        const int col = min(place.row + spread(held.columns), p.n - 1);
        const Epilogue& e = p.epilogue;
        if (scaled == Scaled::fp8) prefetch_global(p.x_scales.rows.address(token, 0));
        if (scaled != Scaled::both) prefetch_global(p.w_scales.rows.address(col, place.group));
        if (e.bias.data) prefetch_global(address_of(e.bias, place.group, col));
        prefetch_c(p, place);
    }
    static TILEWRIGHT_DEVICE void prefetch_c(const GemmParams& p, const Place& place) {
        const Epilogue& e = p.epilogue;
        if (e.beta == 0) return;
        const int thread = thread_among<held.threads()>();
        const ConstMatrixView c = moved(e.c, place.group * e.c_stride);
        constexpr int lines = ceil_div(held.columns, 32), threads = held.threads();
#pragma unroll 1
        for (int done = 0; done < held.rows * lines; done += threads) {
            const uint32_t i = min(done + thread, held.rows * lines - 1);
            const int own = min(place.row + int(i % lines) * 32, p.n - 1) >> e.gates();
            prefetch_to_l2(address_of(c, min(place.token + int(i / lines), p.m - 1), own));
        }
    }

    /// The scales that every call has. With registers to spare, a kernel loads them before it
    /// multiplies, and then never waits for them.
    TILEWRIGHT_DEVICE void load_scales(const GemmParams& p, const Place& place) {
        const int thread = thread_among<held.threads()>();
        load(w_, p.w_scales.rows, place.row, p.n, place.group, thread, scaled != Scaled::both);
        if (scaled != Scaled::weights)
            load(x_, p.x_scales.rows, place.token, p.m, 0, thread, scaled == Scaled::fp8);
    }

    /// Those that most calls lack. One branch is quicker than working out their addresses.
    TILEWRIGHT_DEVICE void load_rest(const GemmParams& p, const Place& place) {
        scalar_ = 1;
        for (float& scale : x_.held) scale = scaled == Scaled::weights ? 1 : scale;
        for (float& bias : bias_.held) bias = 0;
        if (scaled != Scaled::both && !p.epilogue.bias.data && !p.x_scales.global.data &&
            (scaled == Scaled::fp8 || !p.x_scales.rows.data))
            return;
        const int thread = thread_among<held.threads()>();
        const Epilogue& e = p.epilogue;
        if (scaled == Scaled::weights) load(x_, p.x_scales.rows, place.token, p.m, 0, thread);
        if (scaled == Scaled::both) {
            load(w_global_, p.w_scales.global, place.row, p.n, place.group, thread);
            load(x_global_, p.x_scales.global, place.token, p.m, 0, thread);
        }
        const float* scalar = scaled == Scaled::both ? e.device_alpha : p.x_scales.global.data;
        scalar_ = load_factor(scalar, scalar);
        if (!e.bias.data) return;
#pragma unroll
        for (int i = 0; i < bias_.count; ++i) {
            const int col = min(place.row + bias_.index_of(thread, i), p.n - 1);
            const void* from = address_of(e.bias, place.group, col);
            const bool is_wide = e.bias.type == DType::f32;
            bias_.held[i] = __uint_as_float(load_if(is_wide, from, load_if<16>(!is_wide, from)));
        }
    }

    /// Once, between the loads and `apply`. `unit` is what the weights' decoder leaves out.
    TILEWRIGHT_DEVICE void combine(const GemmParams& p, float unit = 1) {
#pragma unroll
        for (int i = 0; i < w_.count; ++i) {
            w_.held[i] = w_.held[i] * unit * (scaled == Scaled::both ? w_global_.held[i] : scalar_);
            bias_.held[i] = value_of(p.epilogue.bias.type, __float_as_uint(bias_.held[i]));
        }
#pragma unroll
        for (int i = 0; scaled == Scaled::both && i < x_.count; ++i)
            x_.held[i] = x_.held[i] * x_global_.held[i] * (p.epilogue.alpha * scalar_);
    }

    /// To values [first, end), which are a product of some tokens and some columns.
    template <int first, int end>
    TILEWRIGHT_DEVICE void apply(const GemmParams& p, int thread,
                                 Fragment<float, held>& acc) const {
        // What is missing is not worth its shuffles.
        constexpr bool needs_x = scaled != Scaled::weights,
                       needs_bias = AxisValues<cols>::count <= 2;
        if ((needs_x || !p.x_scales.rows.data) && (needs_bias || !p.epilogue.bias.data))
            return apply<first, end, needs_x, needs_bias>(thread, acc.registers);
        apply<first, end, true, true>(thread, acc.registers);
    }

private:
    template <class Values>
    static TILEWRIGHT_DEVICE void load(Values& to, const Factors& from, int first, int end,
                                       int group, int thread, bool is_known = false) {
#pragma unroll
        for (int i = 0; i < Values::count; ++i) {
            const int index = min(first + Values::index_of(thread, i), end - 1);
            to.held[i] = load_factor(is_known || from.data, from.address(index, group));
        }
    }

    template <int first, int end, bool scales_tokens, bool has_bias>
    TILEWRIGHT_DEVICE void apply(int thread, float* acc) const {
        float x[x_.extent], w[w_.extent], bias[w_.extent];
#pragma unroll
        for (int i = first; i < end; ++i) {
            const int token = at<tokens>(0, i), col = at<cols>(0, i);
            if (col == at<cols>(0, first)) x[token] = scales_tokens ? x_.get(thread, token) : 1;
            if (token == at<tokens>(0, first)) {
                w[col] = w_.get(thread, col);
                bias[col] = has_bias ? bias_.get(thread, col) : 0;
            }
            acc[i] = scaled == Scaled::both ? fmaf(acc[i] * w[col], x[token], bias[col])
                                            : fmaf(acc[i], w[col] * x[token], bias[col]);
        }
    }

    AxisValues<cols> w_, w_global_, bias_;
    AxisValues<tokens> x_, x_global_;
    float scalar_;  ///< alpha on the device, or x's one global scale
};

}  // namespace tilewright::detail
