// The general GEMM.
#include "tilewright/gemm/matmul.hpp"

#include "api/internal.hpp"
#include "views.hpp"

namespace nb = nanobind;
using namespace nb::literals;
using namespace tilewright;
using namespace tilewright::bindings;

namespace {

/// Throws what `matmul_into` would, and returns the bytes of workspace that it needs.
std::size_t check_matmul(const RawQuantized& a, const RawQuantized& b, const RawMatrix& out,
                         const MatmulOptions& options) {
    const std::size_t needed = matmul_workspace_bytes(view(a), view(b), options);
    detail::check_product_out(detail::describe_matmul(view(a), view(b), options), view(out),
                              options);
    return needed;
}

std::size_t run_matmul(const RawQuantized& a, const RawQuantized& b, const RawMatrix& out,
                       const MatmulOptions& options, Address stream) {
    return detail::matmul_if_ready(view(a), view(b), view(out), options, stream_of(stream));
}

}  // namespace

void bind_matmul(nb::module_& gemm) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    nb::class_<MatmulBatch>(gemm, "MatmulBatch")
        .def(nb::init<int64_t, int64_t, int64_t, int64_t, int64_t>(), nb::kw_only(), "count"_a,
             "a_stride"_a, "b_stride"_a, "c_stride"_a, "out_stride"_a);
    bind_options<MatmulOptions>(gemm, "MatmulOptions")
        .def(nb::init<const MatmulOptions&>())
        .def_rw("alpha", &MatmulOptions::alpha)
        .def_rw("device_alpha", &MatmulOptions::device_alpha)
        .def_rw("beta", &MatmulOptions::beta)
        .def_rw("c", &MatmulOptions::c)
        .def_rw("tf32", &MatmulOptions::tf32)
        .def_rw("batch", &MatmulOptions::batch);
    gemm.def("check_matmul", check_matmul, Unlocked());
    gemm.def("matmul", run_matmul, Unlocked());
}
