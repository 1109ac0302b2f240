#include "cpu/cpu.hpp"

#include <algorithm>
#include <array>

#include "tilewright/kernels/reference/exact.hpp"

namespace tilewright::detail::cpu {
namespace {

// Tokens are widened to fp32 this many at a time, which bounds the workspace.
constexpr int64_t batch_tokens = 4 * task_tokens;

template <int size, class Value>
std::array<float, size> tabulate(Value value) {
    std::array<float, size> table;
    for (int code = 0; code < size; ++code) table[code] = value(code);
    return table;
}

/// Writes x's rows from `first` on as Task::x wants them.
void widen(const ConstQuantizedView& x, int64_t first, int tokens, int group, float* out,
           int threads) {
    const bool is_plain = info(x.format).scaling == Scaling::none && !x.global_scale.data;
    parallel_for(ceil_div(tokens, group), threads, [&](int64_t index) {
        const int64_t token = index * group, count = std::min<int64_t>(group, tokens - token);
        const int64_t depth = round_up(x.cols(), panel_depth);
        for (int64_t t = 0; t < count; ++t) {
            for (int64_t k = 0; k < x.cols(); ++k) {
                out[token * depth + k * count + t] = is_plain
                                                         ? load_float(x.codes, first + token + t, k)
                                                         : load_value(x, first + token + t, k);
            }
        }
        std::fill(out + token * depth + x.cols() * count, out + (token + count) * depth, 0.0f);
    });
}

}  // namespace

const std::vector<const Kernel*>& usable_kernels() {
    static const auto kernels = [] {
        std::vector<const Kernel*> found;
#if defined(__x86_64__)
        if (__builtin_cpu_supports("avx512f")) found.push_back(&kernel_avx512);
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
            found.push_back(&kernel_avx2);
        }
#endif
        found.push_back(&kernel_generic);
        return found;
    }();
    return kernels;
}

int64_t workspace_floats(int64_t m, int64_t k) {
    return std::min(m, batch_tokens) * round_up(k, panel_depth);
}

void multiply(const Kernel& kernel, const ConstQuantizedView& x, const Panels& w,
              bool may_be_special, float* wide_x, int threads, const Epilogue& epilogue,
              int64_t group, int64_t first_token) {
    const auto code_values = tabulate<16>(decode<DType::e2m1>);
    const auto scale_values = tabulate<256>([&](int byte) { return decode_scale(w.format, byte); });

    const int64_t row_tasks = ceil_div(w.rows, task_rows);

    for (int64_t batch = 0; batch < x.rows(); batch += batch_tokens) {
        const int tokens = int(std::min(batch_tokens, x.rows() - batch));
        widen(x, batch, tokens, kernel.group, wide_x, threads);
        const auto run_task = [&](int64_t index) {
            const int64_t row = index % row_tasks * task_rows;
            const int64_t token = index / row_tasks * task_tokens;
            const int rows = int(std::min<int64_t>(task_rows, w.rows - row));
            alignas(64) float sums[task_tokens][task_rows];
            const Task task{.format = w.format,
                            .words = &w.word(row, 0),
                            .scales = w.scales_from(row),
                            .global_scales = w.global_scales + row,
                            .scale_values = scale_values.data(),
                            .code_values = code_values.data(),
                            .panels = ceil_div(rows, panel_rows),
                            .depth = w.padded_cols(),
                            .x = wide_x + token * w.padded_cols(),
                            .tokens = int(std::min<int64_t>(task_tokens, tokens - token)),
                            .sums = sums,
                            .may_be_special = may_be_special};
            for (int t = 0; t < task.tokens; ++t) std::fill_n(sums[t], task_rows, 0.0f);
            kernel.run(task);
            const Epilogue own = epilogue;  // a copy, which stores to y cannot be thought to change
            for (int t = 0; t < task.tokens; ++t) {
                for (int i = 0; i < rows; i += 2)
                    own.store(group, first_token + batch + token + t, row + i, sums[t][i],
                              sums[t][i + 1]);
            }
        };
        parallel_for(row_tasks * ceil_div(tokens, task_tokens), threads, std::cref(run_task));
    }
}

}  // namespace tilewright::detail::cpu
