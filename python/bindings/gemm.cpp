// The compiled operations. Views arrive as tuples, which _views.py makes.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "tilewright/gemm.hpp"

#include "checks.hpp"
#include "views.hpp"

namespace nb = nanobind;
using namespace tilewright;
using namespace tilewright::bindings;

namespace {

using bindings::view;

/// Format, rows, columns, whether the global scale is per row, and the order.
using PackedFacts = std::tuple<int, int64_t, int64_t, bool, int>;
using RawPacked = std::tuple<Address, int, PackedFacts>;

PackedView view(const RawPacked& raw) {
    const auto& [data, gpu, facts] = raw;
    const auto [format, rows, cols, per_row, order] = facts;
    return {pointer(data), Format(format), rows, cols, {gpu}, per_row, detail::WeightOrder(order)};
}

PackedFacts facts_of(const PackedView& w) {
    return {int(w.format), w.rows, w.cols, w.scale_per_row, int(w.order)};
}

/// Returns 0, or without running, the bytes of workspace that the call lacks.
std::size_t linear_if_ready(const RawMatrix& x, const RawPacked& w, const RawMatrix& y,
                            const std::optional<RawMatrix>& bias, std::string_view config,
                            int threads, Address stream, Address workspace, std::size_t bytes) {
    const LinearOptions options{.bias = bias ? view(*bias) : MatrixView{},
                                .workspace = {pointer<std::byte>(workspace), bytes},
                                .config = config,
                                .threads = threads};
    if (bytes == 0) {
        if (const std::size_t needed = workspace_bytes(view(x), view(w), options)) return needed;
    }
    linear_into(view(x), view(w), view(y), options, stream_of(stream));
    return 0;
}

nb::tuple as_tuple(const Explanation& explanation) {
    nb::list candidates;
    for (const Candidate& c : explanation.candidates) {
        candidates.append(nb::make_tuple(c.config, c.summary, c.instruction, c.shared_bytes,
                                         c.workspace_bytes, c.estimated_us));
    }
    return nb::make_tuple(explanation.target, explanation.reason, candidates);
}

void bind_tables(nb::module_& gemm) {
    nb::dict dtypes;
    for (int i = 0; i < dtype_count; ++i) dtypes[info(DType(i)).name] = i;
    gemm.attr("dtypes") = dtypes;
    nb::list formats;
    for (int i = 0; i < format_count; ++i) {
        const FormatInfo format = info(Format(i));
        formats.append(nb::make_tuple(format.name, info(format.element).name,
                                      info(format.element).bits, info(format.scale).name,
                                      int(format.scaling), detail::depth_multiple(Format(i))));
    }
    gemm.attr("formats") = formats;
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

void bind_gemm(nb::module_& module) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    nb::module_ gemm = module.def_submodule("gemm");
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
        [](const RawQuantized& q, const RawMatrix& out, Address stream) {
            dequantize_into(view(q), view(out), stream_of(stream));
        },
        Unlocked());
    gemm.def("packed_bytes", [](int format, int64_t rows, int64_t cols, int gpu) {
        return packed_bytes(Format(format), rows, cols, {gpu});
    });
    gemm.def(
        "pack",
        [](const RawQuantized& q, Address out, std::size_t bytes, Address stream) {
            return facts_of(
                pack_into(view(q), {pointer<std::byte>(out), bytes}, stream_of(stream)));
        },
        Unlocked());
    gemm.def(
        "repack",
        [](const RawQuantized& q, const RawPacked& out, Address stream) {
            PackedView packed = view(out);
            repack(view(q), packed, stream_of(stream));
            return facts_of(packed);
        },
        Unlocked());
    gemm.def(
        "unpack",
        [](const RawPacked& w, const RawQuantized& out, Address stream) {
            unpack_into(view(w), view(out), stream_of(stream));
        },
        Unlocked());
    gemm.def("linear", linear_if_ready, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), Unlocked());
    gemm.def("explain_call", [](const RawMatrix& x, const RawPacked& w, std::string_view config) {
        return as_tuple(explain(view(x), view(w), {.config = config}));
    });
    gemm.def("explain_shape", [](int64_t m, int64_t n, int64_t k, int format, int type,
                                 std::string_view target, int sm_count, std::string_view config) {
        return as_tuple(explain(m, n, k, Format(format), {DType(type), target, sm_count, config}));
    });
}
