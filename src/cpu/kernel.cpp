// The CPU kernel, compiled once per vector extension with TILEWRIGHT_CPU_KERNEL as its name.
// Each lane owns a weight row, so no sum crosses lanes and the order of additions is fixed.
#include "cpu/kernel.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "tilewright/kernels/reference/panels.hpp"

namespace tilewright::detail::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16, group = 12;
constexpr char name[] = "avx512";
#elif defined(__AVX2__)
constexpr int lanes = 8, group = 6;
constexpr char name[] = "avx2";
#else
constexpr int lanes = 4, group = 6;
constexpr char name[] = "generic";
#endif

// Two vectors of rows by a group of tokens fill the register file.
constexpr int strip_vectors = 2;
constexpr int strip_rows = strip_vectors * lanes;
// This much of a decoded strip stays in L1 while every token passes over it.
constexpr int slice_depth = 128;
// Up to here, storing decoded weights costs more than it saves.
constexpr int few_tokens = 3;

using Floats [[gnu::vector_size(4 * lanes), gnu::aligned(4), gnu::may_alias]] = float;
using Words [[gnu::vector_size(4 * lanes), gnu::aligned(4), gnu::may_alias]] = uint32_t;

/// 2^23 plus the low four bits of each lane.
inline Floats offset_nibbles(Words words) { return Floats((words & 15) | 0x4B000000); }

/// The values of the codes in the low four bits of each lane.
inline Floats look_up_codes(const float* table, Words codes) {
#if defined(__AVX512F__)
    return _mm512_maskz_permutexvar_ps(0xFFFF, __m512i(codes), _mm512_loadu_ps(table));
#elif defined(__AVX2__)
    const Floats magnitudes = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), __m256i(codes));
    return Floats(Words(magnitudes) | ((codes << 28) & 0x80000000));
#else
    return Floats{table[codes[0] & 15], table[codes[1] & 15], table[codes[2] & 15],
                  table[codes[3] & 15]};
#endif
}

/// The values of codes in the top bits of each lane. No step makes an fp32 subnormal, which
/// some processors take a hundred cycles over.
template <DType element, bool may_be_special>
inline Floats widen_codes(Words top) {
    if constexpr (element == DType::bf16) {
        return Floats(top & 0xFFFF0000);
    } else {
        constexpr DTypeInfo t = info(element);
        constexpr uint32_t fields = ((1u << (t.bits - 1)) - 1) << (23 - t.mantissa_bits);
        constexpr uint32_t rebias = (127 - t.bias()) << 23;
        constexpr float least_normal = 1.0f / (1 << (t.bias() - 1));
        const auto as_normal = Floats((top >> (8 - t.exponent_bits) & fields) + rebias);
        const Floats as_subnormal = as_normal * 2 - least_normal;
        auto bits = Words(as_subnormal < as_normal ? as_subnormal : as_normal);
        constexpr uint32_t largest = largest_code(element);
        if (may_be_special) bits = top << 1 >> (33 - t.bits) > largest ? bits | f32_infinity : bits;
        return Floats(bits | (top & 0x80000000));
    }
}

/// The value of each row's code number `index`, counted from `words`.
template <DType element, bool may_be_special>
[[gnu::always_inline]] inline Floats decode_codes(const Task& task, const Words* words, int index) {
    constexpr int bits = info(element).bits;
    const Words* word = words + index * bits / 32 * (panel_rows / lanes);
    const int low = index * bits % 32, high = low + bits;
    if constexpr (element == DType::e2m1) {
        return look_up_codes(task.code_values, *word >> low);
    } else if constexpr (element == DType::u4) {
        return offset_nibbles(*word >> low);
    } else if constexpr (element == DType::s8) {
        return Floats((*word >> low & 255) ^ 0x4B000080) - (0x1p23f + 128);
    } else {
        return widen_codes<element, may_be_special>(
            high <= 32 ? *word << (32 - high)
                       : word[panel_rows / lanes] << (64 - high) | *word >> (high - 32));
    }
}

