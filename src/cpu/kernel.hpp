// What the CPU's driver and its kernels agree on. A kernel is compiled once per vector extension,
// so nothing here has code: an inline function could be linked in its widest form.
#pragma once

#include "tilewright/format/block_format.hpp"

namespace tilewright::detail::cpu {

inline constexpr int task_rows = 64;
inline constexpr int task_tokens = 192;

/// sums[token][row] = x[token] . w[row], for a few panels of weights.
struct Task {
    Format format;
    const uint32_t* words;  ///< as in Panels, from the task's first row
    const void* scales;     ///< likewise
    const float* global_scales;
    const float* scale_values;  ///< of the 256 scale bytes
    const float* code_values;   ///< of the 16 FP4 codes
    int panels;
    int64_t depth;   ///< padded, as x is
    const float* x;  ///< groups of `Kernel::group` tokens, each [k][token in group]
    int tokens;
    float (*sums)[task_rows];
    bool may_be_special;  ///< a code may be infinite or NaN, which `pack` would have refused
};

/// sums += x w, for a slice of a product of f32, f64 or s8. The last is summed as uint32_t.
template <class T>
struct alignas(64) PlainSlice {
    static constexpr int most_tokens = 96, most_depth = 64;
    T x[most_tokens][most_depth];  ///< with zeros up to a whole group of tokens
    T w[most_depth][task_rows];
    T sums[most_tokens][task_rows];
    int tokens, depth;
};

struct Kernel {
    const char* name;
    int group;
    void (*run)(const Task&);
    void (*floats)(PlainSlice<float>&);
    void (*doubles)(PlainSlice<double>&);
    void (*integers)(PlainSlice<uint32_t>&);
};

inline constexpr int kernel_count = 3;
extern const Kernel kernel_avx512, kernel_avx2, kernel_generic;

}  // namespace tilewright::detail::cpu
