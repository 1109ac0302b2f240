// The allocating forms of the operations.
#include "tilewright/gemm/owning.hpp"

#include <new>

#include "allocator.hpp"
#include "call.hpp"
#include "checks.hpp"
#include "gpu/runtime.hpp"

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

}  // namespace

GpuAllocator detail::gpu_allocator{gpu::allocate, gpu::release};

Device default_device() { return gpu::device_count() > 0 ? Device::cuda(0) : Device::cpu(); }

Buffer::Buffer(std::size_t bytes, Device device) : data_(nullptr, Release{device}), size_(bytes) {
    if (bytes == 0) return;
    data_.reset(static_cast<std::byte*>(device.is_gpu() ? gpu_allocator.allocate(bytes, device) :
                                                        operator new(bytes, host_alignment)));
}

void Buffer::Release::operator()(std::byte* data) const {
    device.is_gpu() ? gpu_allocator.release(data, device) : operator delete(data, host_alignment);
}

Matrix::Matrix(DType type, int64_t rows, int64_t cols, Device device)
    : buffer_(matrix_bytes(type, rows, cols), device),
      view_{buffer_.bytes().data(), type, rows, cols, device} {}

Quantized::Quantized(Format format, int64_t rows, int64_t cols, Device device, bool scale_per_row)
    : format_(checked_format(format, rows, cols)),
      codes_(code_type(format), rows, code_cols(format, cols), device),
      scales_(info(format).scale, scale_shape(format, rows, cols).row,
              scale_shape(format, rows, cols).col, device),
      global_(DType::f32, 1, scale_per_row ? rows : 1, device) {}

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
    Quantized whole(parts[0].format, rows, parts[0].cols(), parts[0].codes.device, true);
    concat_into(parts, whole.view(), stream);
    return whole;
}

Quantized unpack(const PackedView& w, Stream stream) {
    Quantized q(w.format, w.rows, w.cols, w.device, w.scale_per_row);
    unpack_into(w, q.view(), stream);
    return q;
}

Matrix linear(const Input& x, const PackedView& w, const LinearOptions& options, Stream stream) {
    const std::size_t needed = workspace_bytes(x, w, options);
    const Buffer scratch(options.workspace.empty() ? needed : 0, w.device);
    LinearOptions supplied = options;
    if (options.workspace.empty()) supplied.workspace = scratch.bytes();
    Matrix y(natural_type(x), x.rows(), output_cols(w, options), w.device);
    linear_into(x, w, y.view(), supplied, stream);
    if (!scratch.bytes().empty()) Queue{w.device, stream}.finish();
    return y;
}

}  // namespace tilewright
