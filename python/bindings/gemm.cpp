// The tables, and the operations on canonical data.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "tilewright/gemm.hpp"

#include "api/checks.hpp"

#include "api/internal.hpp"
#include "views.hpp"

namespace nb = nanobind;
using namespace tilewright;
using namespace tilewright::bindings;

namespace {

/// CUDA's allocator fails while torch's cache holds the free memory. The current stream, for which
/// torch allocates, is the one that every call is given.
void* allocate_from_torch(std::size_t bytes, Device device) {
    const nb::gil_scoped_acquire lock;
    const nb::object allocate = nb::module_::import_("torch.cuda").attr("caching_allocator_alloc");
    return pointer(nb::cast<Address>(allocate(bytes, device.gpu)));
}

// NOLINTNEXTLINE(bugprone-exception-escape): torch takes back what it gave
void release_to_torch(void* data, Device) noexcept {
    const nb::gil_scoped_acquire lock;
    nb::module_::import_("torch.cuda")
        .attr("caching_allocator_delete")(reinterpret_cast<Address>(data));
}

void bind_tables(nb::module_& gemm) {
    nb::dict dtypes;
    for (int i = 0; i < detail::dtype_count; ++i) dtypes[info(DType(i)).name] = i;
    gemm.attr("dtypes") = dtypes;
    nb::list formats;
    for (int i = 0; i <= int(Format::nvfp4x2); ++i) {
        const detail::FormatInfo format = info(Format(i));
        formats.append(nb::make_tuple(format.name, info(format.element).name,
                                      info(format.element).bits, info(format.scale).name,
                                      int(format.scaling), detail::depth_multiple(Format(i)),
                                      format.block));
    }
    gemm.attr("formats") = formats;
    gemm.attr("stored_formats") = detail::format_count;
    gemm.def("parse_format", [](std::string_view name) { return int(parse_format(name)); });
    gemm.def("stored_shapes", [](const char* name, int id, int64_t rows, int64_t cols) {
        detail::check_weight_shape(name, Format(id), rows, cols);
        const auto [scale_rows, scale_cols] = detail::scale_shape(Format(id), rows, cols);
        return std::tuple(std::tuple(rows, detail::code_cols(Format(id), cols)),
                          std::tuple(scale_rows, scale_cols));
    });
    gemm.def("has_gpu", [] { return default_device().is_gpu(); });
}

}  // namespace

void bind_linear(nb::module_& gemm);
void bind_matmul(nb::module_& gemm);
void bind_moe(nb::module_& gemm);

void bind_gemm(nb::module_& module) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    nb::module_ gemm = module.def_submodule("gemm");
    detail::gpu::allocator = {allocate_from_torch, release_to_torch};
    bind_tables(gemm);
    gemm.def(
        "quantize",
        [](const RawMatrix& w, const RawQuantized& out, std::optional<std::string_view> rounding,
           std::optional<float> global_scale, Address stream) {
            QuantizeOptions options{.global_scale = global_scale};
            if (rounding) options.rounding = detail::parse_rounding(*rounding);
            quantize_into(view(w), view(out), options, stream_of(stream));
        },
        nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), Unlocked());
    gemm.def("check_parts", [](const std::vector<RawQuantized>& parts) {
        return detail::check_parts(views(parts));
    });
    gemm.def(
        "concat",
        [](const std::vector<RawQuantized>& parts, const RawQuantized& out, Address stream) {
            concat_into(views(parts), view(out), stream_of(stream));
        },
        Unlocked());
    gemm.def(
        "dequantize",
        [](const RawQuantized& q, const std::optional<RawMatrix>& divisors, const RawMatrix& out,
           Address stream) {
            detail::dequantize_dividing(view(q), divisors ? view(*divisors) : MatrixView{},
                                        view(out), stream_of(stream));
        },
        nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), Unlocked());
    gemm.def(
        "check_values",
        [](const RawQuantized& raw, Address stream) {
            const ConstQuantizedView q = view(raw);
            detail::check_quantized(q);
            detail::survey(q, {q.codes.device, stream_of(stream)});
        },
        Unlocked());
    bind_linear(gemm);
    bind_matmul(gemm);
    bind_moe(gemm);
}
