#include "api/checks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace tilewright {

using namespace detail;

Format parse_format(std::string_view name) {
    constexpr std::pair<std::string_view, Format> other_names[] = {
        {"mxfp4e2m1", Format::mxfp4},
        {"mxfp8e4m3", Format::mxfp8},
        {"fp8e4m3", Format::fp8},
        {"fp8tensor", Format::fp8},
        {"fp8rowwise", Format::fp8_row},
        {"fp8channel", Format::fp8_row},
        {"fp8blockwise", Format::fp8_block},
        {"int4g128", Format::int4},
        {"int8", Format::int8_row},
        {"nvfp4x2", Format::nvfp4x2},
        {"bfloat16", Format::bf16},
        {"float16", Format::fp16},
        {"f16", Format::fp16},
        {"half", Format::fp16}};
    const std::string plain = plain_name(name);
    for (const auto& [other, format] : other_names) {
        if (plain == other) return format;
    }
    std::vector<std::string> near;
    for (int i = 0; i < format_count; ++i) {
        const std::string own = plain_name(info(Format(i)).name);
        if (plain == own) return Format(i);
        if (plain.size() > 2 && own.find(plain) != own.npos)
            near.emplace_back(info(Format(i)).name);
    }
    if (near.size() > 1) {
        fail("format is ", detail::quoted(name), ", which is ambiguous: choose one of ",
             listed(near));
    }
    fail("format is ", detail::quoted(name),
         ", but must be one of: ", format_names([](Format) { return true; }));
}

