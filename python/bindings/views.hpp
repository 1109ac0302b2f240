// Views arrive from Python as tuples, which _views.py makes.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "tilewright/gemm.hpp"

namespace tilewright::bindings {

using Address = std::uintptr_t;
using RawMatrix = std::tuple<Address, int, int64_t, int64_t, int, int64_t, int64_t>;
using RawQuantized = std::tuple<int, RawMatrix, RawMatrix, RawMatrix>;

template <class T = void>
T* pointer(Address address) {
    return reinterpret_cast<T*>(address);
}

inline Stream stream_of(Address handle) { return pointer<CUstream_st>(handle); }

inline MatrixView view(const RawMatrix& raw) {
    const auto [data, type, rows, cols, gpu, row_stride, col_stride] = raw;
    return {pointer(data), DType(type), rows, cols, {gpu}, row_stride, col_stride};
}

inline QuantizedView view(const RawQuantized& raw) {
    const auto& [format, codes, scales, global_scale] = raw;
    return {Format(format), view(codes), view(scales), view(global_scale)};
}

inline std::vector<ConstQuantizedView> views(const std::vector<RawQuantized>& raws) {
    std::vector<ConstQuantizedView> all;
    all.reserve(raws.size());
    for (const RawQuantized& raw : raws) all.push_back(view(raw));
    return all;
}

}  // namespace tilewright::bindings
