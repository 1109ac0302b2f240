// Checks of arguments' types, shapes and devices. They never read the data.
#pragma once

#include <initializer_list>
#include <string_view>

#include "base/text.hpp"
#include "gemm/steps.hpp"
#include "tilewright/gemm/packing.hpp"

namespace tilewright::detail {

/// Kernels index rows with 32 bits, and a row's packed bytes too.
inline constexpr int64_t max_rows = (int64_t(1) << 31) - 1024;
inline constexpr int64_t max_depth = int64_t(1) << 24;

inline constexpr std::initializer_list<DType> float_types = {DType::bf16, DType::f16, DType::f32};

inline bool is_given(const ConstMatrixView& matrix) {
    return matrix.data || matrix.rows != 0 || matrix.cols != 0;
}

inline gpu::Facts facts_of(Device device) {
    return device.is_gpu() ? gpu::facts(device) : gpu::Facts{};
}

std::string number_text(float value);
std::string format_names(bool (*wanted)(Format));
Rounding parse_rounding(std::string_view name);

/// The type, and that the extents, strides and pointer make sense.
void check_matrix(const char* name, const ConstMatrixView& matrix,
                  std::initializer_list<DType> types);
void check_shape(const char* name, const ConstMatrixView& matrix, int64_t rows, int64_t cols);
void check_device(const char* name, Device device, const char* other_name, Device other);

/// All three, for an operand beside `x`.
void check_operand(const char* name, const ConstMatrixView& matrix,
                   std::initializer_list<DType> types, int64_t rows, int64_t cols, Device device,
                   const char* x = "x");
void check_threads(int threads);

/// That no two elements share memory, in a batch of so many matrices.
void check_writable(const char* name, const ConstMatrixView& matrix, int64_t count = 1,
                    int64_t stride = 0);
/// `check_operand` and `check_writable`, of a call's result.
void check_out(const ConstMatrixView& out, std::initializer_list<DType> types, int64_t rows,
               int64_t cols, Device device, const char* x = "x");
bool is_same_matrix(const ConstMatrixView& a, const ConstMatrixView& b);
void check_disjoint(const char* name, const ConstMatrixView& matrix, const char* other_name,
                    const ConstMatrixView& other);

/// That [rows, cols] can be held in `format`.
void check_weight_shape(const char* name, Format format, int64_t rows, int64_t cols);
void check_quantized(const ConstQuantizedView& q);
/// The same, but it lets fp8_block have a scale for every 128 of a row.
void check_activations(const ConstQuantizedView& q);

/// That they can be stacked. Returns their total rows.
int64_t check_parts(std::span<const ConstQuantizedView> parts);
/// Whether any of them has.
bool has_zero_points(std::span<const ConstQuantizedView> parts);

/// A destination with exactly these properties.
void check_quantized_out(const QuantizedView& out, Format format, int64_t rows, int64_t cols,
                         int64_t global_scales, Device device, bool with_zero_points = false);

void check_bytes(const char* name, std::span<const std::byte> bytes, std::size_t needed);

/// That the view makes sense, and was packed for its device.
void check_packed(const PackedView& w);

/// Returns 0, or without running, the bytes that an empty workspace lacks.
std::size_t run_if_ready(const Steps& steps, std::span<const std::byte> workspace,
                         const Queue& queue);

}  // namespace tilewright::detail
