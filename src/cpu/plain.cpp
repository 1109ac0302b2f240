// Products of f32, f64 or s8. Each task gathers its own slices, so any strides do.
#include <algorithm>

#include "cpu/cpu.hpp"

namespace tilewright::detail::cpu {
namespace {

/// Calls put(row, k, value) for a window of the matrix, in the order of its memory.
template <class T, class Put>
void gather(const ConstMatrixView& from, int64_t first_row, int rows, int64_t first_k, int depth,
            Put put) {
    const T* corner = &from.at<const T>(first_row, first_k);
    const int64_t down = from.row_stride, across = from.col_stride;
    for (int row = 0; across <= down && row < rows; ++row) {
        for (int k = 0; k < depth; ++k) put(row, k, corner[row * down + k * across]);
    }
    for (int k = 0; across > down && k < depth; ++k) {
        for (int row = 0; row < rows; ++row) put(row, k, corner[row * down + k * across]);
    }
}

template <class T, class Sum>
void multiply_as(void (*kernel)(PlainSlice<Sum>&), const ConstMatrixView& x,
                 const ConstMatrixView& w, int threads, const Epilogue& epilogue, int64_t group) {
    using Slice = PlainSlice<Sum>;
    const int64_t row_tasks = ceil_div(w.rows, task_rows);
    parallel_for(row_tasks * ceil_div(x.rows, Slice::most_tokens), threads, [&](int64_t task) {
        const int64_t row = task % row_tasks * task_rows,
                      token = task / row_tasks * Slice::most_tokens;
        const int rows = int(std::min<int64_t>(task_rows, w.rows - row));
        Slice slice = {};
        slice.tokens = int(std::min<int64_t>(Slice::most_tokens, x.rows - token));
        for (int64_t first = 0; first < x.cols; first += Slice::most_depth) {
            slice.depth = int(std::min<int64_t>(Slice::most_depth, x.cols - first));
            gather<T>(x, token, slice.tokens, first, slice.depth,
                      [&](int i, int k, Sum value) { slice.x[i][k] = value; });
            gather<T>(w, row, rows, first, slice.depth,
                      [&](int i, int k, Sum value) { slice.w[k][i] = value; });
            kernel(slice);
        }
        const Epilogue own = epilogue;  // a copy, which stores to y cannot be thought to change
        for (int t = 0; t < slice.tokens; ++t) {
            for (int i = 0; i < rows; i += 2)
                store_sums(own, group, token + t, row + i, slice.sums[t] + i);
        }
    });
}

}  // namespace

void multiply_plain(const Kernel& kernel, const ConstMatrixView& x, const ConstMatrixView& w,
                    int threads, const Epilogue& epilogue, int64_t group) {
    if (x.type == DType::f32)
        return multiply_as<float>(kernel.floats, x, w, threads, epilogue, group);
    if (x.type == DType::f64)
        return multiply_as<double>(kernel.doubles, x, w, threads, epilogue, group);
    multiply_as<int8_t>(kernel.integers, x, w, threads, epilogue, group);
}

}  // namespace tilewright::detail::cpu