/// The scales at column k of a vector of rows. INT4's have their zero points in them.
template <Format format>
[[gnu::always_inline]] inline Floats load_scales(const Task& task, int row, int64_t k) {
    constexpr FormatInfo f = info(format);
    Floats values = {};
    if constexpr (f.scaling == Scaling::block) {
        const uint64_t line = uint64_t(row / panel_rows * task.depth + k) / f.block;
        const auto* bytes =
            static_cast<const uint8_t*>(task.scales) + line * panel_rows + row % panel_rows;
        for (int lane = 0; lane < lanes; ++lane) values[lane] = task.scale_values[bytes[lane]];
    } else if constexpr (f.scaling == Scaling::group) {
        int64_t line = row / panel_rows;
        if constexpr (f.block > 0)
            line = line * ((task.depth + f.block - 1) / f.block) + k / f.block;
        const auto* words = static_cast<const float*>(task.scales) + line * panel_rows;
        values = *reinterpret_cast<const Floats*>(words + row % panel_rows);
    } else {
        static_assert(f.scaling != Scaling::tile ||
                      (f.block % task_rows == 0 && f.block % slice_depth == 0));
        using Float [[gnu::may_alias]] = float;
        const auto* scales = static_cast<const Float*>(task.scales);
        for (int lane = 0; lane < lanes; ++lane) {
            if constexpr (f.scaling == Scaling::none) values[lane] = 1;
            if constexpr (f.scaling == Scaling::tensor) values[lane] = scales[0];
            if constexpr (f.scaling == Scaling::row) values[lane] = scales[row + lane];
            if constexpr (f.scaling == Scaling::tile) values[lane] = scales[k / f.block];
        }
    }
    return values;
}

/// Calls use(k, weights) with the strip's exact weights at each k of a slice [begin, end).
template <Format format, bool may_be_special, class Use>
[[gnu::always_inline]] inline void decode_strip(const Task& task, int first_row, int64_t begin,
                                                int64_t end, Use use) {
    constexpr FormatInfo f = info(format);
    constexpr bool varies = scales_vary_along_k(format), has_zeros = is_int4(format);
    constexpr int bits = code_bits(format), step = step_codes(bits);
    int rows[strip_vectors];
    const Words* words[strip_vectors];
    Floats global[strip_vectors];
    for (int v = 0; v < strip_vectors; ++v) {
        // A strip that hangs over the last panel repeats its first vector.
        const int wanted = first_row + v * lanes;
        const int row = rows[v] = wanted < task.panels * panel_rows ? wanted : first_row;
        const int64_t codes = (row / panel_rows * task.depth + begin) * panel_rows;
        words[v] =
            reinterpret_cast<const Words*>(task.words + row % panel_rows + codes * bits / 32);
        global[v] = *reinterpret_cast<const Floats*>(task.global_scales + row);
        if constexpr (!varies) global[v] *= load_scales<format>(task, row, begin);
    }
    for (int64_t k = begin; k < end;) {
        Floats scale[strip_vectors] = {}, zero[strip_vectors] = {};
        if constexpr (varies) {
            for (int v = 0; v < strip_vectors; ++v)
                scale[v] = load_scales<format>(task, rows[v], k);
        }
        for (int v = 0; has_zeros && v < strip_vectors; ++v) {
            zero[v] = offset_nibbles(Words(scale[v]));
            scale[v] = Floats(Words(scale[v]) & ~zero_point_bits);
        }
        const bool is_whole =
            f.scaling == Scaling::block || (has_zeros && f.block > 0 && k + f.block < end);
#pragma GCC unroll 1
        for (const int64_t block_end = is_whole ? k + f.block : end; k < block_end; k += step) {
#pragma GCC unroll 16
            for (int i = 0; i < step; ++i) {
                Floats weights[strip_vectors];
                for (int v = 0; v < strip_vectors; ++v) {
                    const Floats elements =
                        decode_codes<f.element, may_be_special>(task, words[v], i);
                    weights[v] = (varies ? (elements - zero[v]) * scale[v] : elements) * global[v];
                }
                use(k + i, weights);
            }
            for (const Words*& word : words) word += step * bits / 32 * (panel_rows / lanes);
        }
    }
}

template <int tokens>
struct Sums {
    Floats values[tokens][strip_vectors] = {};

    [[gnu::always_inline]] void add(const float* x, const Floats* weights) {
#pragma GCC unroll 12
        for (int t = 0; t < tokens; ++t) {
            for (int v = 0; v < strip_vectors; ++v) values[t][v] += weights[v] * x[t];
        }
    }

    [[gnu::always_inline]] void add_to(float (*sums)[task_rows], int first_row) const {
#pragma GCC unroll 12
        for (int t = 0; t < tokens; ++t) {
            for (int v = 0; v < strip_vectors; ++v) {
                reinterpret_cast<Floats*>(sums[t] + first_row)[v] += values[t][v];
            }
        }
    }
};

