// The CPU kernel, compiled once per vector extension with TILEWRIGHT_CPU_KERNEL as its name.
// Each lane owns a weight row, so no sum crosses lanes and the order of additions is fixed.
#include "cpu/kernel.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "tilewright/kernels/panels.hpp"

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

inline Floats look_up_scales(const float* table, const uint8_t* bytes) {
    Floats values = {};
    for (int lane = 0; lane < lanes; ++lane) values[lane] = table[bytes[lane]];
    return values;
}

/// Calls use(k, weights) with the strip's exact weights at each k of [begin, end).
template <class Use>
[[gnu::always_inline]] inline void decode_strip(const Task& task, int first_row, int64_t begin,
                                                int64_t end, Use use) {
    const Words* words[strip_vectors];
    const uint8_t* scales[strip_vectors];
    Floats global[strip_vectors];
    for (int v = 0; v < strip_vectors; ++v) {
        // A strip that hangs over the last panel repeats its first vector.
        const int wanted = first_row + v * lanes;
        const int row = wanted < task.panels * panel_rows ? wanted : first_row;
        const int64_t panel = row / panel_rows * panel_rows * task.depth;
        words[v] = reinterpret_cast<const Words*>(task.words + row % panel_rows +
                                                  (panel + begin * panel_rows) / codes_per_word);
        scales[v] = task.scales + row % panel_rows + (panel + begin * panel_rows) / task.block;
        global[v] = *reinterpret_cast<const Floats*>(task.global_scales + row);
    }
    for (int64_t k = begin; k < end;) {
        Floats scale[strip_vectors];
        for (int v = 0; v < strip_vectors; ++v) {
            scale[v] = look_up_scales(task.scale_values, scales[v]);
            scales[v] += panel_rows;
        }
        for (const int64_t block_end = k + task.block; k < block_end; k += codes_per_word) {
#pragma GCC unroll 8
            for (int i = 0; i < codes_per_word; ++i) {
                Floats weights[strip_vectors];
                for (int v = 0; v < strip_vectors; ++v) {
                    weights[v] = look_up_codes(task.code_values, *words[v] >> (4 * i)) * scale[v] *
                                 global[v];
                }
                use(k + i, weights);
            }
            for (const Words*& word : words) word += panel_rows / lanes;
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

template <int tokens>
void multiply_few(const Task& task) {
    if constexpr (tokens > 1) {
        if (task.tokens < tokens) return multiply_few<tokens - 1>(task);
    }
    for (int row = 0; row < task.panels * panel_rows; row += strip_rows) {
        for (int64_t begin = 0; begin < task.depth; begin += slice_depth) {
            const int64_t end = begin + slice_depth < task.depth ? begin + slice_depth : task.depth;
            Sums<tokens> sums;
            decode_strip(task, row, begin, end, [&](int64_t k, const Floats* weights) {
                sums.add(task.x + k * tokens, weights);
            });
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

void multiply_many(const Task& task) {
    alignas(64) Floats slice[slice_depth * strip_vectors];
    for (int64_t begin = 0; begin < task.depth; begin += slice_depth) {
        const int depth = task.depth - begin < slice_depth ? int(task.depth - begin) : slice_depth;
        for (int row = 0; row < task.panels * panel_rows; row += strip_rows) {
            decode_strip(task, row, begin, begin + depth, [&](int64_t k, const Floats* weights) {
                for (int v = 0; v < strip_vectors; ++v) {
                    slice[(k - begin) * strip_vectors + v] = weights[v];
                }
            });
            for (int token = 0; token < task.tokens; token += group) {
                const int count = task.tokens - token < group ? task.tokens - token : group;
                multiply_group<group>(count, task.x + token * task.depth + begin * count, slice,
                                      depth, task.sums + token, row);
            }
        }
    }
}

void run(const Task& task) {
    task.tokens <= few_tokens ? multiply_few<few_tokens>(task) : multiply_many(task);
}

static_assert(task_tokens % group == 0 && task_rows % strip_rows == 0);

}  // namespace

const Kernel TILEWRIGHT_CPU_KERNEL = {name, group, run};

}  // namespace tilewright::detail::cpu
