// The table of families. The first that serves a product runs it.
#pragma once

#include "gemm/family.hpp"
#include "gemm/operands.hpp"

namespace tilewright::detail {

// clang-format off
namespace cpu { extern const Family family; }
namespace exact { extern const Family family; }
namespace sm100 { extern const Family family; }
namespace sm100_dequant { extern const Family family; }
namespace sm120 { extern const Family family; }
namespace sm90 { extern const Family family; }
namespace sm90_gemm { extern const Family family; }
namespace sm80 { extern const Family family; }
namespace sm80_gemm { extern const Family family; }
// clang-format on

inline constexpr const Family* families[] = {
    &cpu::family,  &exact::family,     &sm100::family, &sm100_dequant::family, &sm120::family,
    &sm90::family, &sm90_gemm::family, &sm80::family,  &sm80_gemm::family};

/// The instance for a row of a family's operand types and a row of its tiles, if that file of
/// kernels.cu.in has it.
template <int part>
const void* kernel_in_part(std::string_view family, int types, int shape);

}  // namespace tilewright::detail
