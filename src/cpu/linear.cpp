#include "cpu/linear.hpp"

#include <algorithm>
#include <array>

#include "cpu/kernel.hpp"
#include "cpu/threads.hpp"
#include "text.hpp"

namespace tilewright::detail::cpu {
namespace {

// Tokens are widened to fp32 this many at a time, which bounds the workspace.
constexpr int64_t batch_tokens = 4 * task_tokens;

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

const Kernel& choose_kernel(std::string_view config) {
    if (config.empty()) return *usable_kernels().front();
    std::string names;
    for (const Kernel* kernel : usable_kernels()) {
        if (plain_name(config) == kernel->name) return *kernel;
        append_listed(names, kernel->name);
    }
    fail("config is ", detail::quoted(config), ", but this CPU has: ", names);
}

template <int size, class Value>
std::array<float, size> tabulate(Value value) {
    std::array<float, size> table;
    for (int code = 0; code < size; ++code) table[code] = value(code);
    return table;
}

/// Writes x's rows from `first` on as Task::x wants them.
void widen(const ConstMatrixView& x, int64_t first, int tokens, int group, float* out,
           int threads) {
    parallel_for(ceil_div(tokens, group), threads, [&](int64_t index) {
        const int64_t token = index * group, count = std::min<int64_t>(group, tokens - token);
        const int64_t depth = round_up(x.cols, panel_depth);
        for (int64_t t = 0; t < count; ++t) {
            for (int64_t k = 0; k < x.cols; ++k) {
                out[token * depth + k * count + t] = load_float(x, first + token + t, k);
            }
        }
        std::fill(out + token * depth + x.cols * count, out + (token + count) * depth, 0.0f);
    });
}

/// Tokens [begin, end) of x, by one expert's weights.
void multiply(const ConstMatrixView& x, int64_t begin, int64_t end, const Panels& w, int expert,
              const Epilogue& epilogue, const LinearOptions& options) {
    const Kernel& kernel = choose_kernel(options.config);
    const auto code_values = tabulate<16>(decode<DType::e2m1>);
    const auto scale_values = tabulate<256>([&](int byte) { return decode_scale(w.format, byte); });
    float* wide_x = reinterpret_cast<float*>(options.workspace.data());
    const int64_t row_tasks = ceil_div(w.rows, task_rows);

    for (int64_t batch = begin; batch < end; batch += batch_tokens) {
        const int tokens = int(std::min(batch_tokens, end - batch));
        widen(x, batch, tokens, kernel.group, wide_x, options.threads);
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
                            .sums = sums};
            for (int t = 0; t < task.tokens; ++t) std::fill_n(sums[t], task_rows, 0.0f);
            kernel.run(task);
            float bias[task_rows] = {};
            for (int r = 0; options.bias.data && r < rows; ++r)
                bias[r] = load_float(options.bias, expert, row + r);
            const Epilogue own = epilogue;  // a copy, which stores to y cannot be thought to change
            for (int t = 0; t < task.tokens; ++t) {
                for (int r = 0; r < rows; r += 2) {
                    own(int(batch + token + t), int(row + r), sums[t][r] + bias[r],
                        sums[t][r + 1] + bias[r + 1]);
                }
            }
        };
        parallel_for(row_tasks * ceil_div(tokens, task_tokens), options.threads,
                     std::cref(run_task));
    }
}

}  // namespace

std::size_t workspace_bytes(int64_t m, int64_t k) {
    return std::min(m, batch_tokens) * round_up(k, panel_depth) * sizeof(float);
}

Explanation explain(std::string_view config) {
    const Kernel& chosen = choose_kernel(config);
    Explanation result{
        "cpu", config.empty() ? "the widest vectors that this CPU has" : "forced by config", {}};
    for (const Kernel* kernel : usable_kernels()) {
        if (!config.empty() && kernel != &chosen) continue;
        result.candidates.push_back(
            {.config = kernel->name,
             .summary = join("tasks of ", task_tokens, " tokens x ", task_rows, " rows, in fp32"),
             .instruction = kernel->name});
    }
    return result;
}

void linear(const ConstMatrixView& x, const Panels& w, const Experts& experts,
            const Epilogue& epilogue, const LinearOptions& options) {
    if (experts.count == 0) return multiply(x, 0, x.rows, w, 0, epilogue, options);
    const auto clear = [&](int begin, int64_t end) {
        for (int token = begin; token < end; ++token) {
            for (int row = 0; row < w.rows; row += 2) epilogue(token, row, 0, 0);
        }
    };
    int begin = experts.clamped(0, int(x.rows));
    clear(0, begin);
    for (int expert = 0; expert < experts.count; ++expert) {
        const int end = std::max(begin, experts.clamped(expert + 1, int(x.rows)));
        multiply(x, begin, end, experts.of(expert, w), expert, epilogue, options);
        begin = end;
    }
    clear(begin, x.rows);
}

void linear(const ConstMatrixView& x, const Panels& w, const MatrixView& y,
            const LinearOptions& options) {
    multiply(x, 0, x.rows, w, 0, {y}, options);
}

}  // namespace tilewright::detail::cpu
