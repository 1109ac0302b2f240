// The allocating forms of the operations.
#include "tilewright/gemm/owning.hpp"

#include <new>

#include "api/checks.hpp"
#include "api/internal.hpp"
#include "tilewright/gemm/matmul.hpp"
#include "tilewright/gemm/moe.hpp"

namespace tilewright {

using namespace detail;

namespace {

constexpr std::align_val_t host_alignment{64};

std::size_t matrix_bytes(DType type, int64_t rows, int64_t cols) {
    if (rows < 0 || cols < 0 || double(rows) * double(cols) > 0x1p56) {
        fail("a matrix has shape ", shape_text(rows, cols), ", but must have 0 to 2^56 elements");
    }
    return ceil_div(rows * cols * info(type).bits, 8);
}

std::size_t stack_bytes(std::span<const ConstQuantizedView> parts, const PackOptions& options) {
    if (parts.empty()) return 0;
    const ConstQuantizedView& q = parts[0];
    return parts.size() * packed_bytes(q.format, q.rows(), q.cols(), q.codes.device, options);
}

/// Checks before the first member is allocated.
Format checked_format(Format format, int64_t rows, int64_t cols) {
    check_weight_shape("w", format, rows, cols);
    return format;
}

/// Calls run(options) with a workspace of so many bytes, unless they have one.
template <class Options, class Run>
void with_workspace(Options options, std::size_t bytes, const Queue& queue, Run run) {
    const Buffer scratch(options.workspace.empty() ? bytes : 0, queue.device);
    if (options.workspace.empty()) options.workspace = scratch.bytes();
    run(options);
    if (!scratch.bytes().empty()) queue.finish();
}

}  // namespace

Device default_device() { return gpu::device_count() > 0 ? Device::cuda(0) : Device::cpu(); }

Buffer::Buffer(std::size_t bytes, Device device) : data_(nullptr, Release{device}), size_(bytes) {
    if (bytes == 0) return;
    data_.reset(static_cast<std::byte*>(device.is_gpu() ? gpu::allocator.allocate(bytes, device) :
                                                        operator new(bytes, host_alignment)));
}

void Buffer::Release::operator()(std::byte* data) const {
    device.is_gpu() ? gpu::allocator.release(data, device) : operator delete(data, host_alignment);
}

Matrix::Matrix(DType type, int64_t rows, int64_t cols, Device device)
    : buffer_(matrix_bytes(type, rows, cols), device),
      view_{buffer_.bytes().data(), type, rows, cols, device} {}

Quantized::Quantized(Format format, int64_t rows, int64_t cols, Device device, bool scale_per_row,
                     bool has_zero_points)
    : format_(checked_format(format, rows, cols)),
      codes_(code_type(format), rows, code_cols(format, cols), device),
      scales_(info(format).scale, scale_shape(format, rows, cols).row,
              scale_shape(format, rows, cols).col, device),
      global_(DType::f32, 1, scale_per_row ? rows : 1, device),
      zero_points_(DType::u8, has_zero_points ? rows : 0, has_zero_points ? scales_.view().cols : 0,
                   device) {}

Packed::Packed(const ConstQuantizedView& q, const PackOptions& options, Stream stream)
    : buffer_(stack_bytes({&q, 1}, options), q.codes.device),
      view_(pack_into(q, buffer_.bytes(), options, stream)) {}

Packed::Packed(std::span<const ConstQuantizedView> experts, const PackOptions& options,
               Stream stream)
    : buffer_(stack_bytes(experts, options), experts.empty() ? Device{} : experts[0].codes.device),
      view_(pack_into(experts, buffer_.bytes(), options, stream)) {}

Matrix convert(const ConstMatrixView& from, DType type, Device device, Stream stream) {
    Matrix dense(type, from.rows, from.cols, from.device);
    convert_into(from, dense.view(), stream);
    Queue{from.device, stream}.finish();
    if (device == from.device) return dense;
    Matrix moved(type, from.rows, from.cols, device);
    Queue{from.device.is_gpu() ? from.device : device, stream}.copy(
        moved.view().data, dense.view().data, matrix_bytes(type, from.rows, from.cols));
    return moved;
}

Quantized quantize(const ConstMatrixView& w, Format format, const QuantizeOptions& options,
                   Stream stream) {
    Quantized q(format, w.rows, w.cols, w.device);
    quantize_into(w, q.view(), options, stream);
    return q;
}

Matrix dequantize(const ConstQuantizedView& q, Stream stream) {
    Matrix values(DType::f32, q.rows(), q.cols(), q.codes.device);
    dequantize_into(q, values.view(), stream);
    return values;
}

Quantized concat(std::span<const ConstQuantizedView> parts, Stream stream) {
    const int64_t rows = check_parts(parts);
    Quantized whole(parts[0].format, rows, parts[0].cols(), parts[0].codes.device, true,
                    has_zero_points(parts));
    concat_into(parts, whole.view(), stream);
    return whole;
}

Quantized unpack(const PackedView& w, Stream stream) {
    Quantized q(w.format, w.rows, w.cols, w.device, w.scale_per_row, w.has_zero_points);
    unpack_into(w, q.view(), stream);
    return q;
}

Matrix linear(const Input& x, const PackedView& w, const LinearOptions& options, Stream stream) {
    const std::size_t needed = workspace_bytes(x, w, options);
    Matrix y(x.quantized ? DType::bf16 : x.plain.type, x.rows(), output_cols(w, options), w.device);
    with_workspace(options, needed, {w.device, stream},
                   [&](const auto& own) { linear_into(x, w, y.view(), own, stream); });
    return y;
}

Matrix matmul(const Input& a, const Input& b, DType out_type, const MatmulOptions& options,
              Stream stream) {
    const std::size_t needed = matmul_workspace_bytes(a, b, options);
    const int64_t m = a.rows(), n = b.rows();
    if (options.batch.out_stride != 0 && options.batch.out_stride != m * n) {
        fail("batch.out_stride is ", options.batch.out_stride, ", but matmul stacks its results ",
             m * n, " apart: leave it 0, or call matmul_into");
    }
    Matrix out(out_type, options.batch.count * m, n, a.device());
    with_workspace(options, needed, {a.device(), stream}, [&](MatmulOptions own) {
        own.batch.out_stride = m * n;
        matmul_into(a, b, sub_matrix(out.view(), 0, 0, m, n), own, stream);
    });
    return out;
}

Matrix moe(const ConstMatrixView& x, const MoeWeights& w, const MoeRouting& routing,
           const MoeOptions& options, Stream stream) {
    const std::size_t needed = moe_workspace_bytes(x, w, routing, options);
    Matrix y(x.type, x.rows, w.down.rows, x.device);
    with_workspace(options, needed, {x.device, stream},
                   [&](const auto& own) { moe_into(x, w, routing, y.view(), own, stream); });
    return y;
}

}  // namespace tilewright