namespace detail {
namespace {

int64_t element_bytes(const ConstMatrixView& matrix) { return info(matrix.type).bits / 8; }
bool is_empty(const ConstMatrixView& matrix) { return matrix.rows == 0 || matrix.cols == 0; }
int64_t address(const void* data) { return reinterpret_cast<intptr_t>(data); }

/// The bytes from a row's first element to the end of its last.
int64_t row_span(const ConstMatrixView& matrix) {
    return ((matrix.cols - 1) * matrix.col_stride + 1) * element_bytes(matrix);
}

int64_t end_address(const ConstMatrixView& matrix) {
    return address(matrix.data) + (matrix.rows - 1) * matrix.row_stride * element_bytes(matrix) +
           row_span(matrix);
}

void check_scales(const ConstQuantizedView& q) {
    const FormatInfo format = info(q.format);
    if (format.scaling == Scaling::none) {
        if (is_empty(q.scales)) return;
        fail("scales has shape ", shape_text(q.scales.rows, q.scales.cols), ", but ", format.name,
             " has no scales: leave it empty");
    }
    if (has_byte_scales(q.format)) {
        const bool as_signed = format.scale == DType::ue4m3 && q.scales.type == DType::e4m3;
        check_matrix("scales", q.scales, {DType::u8, as_signed ? DType::e4m3 : format.scale});
    } else {
        check_matrix("scales", q.scales, {DType::f32, DType::bf16, DType::f16});
    }
    const ScaleIndex shape = scale_shape(q.format, q.rows(), q.cols());
    check_shape("scales", q.scales, has_row_tiles(q) ? q.rows() : shape.row, shape.col);
    check_device("scales", q.scales.device, "codes", q.codes.device);
}

void check_zero_points(const ConstQuantizedView& q) {
    if (!is_given(q.zero_points)) return;
    if (!is_int4(q.format)) fail("zero_points is given, but ", info(q.format).name, " has none");
    check_operand("zero_points", q.zero_points, {DType::u8}, q.scales.rows, q.scales.cols,
                  q.codes.device, "codes");
}

}  // namespace

std::string number_text(float value) { return std::isnan(value) ? "NaN" : join(value); }

std::string format_names(bool (*wanted)(Format)) {
    std::vector<const char*> names;
    for (int i = 0; i < format_count; ++i) {
        if (wanted(Format(i))) names.push_back(info(Format(i)).name);
    }
    return listed(names);
}

void check_matrix(const char* name, const ConstMatrixView& matrix,
                  std::initializer_list<DType> types) {
    if (std::find(types.begin(), types.end(), matrix.type) == types.end()) {
        const auto names = listed(types, ", ", [](DType type) { return info(type).name; });
        fail<Error::Kind::type>(name, " has dtype ", info(matrix.type).name, ", but must have ",
                                types.size() > 1 ? "one of: " : "", names);
    }
    if (std::min({matrix.rows, matrix.cols, matrix.row_stride, matrix.col_stride}) < 0) {
        fail(name, " has shape ", shape_text(matrix.rows, matrix.cols), " and strides ",
             shape_text(matrix.row_stride, matrix.col_stride), ", but none may be negative");
    }
    if (!is_empty(matrix) && (!matrix.data || address(matrix.data) % element_bytes(matrix) != 0)) {
        fail(name, " is at address ", matrix.data, ", but must be at a multiple of ",
             element_bytes(matrix), " that is not null");
    }
}

void check_shape(const char* name, const ConstMatrixView& matrix, int64_t rows, int64_t cols) {
    if (matrix.rows != rows || matrix.cols != cols) {
        fail(name, " has shape ", shape_text(matrix.rows, matrix.cols), ", but must have ",
             shape_text(rows, cols));
    }
}

void check_device(const char* name, Device device, const char* other_name, Device other) {
    if (device != other) {
        fail(name, " is on device ", device_name(device), ", but ", other_name, " is on ",
             device_name(other), ": move them to one device");
    }
}

void check_operand(const char* name, const ConstMatrixView& matrix,
                   std::initializer_list<DType> types, int64_t rows, int64_t cols, Device device,
                   const char* x) {
    check_matrix(name, matrix, types);
    check_shape(name, matrix, rows, cols);
    check_device(name, matrix.device, x, device);
}

void check_threads(int threads) {
    if (threads < 0) fail("threads is ", threads, ", but must be at least 0");
}

void check_writable(const char* name, const ConstMatrixView& matrix, int64_t count,
                    int64_t stride) {
    if (is_empty(matrix)) return;
    std::array<std::pair<int64_t, int64_t>, 3> modes{
        {{stride, count}, {matrix.row_stride, matrix.rows}, {matrix.col_stride, matrix.cols}}};
    std::sort(modes.begin(), modes.end());
    int64_t reach = 0;
    for (const auto& [step, extent] : modes) {
        if (extent > 1 && step <= reach) {
            fail(name, " has strides ", shape_text(matrix.row_stride, matrix.col_stride),
                 count > 1 ? join(" and a batch stride of ", stride) : "",
                 ", which make elements of its shape ", shape_text(matrix.rows, matrix.cols),
                 " overlap: pass a contiguous matrix");
        }
        reach += (extent - 1) * step;
    }
}

void check_out(const ConstMatrixView& out, std::initializer_list<DType> types, int64_t rows,
               int64_t cols, Device device, const char* x) {
    check_operand("out", out, types, rows, cols, device, x);
    check_writable("out", out);
}

bool is_same_matrix(const ConstMatrixView& a, const ConstMatrixView& b) {
    return a.data == b.data && a.type == b.type && (a.rows == 1 || a.row_stride == b.row_stride) &&
           (a.cols == 1 || a.col_stride == b.col_stride);
}

void check_disjoint(const char* name, const ConstMatrixView& matrix, const char* other_name,
                    const ConstMatrixView& other) {
    if (is_empty(matrix) || is_empty(other)) return;
    if (end_address(matrix) <= address(other.data) || end_address(other) <= address(matrix.data)) {
        return;
    }
    // Different columns of one wide buffer interleave without touching.
    const int64_t pitch = matrix.row_stride * element_bytes(matrix);
    if (pitch > 0 && pitch == other.row_stride * element_bytes(other)) {
        const int64_t offset =
            ((address(other.data) - address(matrix.data)) % pitch + pitch) % pitch;
        if (offset >= row_span(matrix) && offset + row_span(other) <= pitch) return;
    }
    fail(name, " (at ", matrix.data, ") overlaps ", other_name, " (at ", other.data,
         "): give it memory of its own");
}

void check_weight_shape(const char* name, Format format, int64_t rows, int64_t cols) {
    if (format == Format::nvfp4x2)
        fail("format is nvfp4x2, which is only for activations: store ", name, " as nvfp4");
    if (int(format) < 0 || int(format) >= format_count) {
        fail("format is ", int(format), ", but must be below ", format_count);
    }
    if (rows < 0 || cols < 0 || rows > max_rows || cols > max_depth) {
        fail(name, " has shape ", shape_text(rows, cols), ", but the limits are ", shape_text(0, 0),
             " and ", shape_text(max_rows, max_depth));
    }
    const int block = depth_multiple(format);
    if (cols % block != 0) {
        fail(name, " has K = ", cols, ", but ", info(format).name, " needs a multiple of ", block,
             ": pad K with zeros to ", round_up(cols, block));
    }
}

void check_activations(const ConstQuantizedView& q) {
    check_weight_shape("codes", q.format, q.codes.rows, 0);
    code_bits(q.format) == 8 ? check_matrix("codes", q.codes, {DType::u8, code_type(q.format)})
                             : check_matrix("codes", q.codes, {code_type(q.format)});
    check_weight_shape("codes", q.format, q.rows(), q.cols());
    check_scales(q);
    check_zero_points(q);
    if (!q.global_scale.data) return;
    check_matrix("global_scale", q.global_scale, {DType::f32});
    if (q.global_scale.rows != 1 || (q.global_scale.cols != 1 && q.global_scale.cols != q.rows())) {
        fail("global_scale has ", q.global_scale.rows * q.global_scale.cols,
             " values, but must be one row of 1 or of N = ", q.rows());
    }
    check_device("global_scale", q.global_scale.device, "codes", q.codes.device);
}

void check_quantized(const ConstQuantizedView& q) {
    check_activations(q);
    if (has_row_tiles(q) && q.rows() > 1) {
        const ScaleIndex shape = scale_shape(q.format, q.rows(), q.cols());
        fail("scales has shape ", shape_text(q.scales.rows, q.scales.cols),
             ", which only linear's x may have: here ", info(q.format).name, " needs ",
             shape_text(shape.row, shape.col));
    }
}

int64_t check_parts(std::span<const ConstQuantizedView> parts) {
    if (parts.empty()) fail("parts has 0 items, but needs at least 1");
    int64_t rows = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
        const ConstQuantizedView &part = parts[i], &first = parts[0];
        const std::string name = join("parts[", i, "]");
        check_quantized(part);
        if (part.format != first.format || part.cols() != first.cols()) {
            fail(name, " is ", info(part.format).name, " with K = ", part.cols(),
                 ", but parts[0] is ", info(first.format).name, " with K = ", first.cols());
        }
        check_device(name.c_str(), part.codes.device, "parts[0]", first.codes.device);
        const FormatInfo format = info(part.format);
        if (format.scaling == Scaling::tile && part.rows() > 0 && rows % format.block != 0) {
            fail(name, " would start at row ", rows, ", but ", format.name,
                 " parts must start at a multiple of ", format.block,
                 ", as that many rows share their scales: put the ragged part last, or pad it");
        }
        rows += part.rows();
    }
    return rows;
}

