// The extension module. It sees pointers, strides and stream handles, and never libtorch.
#include <nanobind/nanobind.h>

#include "tilewright/target/error.hpp"

namespace nb = nanobind;

__attribute__((weak)) void bind_tile(nb::module_& module);
__attribute__((weak)) void bind_gemm(nb::module_& module);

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
    nb::register_exception_translator(translate);
    if (bind_tile) bind_tile(module);
    if (bind_gemm) bind_gemm(module);
}
