// The table of block-scaled formats. A weight is code x block scale x global scale.
#pragma once

#include "tilewright/format/codec.hpp"

namespace tilewright {

enum class Format { nvfp4, mxfp4 };
inline constexpr int format_count = int(Format::mxfp4) + 1;

struct FormatInfo {
    const char* name;
    DType element;
    DType scale;
    int block;  ///< elements along K that share a scale
};

TILEWRIGHT_HOST_DEVICE constexpr FormatInfo info(Format format) {
    switch (format) {  // clang-format off
        case Format::nvfp4: return {"nvfp4", DType::e2m1, DType::ue4m3, 16};
        case Format::mxfp4: return {"mxfp4", DType::e2m1, DType::ue8m0, 32};
    }  // clang-format on
    return {};
}

namespace detail {

/// MX formats scale by bare powers of two, over the whole range of fp32.
TILEWRIGHT_HOST_DEVICE constexpr bool is_mx(Format format) {
    return info(format).scale == DType::ue8m0;
}

TILEWRIGHT_HOST_DEVICE inline float decode_scale(Format format, uint32_t byte) {
    return is_mx(format) ? decode<DType::ue8m0>(byte) : decode<DType::ue4m3>(byte);
}

}  // namespace detail
}  // namespace tilewright
