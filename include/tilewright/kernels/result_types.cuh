// bf16, f16 or f32, chosen once for a whole run of a result's elements.
#pragma once

#include <cuda_fp16.h>

#include "tilewright/atom/scalar.cuh"

namespace tilewright::detail {

/// Calls visit<type, Bits>(), where Bits is the unsigned integer of that size.
template <class Visit>
TILEWRIGHT_DEVICE void visit_result_type(DType type, Visit visit) {
    if (type == DType::f32) return visit.template operator()<DType::f32, uint32_t>();
    if (type == DType::bf16) return visit.template operator()<DType::bf16, uint16_t>();
    visit.template operator()<DType::f16, uint16_t>();
}

template <DType type>
TILEWRIGHT_DEVICE float result_value(uint32_t bits) {
    if (type == DType::f16) return __half2float(__ushort_as_half(bits));
    return bit_cast<float>(type == DType::f32 ? bits : bits << 16);
}

template <DType type>
TILEWRIGHT_DEVICE uint32_t result_bits(float value) {
    return type == DType::f32 ? bit_cast<uint32_t>(value) : round_pair<type>(value, 0);
}

}  // namespace tilewright::detail
