// Tuning files.
#include "api/internal.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "tilewright/gemm/tuning.hpp"

namespace nb = nanobind;
using namespace tilewright;

void bind_tuning(nb::module_& module) {
    nb::module_ tuning = module.def_submodule("tuning");
    tuning.attr("version") = detail::tuning_version;
    tuning.def("load", load_tuning);
    tuning.def("forget", forget_tuning);
    tuning.def("device_kind", [](int gpu) { return detail::device_kind({gpu}); });
}
