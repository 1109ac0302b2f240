// Views arrive from Python as tuples, which _views.py makes. Options are the C++ structs, whose
// fields Python sets by name.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "tilewright/gemm.hpp"

namespace tilewright::bindings {

using Address = std::uintptr_t;
using RawMatrix = std::tuple<Address, int, int64_t, int64_t, int, int64_t, int64_t>;
using RawQuantized = std::tuple<int, RawMatrix, RawMatrix, RawMatrix, RawMatrix>;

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
    const auto& [format, codes, scales, global_scale, zero_points] = raw;
    return {Format(format), view(codes), view(scales), view(global_scale), view(zero_points)};
}

inline std::vector<ConstQuantizedView> views(const std::vector<RawQuantized>& raws) {
    std::vector<ConstQuantizedView> all;
    all.reserve(raws.size());
    for (const RawQuantized& raw : raws) all.push_back(view(raw));
    return all;
}

/// Binds a struct of options, with the fields that every call has. A view or a string in it borrows
/// from an object that Python keeps alive.
template <class Options>
nanobind::class_<Options> bind_options(nanobind::module_& gemm, const char* name) {
    return nanobind::class_<Options>(gemm, name)
        .def(nanobind::init<>())
        .def_rw("threads", &Options::threads)
        .def("set_workspace", [](Options& options, Address data, std::size_t bytes) {
            options.workspace = {pointer<std::byte>(data), bytes};
        });
}

}  // namespace tilewright::bindings

template <>
struct nanobind::detail::type_caster<tilewright::ConstMatrixView> {
    NB_TYPE_CASTER(tilewright::ConstMatrixView, const_name("RawMatrix"))

    bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
        make_caster<tilewright::bindings::RawMatrix> raw;
        if (!raw.from_python(source, flags, cleanup)) return false;
        value = tilewright::bindings::view(raw.operator tilewright::bindings::RawMatrix());
        return true;
    }

    static handle from_cpp(const Value& m, rv_policy policy, cleanup_list* cleanup) noexcept {
        const tilewright::bindings::RawMatrix raw(reinterpret_cast<std::uintptr_t>(m.data),
                                                  int(m.type), m.rows, m.cols, m.device.gpu,
                                                  m.row_stride, m.col_stride);
        return make_caster<tilewright::bindings::RawMatrix>::from_cpp(raw, policy, cleanup);
    }
};