template <Format format, int tokens>
void multiply_few(const Task& task) {
    if constexpr (tokens > 1) {
        if (task.tokens < tokens) return multiply_few<format, tokens - 1>(task);
    }
    for (int row = 0; row < task.panels * panel_rows; row += strip_rows) {
        for (int64_t begin = 0; begin < task.depth; begin += slice_depth) {
            const int64_t end = begin + slice_depth < task.depth ? begin + slice_depth : task.depth;
            Sums<tokens> sums;
            decode_strip<format, false>(
                task, row, begin, end,
                [&](int64_t k, const Floats* weights) { sums.add(task.x + k * tokens, weights); });
            sums.add_to(task.sums, row);
        }
    }
}

/// One group of `count` tokens, at most `tokens`, against a decoded slice.
template <int tokens>
void multiply_group(int count, const float* x, const Floats* weights, int depth,
                    float (*out)[task_rows], int first_row) {
    if constexpr (tokens > 1) {
        if (count < tokens) {
            return multiply_group<tokens - 1>(count, x, weights, depth, out, first_row);
        }
    }
    Sums<tokens> sums;
#pragma GCC unroll 4
    for (int k = 0; k < depth; ++k) sums.add(x + k * tokens, weights + k * strip_vectors);
    sums.add_to(out, first_row);
}

template <Format format, bool may_be_special>
void decode_slice(const Task& task, int row, int64_t begin, int depth, Floats* slice) {
    decode_strip<format, may_be_special>(
        task, row, begin, begin + depth, [&](int64_t k, const Floats* weights) {
            for (int v = 0; v < strip_vectors; ++v)
                slice[(k - begin) * strip_vectors + v] = weights[v];
        });
}

void multiply_many(const Task& task, decltype(&decode_slice<Format{}, false>) decode) {
    alignas(64) Floats slice[slice_depth * strip_vectors];
    for (int64_t begin = 0; begin < task.depth; begin += slice_depth) {
        const int depth = task.depth - begin < slice_depth ? int(task.depth - begin) : slice_depth;
        for (int row = 0; row < task.panels * panel_rows; row += strip_rows) {
            decode(task, row, begin, depth, slice);
            for (int token = 0; token < task.tokens; token += group) {
                const int count = task.tokens - token < group ? task.tokens - token : group;
                multiply_group<group>(count, task.x + token * task.depth + begin * count, slice,
                                      depth, task.sums + token, row);
            }
        }
    }
}

void run(const Task& task) {
    visit_format(task.format, [&]<Format format>() {
        constexpr bool has_specials = info(info(format).element).specials != Specials::none;
        if (has_specials && task.may_be_special)
            return multiply_many(task, decode_slice<format, has_specials>);
        task.tokens <= few_tokens ? multiply_few<format, few_tokens>(task)
                                  : multiply_many(task, decode_slice<format, false>);
    });
}

template <class T>
void multiply_plain(PlainSlice<T>& slice) {
    using Lanes [[gnu::vector_size(4 * lanes), gnu::may_alias]] = T;
    static_assert(PlainSlice<T>::most_tokens % group == 0);
    for (int token = 0; token < slice.tokens; token += group) {
        for (int row = 0; row < task_rows; row += strip_vectors * sizeof(Lanes) / sizeof(T)) {
            Lanes sums[group][strip_vectors] = {};
            for (int k = 0; k < slice.depth; ++k) {
                const auto* weights = reinterpret_cast<const Lanes*>(slice.w[k] + row);
#pragma GCC unroll 12
                for (int t = 0; t < group; ++t) {
                    for (int v = 0; v < strip_vectors; ++v)
                        sums[t][v] += weights[v] * slice.x[token + t][k];
                }
            }
#pragma GCC unroll 12
            for (int t = 0; t < group; ++t) {
                for (int v = 0; v < strip_vectors; ++v)
                    reinterpret_cast<Lanes*>(slice.sums[token + t] + row)[v] += sums[t][v];
            }
        }
    }
}

static_assert(task_tokens % group == 0 && task_rows % strip_rows == 0);

}  // namespace

const Kernel TILEWRIGHT_CPU_KERNEL = {name,           group,          run,
                                      multiply_plain, multiply_plain, multiply_plain};

}  // namespace tilewright::detail::cpu
