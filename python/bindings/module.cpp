// The extension module. It sees pointers, strides and stream handles, and never libtorch.
#include <nanobind/nanobind.h>

#include "tilewright/target/error.hpp"

namespace nb = nanobind;

void bind_tile(nb::module_& module);
void bind_dsl(nb::module_& module);
void bind_gemm(nb::module_& module);
void bind_planner(nb::module_& module);
void bind_tuning(nb::module_& module);

namespace {

void translate(const std::exception_ptr& thrown, void*) {
    using Kind = tilewright::Error::Kind;
    try {
        std::rethrow_exception(thrown);
    } catch (const tilewright::Error& error) {
        PyErr_SetString(error.kind() == Kind::value  ? PyExc_ValueError
                        : error.kind() == Kind::type ? PyExc_TypeError
                                                     : PyExc_RuntimeError,
                        error.what());
    }
}

}  // namespace

NB_MODULE(_core, module) {
    // torch's registered ops outlive the interpreter, and hold our Python modules' constants.
    nb::set_leak_warnings(false);
    nb::register_exception_translator(translate);
    bind_tile(module);
    bind_dsl(module);
    bind_gemm(module);
    bind_planner(module);
    bind_tuning(module);
}
