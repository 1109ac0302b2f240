// Packing, `linear` and `explain`.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>

#include "api/internal.hpp"
#include "packed.hpp"

namespace nb = nanobind;
using namespace nb::literals;
using namespace tilewright;
using namespace tilewright::bindings;

namespace {

using RawOperand = std::variant<RawMatrix, RawQuantized>;

int id_of(std::optional<Format> format) { return format ? int(*format) : -1; }

template <class Operand>
Operand operand(const RawOperand& raw) {
    return std::visit([](const auto& either) { return Operand(view(either)); }, raw);
}

/// Returns 0, or without running, the bytes of workspace that the call lacks.
std::size_t run_linear(const RawOperand& raw_x, const PackedView& w, const RawOperand& raw_y,
                       const LinearOptions& options, Address stream) {
    return detail::linear_if_ready(operand<Input>(raw_x), w, operand<Output>(raw_y), options,
                                   stream_of(stream));
}

void pack_parts(const std::vector<RawQuantized>& parts, PackedView& out, Address stream) {
    out.experts > 0 ? repack(views(parts), out, stream_of(stream))
                    : repack(view(parts.at(0)), out, stream_of(stream));
}

void unpack_part(const PackedView& w, int expert, const RawQuantized& out, Address stream) {
    unpack_into(w.experts > 0 ? w.expert(expert) : w, view(out), stream_of(stream));
}

nb::tuple as_tuple(const Explanation& explanation) {
    nb::list candidates;
    for (const Candidate& c : explanation.candidates) {
        candidates.append(nb::make_tuple(c.config, c.summary, c.instruction, c.shared_bytes,
                                         c.workspace_bytes, c.estimated_us));
    }
    return nb::make_tuple(explanation.target, explanation.reason, candidates);
}

void bind_arguments(nb::module_& gemm) {
    nb::class_<PackedView>(gemm, "PackedView")
        .def("__init__", make_packed_view, "data"_a, "gpu"_a, "format"_a, "rows"_a, "cols"_a,
             "activations"_a, "experts"_a, "sparsity"_a, "was_written"_a)
        .def_ro("rows", &PackedView::rows)
        .def_ro("was_written", &PackedView::was_written)
        .def_rw("scale_per_row", &PackedView::scale_per_row)
        .def_rw("has_zero_points", &PackedView::has_zero_points);
    nb::enum_<Activation>(gemm, "Activation")
        .value("none", Activation::none)
        .value("gelu", Activation::gelu)
        .value("gelu_tanh", Activation::gelu_tanh)
        .value("silu", Activation::silu)
        .value("relu", Activation::relu)
        .value("relu2", Activation::relu2)
        .value("swiglu", Activation::swiglu)
        .value("geglu", Activation::geglu)
        .value("geglu_tanh", Activation::geglu_tanh);
    nb::class_<Gate>(gemm, "Gate")
        .def(nb::init<>())
        .def_rw("interleaved", &Gate::interleaved)
        .def_rw("alpha", &Gate::alpha)
        .def_rw("offset", &Gate::offset)
        .def_rw("limit", &Gate::limit)
        .def_rw("limits_output", &Gate::limits_output);
    nb::class_<RmsNorm>(gemm, "RmsNorm")
        .def(nb::init<ConstMatrixView, float>(), "weight"_a, "eps"_a);
    bind_layer_options<LinearOptions>(gemm, "LinearOptions")
        .def_rw("bias", &LinearOptions::bias)
        .def_rw("residual", &LinearOptions::residual)
        .def_rw("offsets", &LinearOptions::offsets)
        .def_rw("input_scale", &LinearOptions::input_scale)
        .def_rw("config", &LinearOptions::config)
        .def_rw("norm", &LinearOptions::norm);
    nb::class_<ExplainOptions>(gemm, "ExplainOptions")
        .def(nb::init<>())
        .def_prop_rw(
            "activations", [](const ExplainOptions& options) { return id_of(options.activations); },
            [](ExplainOptions& options, int id) { options.activations = maybe_format(id); })
        .def_rw("target", &ExplainOptions::target)
        .def_rw("sm_count", &ExplainOptions::sm_count)
        .def_rw("config", &ExplainOptions::config);
}

}  // namespace

void bind_linear(nb::module_& gemm) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    bind_arguments(gemm);
    gemm.def("packed_bytes",
             [](int format, int64_t rows, int64_t cols, int gpu, int activations, int sparsity) {
                 return packed_bytes(Format(format), rows, cols, {gpu},
                                     {maybe_format(activations), Sparsity(sparsity)});
             });
    gemm.def("resolve_activations", [](int format, int64_t cols, int wanted) {
        return id_of(detail::resolve_activations(Format(format), cols, Format(wanted)));
    });
    gemm.def("pack", pack_parts, Unlocked());
    gemm.def("unpack", unpack_part, Unlocked());
    gemm.attr("window_alignment") = detail::Window::alignment;
    gemm.def(
        "dequantize_packed",
        [](const PackedView& w, int expert, int64_t row, int64_t col, const RawMatrix& out,
           Address stream) {
            detail::dequantize_window(w.experts > 0 ? w.expert(expert) : w, row, col, view(out),
                                      stream_of(stream));
        },
        Unlocked());
    gemm.def("linear", run_linear, Unlocked());
    gemm.def("explain_call",
             [](const RawOperand& x, const PackedView& w, const LinearOptions& options) {
                 return as_tuple(explain(operand<Input>(x), w, options));
             });
    gemm.def("explain_shape",
             [](int64_t m, int64_t n, int64_t k, int format, const ExplainOptions& options) {
                 return as_tuple(explain(m, n, k, Format(format), options));
             });
    gemm.def("explain_matmul_shape",
             [](int64_t m, int64_t n, int64_t k, int format, const ExplainOptions& options) {
                 return as_tuple(explain_matmul(m, n, k, Format(format), options));
             });
    gemm.def("explain_matmul",
             [](const RawQuantized& a, const RawQuantized& b, const MatmulOptions& options) {
                 return as_tuple(explain_matmul(view(a), view(b), options));
             });
}
