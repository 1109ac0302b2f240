// Grouped products: rows offsets[e] to offsets[e + 1] of x meet expert e's weights.
//
// Offsets stay on the device and cannot be checked, so each is clamped to M and raised to those
// before it. Rows that then belong to no expert become zeros.
#pragma once

#include "tilewright/kernels/reference/panels.hpp"

namespace tilewright::detail {

inline constexpr int max_experts = 1024;

/// The shared memory in which a CTA numbers the experts' tiles.
TILEWRIGHT_CONSTEXPR int expert_table_bytes(int experts) {
    return experts > 0 ? (experts + 1) * 8 : 0;
}

struct Experts {
    const int32_t* offsets = nullptr;  ///< count + 1 of them
    int64_t offset_stride = 1;
    int count = 0;      ///< 0 for a dense layer
    int64_t bytes = 0;  ///< from one expert's packed weights to the next

    /// Read past L1, which may have what an earlier call saw if this one has not waited for it.
    TILEWRIGHT_HOST_DEVICE int clamped(int index, int tokens) const {
        const int offset = static_cast<const volatile int32_t*>(offsets)[index * offset_stride];
        return lesser(greater(offset, 0), tokens);
    }

    /// -1 if the token has none.
    TILEWRIGHT_HOST_DEVICE int expert_of(int token) const {
        for (int index = 0; count > 0 && index <= count; ++index) {
            if (offsets[index * offset_stride] > token) return index - 1;
        }
        return count > 0 ? -1 : 0;
    }

    TILEWRIGHT_HOST_DEVICE bool has_expert(int token) const {
        const bool is_inside =
            count == 0 || (offsets[0] <= token && token < offsets[count * offset_stride]);
        return is_inside || expert_of(token) >= 0;
    }

    template <class T>
    TILEWRIGHT_HOST_DEVICE T* of(int expert, T* first) const {
        return reinterpret_cast<T*>(reinterpret_cast<char*>(first) + expert * bytes);
    }
    TILEWRIGHT_HOST_DEVICE Panels of(int expert, Panels first) const {
        first.global_scales = of(expert, first.global_scales);
        first.words = of(expert, first.words);
        return first;
    }
};

}  // namespace tilewright::detail
