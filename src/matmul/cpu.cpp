// `matmul` on the CPU: b is put in panels, and the kernel of `linear` multiplies a's values by it.
#include <algorithm>

#include "cpu/linear.hpp"
#include "cpu/threads.hpp"
#include "matmul/backends.hpp"

namespace tilewright::detail {
namespace {

// Rows of a are taken this many at a time, which bounds the workspace.
constexpr int64_t part_rows = 768;

template <class Body>
void for_each_item(int64_t count, int64_t task_items, int threads, Body body) {
    cpu::parallel_for(ceil_div(count, task_items), threads, [&](int64_t task) {
        const int64_t end = std::min(count, (task + 1) * task_items);
        for (int64_t item = task * task_items; item < end; ++item) body(item);
    });
}

/// The kernel takes these types' codes to be finite, since `pack` refuses others.
bool has_special_codes(const ConstQuantizedView& q, int64_t row) {
    return visit_element(q.format, [&]<DType element>() {
        bool found = false;
        if constexpr (element == DType::e4m3 || element == DType::f16) {
            constexpr uint32_t magnitude = (1u << (info(element).bits - 1)) - 1;
            for (int64_t col = 0, cols = q.cols(); col < cols; ++col) {
                found |=
                    (load_code<element>(q.codes, row, col) & magnitude) > largest_code(element);
            }
        }
        return found;
    });
}

void fill_panels(const ConstQuantizedView& b, const Panels& panels, uint8_t* special, int threads) {
    const PackPanels pack{b, panels};
    for_each_item(pack.count(), 4096, threads, pack);
    for_each_item(panels.padded_rows(), panel_rows, threads, [&](int64_t row) {
        panels.global_scales[row] = row < b.rows() ? load_global_scale(b, row) : 0;
        if (row < b.rows()) special[row] = has_special_codes(b, row);
    });
}

void write_values(const ConstQuantizedView& a, int64_t row, float* values) {
    visit_element(a.format, [&]<DType element>() {
        for (int64_t first = 0; first < a.cols(); first += Run::longest(a.format)) {
            const Scales scales(a, row, first);
            const int64_t end = std::min(first + Run::longest(a.format), a.cols());
            for (int64_t col = first; col < end; ++col) {
                values[col] = scales.weight(decode<element>(load_code<element>(a.codes, row, col)));
            }
        }
    });
}

}  // namespace

void matmul_on_cpu(const Product& product, Scratch& scratch, int threads) {
    const int64_t m = product.m(), n = product.n(), k = product.k();
    const auto take = [&](int64_t bytes) { return scratch.matrix(DType::u8, 1, bytes, {}).data; };
    Panels panels{product.b.first.format, n, k, nullptr, nullptr};
    panels.global_scales = static_cast<float*>(take(panels.padded_rows() * 4));
    panels.words = static_cast<uint32_t*>(take(panels.bytes()));
    auto* special = static_cast<uint8_t*>(take(n));
    MatrixView values = scratch.matrix(DType::f32, std::min(m, part_rows), k, {});
    MatrixView sums = scratch.matrix(DType::f32, values.rows, n, {});
    const std::size_t bytes = cpu::workspace_bytes(values.rows, k);
    const LinearOptions options{.workspace = {static_cast<std::byte*>(take(bytes)), bytes},
                                .threads = threads};
    if (scratch.is_counting()) return;

    for (int64_t batch = 0; batch < product.batches; ++batch) {
        const ConstQuantizedView a = product.a[batch], b = product.b[batch];
        if (batch == 0 || product.b.stride != 0) fill_panels(b, panels, special, threads);
        for (int64_t first = 0; first < m; first += part_rows) {
            values.rows = sums.rows = std::min(part_rows, m - first);
            for_each_item(values.rows, 8, threads, [&](int64_t row) {
                write_values(a, first + row, &values.at<float>(row, 0));
            });
            cpu::linear(values, panels, sums, options);
            for_each_item(sums.rows, 8, threads, [&](int64_t row) {
                for (int64_t col = 0; col < n; ++col) {
                    product.output.store(batch, first + row, col,
                                         special[col] ? PlainMatmul::dot(a, first + row, b, col)
                                                      : sums.at<float>(row, col));
                }
            });
        }
    }
}

}  // namespace tilewright::detail
