// The C interface's strings and structs as those of C++.
#pragma once

#include <charconv>

#include "api/checks.hpp"
#include "tilewright/gemm.hpp"
#include "tilewright/tilewright.h"

namespace tilewright::detail::c {

template <class T>
T* required(const char* name, T* pointer) {
    if (!pointer) fail(name, " is NULL, but must be given");
    return pointer;
}

inline DType dtype(const char* text) {
    constexpr std::pair<std::string_view, const char*> torch_names[] = {
        {"bfloat16", "bf16"}, {"float16", "f16"}, {"float32", "f32"},
        {"float64", "f64"},   {"int8", "s8"},     {"uint8", "u8"},
        {"int32", "s32"},     {"int64", "s64"},   {"float8_e4m3fn", "e4m3"}};
    for (const auto& [theirs, ours] : torch_names) text = text && text == theirs ? ours : text;
    const char* names[dtype_count];
    for (int i = 0; i < dtype_count; ++i) names[i] = info(DType(i)).name;
    return DType(choice("dtype", required("dtype", text), names));
}

inline Device device(const char* text) {
    const std::string_view name = required("device", text);
    if (name == "cpu") return Device::cpu();
    uint16_t ordinal = 0;
    if (name.starts_with("cuda:")) {
        const auto [end, error] = std::from_chars(text + 5, text + name.size(), ordinal);
        if (error == std::errc() && !*end) return Device::cuda(ordinal);
    }
    fail("device is ", detail::quoted(name), ", but must be cpu, or a GPU such as cuda:0");
}

inline ScaleLayout scale_layout(const char* what, const char* text) {
    constexpr const char* names[] = {"row_major", "128x4"};
    return text && choice(what, text, names) ? ScaleLayout::tiled_128x4 : ScaleLayout::strided;
}

/// The tensor's own memory, whether of values or of codes.
inline MatrixView storage(const char* name, const tw_tensor& t) try {
    const int64_t step = t.col_stride ? t.col_stride : 1;
    const int64_t pitch = t.row_stride ? t.row_stride : int64_t(uint64_t(t.cols) * uint64_t(step));
    return {t.data, dtype(t.dtype), t.rows, t.cols, device(t.device), pitch, step};
} catch (const Error& error) {
    fail(name, "'s ", error.what());
}

inline MatrixView matrix(const char* name, const tw_tensor* t) {
    if (required(name, t)->format || t->scales || t->global_scale || t->zero_points)
        fail(name, t->format ? " must not have a format" : " has scales, but no format");
    return storage(name, *t);
}

/// C++ may take a matrix without data for an absent one.
inline MatrixView maybe(const char* name, const tw_tensor* t) {
    if (t && !t->data && t->rows && t->cols) fail(name, " is given, but its data is NULL");
    return t ? matrix(name, t) : MatrixView{};
}

inline QuantizedView quantized(const char* name, const tw_tensor* t) {
    if (!required(name, t)->format) fail(name, " has no format, but must be quantized");
    return {parse_format(t->format), storage(name, *t), maybe("scales", t->scales),
            maybe("global_scale", t->global_scale), maybe("zero_points", t->zero_points)};
}

template <class Operand = Input>
Operand either(const char* name, const tw_tensor* t) {
    return required(name, t)->format ? Operand(quantized(name, t)) : Operand(matrix(name, t));
}

inline PackOptions pack_options(const tw_pack_options* o) {
    constexpr const char* sparsities[] = {"none", "2:4"};
    PackOptions own;
    if (o && o->activations) own.activations = parse_format(o->activations);
    if (o && o->sparsity) own.sparsity = Sparsity(choice("sparsity", o->sparsity, sparsities));
    return own;
}

template <class Options>
Options layer_options(const tw_layer_options& o) {
    constexpr const char* names[] = {"none",  "gelu",   "gelu_tanh", "silu",      "relu",
                                     "relu2", "swiglu", "geglu",     "geglu_tanh"};
    Options own{.fast_accumulation = o.fast_accumulation, .batch_invariant = o.batch_invariant};
    if (o.activation) own.activation = Activation(choice("activation", o.activation, names));
    own.gate = {o.gate_interleaved, o.gate_alpha != 0 ? o.gate_alpha : Gate{}.alpha, o.gate_offset,
                o.gate_limit != 0 ? o.gate_limit : Gate{}.limit, o.gate_limits_output};
    return own;
}

}  // namespace tilewright::detail::c