bool has_zero_points(std::span<const ConstQuantizedView> parts) {
    return std::any_of(parts.begin(), parts.end(),
                       [](const auto& q) { return is_given(q.zero_points); });
}

void check_quantized_out(const QuantizedView& out, Format format, int64_t rows, int64_t cols,
                         int64_t global_scales, Device device, bool with_zero_points) {
    check_quantized(out);
    if (out.format != format || out.rows() != rows || out.cols() != cols) {
        fail("out is ", info(out.format).name, " ", shape_text(out.rows(), out.cols()),
             ", but must be ", info(format).name, " ", shape_text(rows, cols));
    }
    if (has_float_scales(format)) check_matrix("out.scales", out.scales, {DType::f32});
    check_shape("out.global_scale", out.global_scale, 1, global_scales);
    check_matrix("out.global_scale", out.global_scale, {DType::f32});
    check_device("out", out.codes.device, "the input", device);
    check_writable("out.codes", out.codes);
    check_writable("out.scales", out.scales);
    if (is_given(out.zero_points) != with_zero_points)
        fail("out.zero_points must be ", with_zero_points ? "given" : "empty",
             ", as the input's are");
    check_writable("out.zero_points", out.zero_points);
    check_writable("out.global_scale", out.global_scale);
}

void check_bytes(const char* name, std::span<const std::byte> bytes, std::size_t needed) {
    if (bytes.size() < needed) fail(name, " has ", bytes.size(), " bytes, but needs ", needed);
    if (needed > 0 && (!bytes.data() || address(bytes.data()) % 16 != 0)) {
        fail(name, " is at address ", static_cast<const void*>(bytes.data()),
             ", but must be at a multiple of 16 that is not null");
    }
}

std::size_t run_if_ready(const Steps& steps, std::span<const std::byte> workspace,
                         const Queue& queue) {
    if (workspace.empty() && steps.workspace_bytes() > 0) return steps.workspace_bytes();
    check_bytes("workspace", workspace, steps.workspace_bytes());
    steps.run(queue);
    return 0;
}

}  // namespace detail
}  // namespace tilewright
