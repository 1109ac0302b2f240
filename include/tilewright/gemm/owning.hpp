// The operations again, allocating their results. These synchronize when they free memory, so a
// server's hot path uses the `_into` forms.
#pragma once

#include <initializer_list>
#include <memory>

#include "tilewright/gemm/linear.hpp"

namespace tilewright {

/// The first GPU if this build has GPU code and the machine has one, else the CPU.
Device default_device();

/// Uninitialized bytes on a device.
class Buffer {
public:
    Buffer(std::size_t bytes, Device device);
    std::span<std::byte> bytes() const { return {data_.get(), size_}; }

private:
    struct Release {
        Device device;
        void operator()(std::byte* data) const;
    };
    std::unique_ptr<std::byte, Release> data_;
    std::size_t size_;
};

/// A row-major matrix.
class Matrix {
public:
    Matrix(DType type, int64_t rows, int64_t cols, Device device = {});
    const MatrixView& view() const { return view_; }
    operator ConstMatrixView() const { return view_; }

private:
    Buffer buffer_;
    MatrixView view_;
};

class Quantized {
public:
    Quantized(Format format, int64_t rows, int64_t cols, Device device = {},
              bool scale_per_row = false, bool has_zero_points = false);
    QuantizedView view() const {
        return {format_, codes_.view(), scales_.view(), global_.view(), zero_points_.view()};
    }
    operator ConstQuantizedView() const { return view(); }

private:
    Format format_;
    Matrix codes_, scales_, global_, zero_points_;
};

class Packed {
public:
    explicit Packed(const ConstQuantizedView& q, const PackOptions& options = {},
                    Stream stream = nullptr);
    explicit Packed(std::span<const ConstQuantizedView> experts, const PackOptions& options = {},
                    Stream stream = nullptr);
    const PackedView& view() const { return view_; }
    PackedView& view() { return view_; }
    operator const PackedView&() const { return view_; }

private:
    Buffer buffer_;
    PackedView view_;
};

/// A copy of a matrix with that type, on that device. Synchronizes the stream.
Matrix convert(const ConstMatrixView& from, DType type, Device device, Stream stream = nullptr);

Quantized quantize(const ConstMatrixView& w, Format format, const QuantizeOptions& options = {},
                   Stream stream = nullptr);
Matrix dequantize(const ConstQuantizedView& q, Stream stream = nullptr);
Quantized concat(std::span<const ConstQuantizedView> parts, Stream stream = nullptr);
inline Quantized concat(std::initializer_list<ConstQuantizedView> parts, Stream stream = nullptr) {
    return concat(std::span(parts.begin(), parts.size()), stream);
}
inline Packed pack(const ConstQuantizedView& q, const PackOptions& options = {},
                   Stream stream = nullptr) {
    return Packed(q, options, stream);
}
inline Packed pack(std::span<const ConstQuantizedView> experts, const PackOptions& options = {},
                   Stream stream = nullptr) {
    return Packed(experts, options, stream);
}
Quantized unpack(const PackedView& w, Stream stream = nullptr);

/// Allocates y, and the workspace unless `options` has one.
Matrix linear(const Input& x, const PackedView& w, const LinearOptions& options = {},
              Stream stream = nullptr);

}  // namespace tilewright
