#include "machine/tensor_map.hpp"

#include <algorithm>

#include "machine/address.hpp"

namespace tilewright::sim {

int TensorMap::element_bits() const {
    constexpr int bits[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6};
    return bits[type];
}

const char* TensorMap::broken_rule() const {
    if (rank < 1 || rank > max_rank) return "the rank must be 1 to 5";
    if (type > u6_padded || swizzle_mode > w128_atom64) return "unknown data type or swizzle";
    const bool padded = type >= u4_padded;
    const uint64_t alignment = padded ? 32 : 16;
    if (address % alignment) return "the address must be a multiple of 16 (32 for padded types)";
    uint64_t box_bytes = padded ? box[0] : box[0] * element_bits() / 8;
    if (box[0] * element_bits() % 128 != 0) return "boxDim[0] must be a multiple of 16 bytes";
    if (swizzle_mode != none && box_bytes > swizzle_width()) {
        return "boxDim[0] must not be wider than the swizzle";
    }
    for (int i = 0; i < rank; ++i) {
        if (box[i] < 1 || box[i] > 256) return "every boxDim must be 1 to 256";
        if (element_strides[i] < 1 || element_strides[i] > 8)
            return "elementStrides must be 1 to 8";
        if (i == 0) continue;
        if (strides[i - 1] % alignment || strides[i - 1] >> 40) {
            return "globalStrides must be multiples of 16 (32 for padded types) below 2^40";
        }
        box_bytes *= (box[i] + element_strides[i] - 1) / element_strides[i];
    }
    if (box_bytes > 228 * 1024) return "the box must fit in shared memory";
    if (fills_with_nan && (type < f16 || type >= u4_dense)) return "NaN fill needs a float type";
    if (type == u4_dense && last_indices[0] % 2 == 0) return "globalDim[0] must be even";
    if (padded && (box[0] != 128 || last_indices[0] % 128 != 127)) {
        return "a padded type needs boxDim[0] = 128 and a globalDim[0] that 128 divides";
    }
    if (padded && swizzle_mode != none && swizzle_mode != w128 && swizzle_mode != w128_atom32) {
        return "a padded type needs no swizzle, 128B or 128B_ATOM_32B";
    }
    return nullptr;
}

std::vector<TensorMap::Piece> TensorMap::pieces(const int32_t* corner, uint32_t start) const {
    const int bits = element_bits();
    const int64_t size = type >= u4_padded ? 2 * bits : 16;
    const int64_t row_bytes = (last_indices[0] + int64_t{1}) * bits / 8;
    const int64_t first_byte = int64_t{corner[0]} * bits / 8;
    const uint32_t per_row = box[0] * bits / 8 / size;
    const uint32_t pitch = swizzle_mode == none ? 16 * per_row : swizzle_width();
    const uint32_t atom = swizzle_mode == w128_atom32 ? 32 : swizzle_mode == w128_atom64 ? 64 : 16;
    uint32_t counts[max_rank] = {}, rows = 1;
    for (int i = 1; i < rank; ++i) {
        rows *= counts[i] = (box[i] + element_strides[i] - 1) / element_strides[i];
    }

    std::vector<Piece> result;
    result.reserve(rows * per_row);
    for (uint32_t row = 0; row < rows; ++row) {
        uint64_t global = address;
        bool row_inside = true;
        for (uint32_t i = 1, rest = row; i < rank; rest /= counts[i++]) {
            const int64_t index = int64_t{corner[i]} + rest % counts[i] * element_strides[i];
            row_inside &= index >= 0 && index <= last_indices[i];
            global += index * strides[i - 1];
        }
        for (uint32_t i = 0; i < per_row; ++i) {
            const int64_t byte = first_byte + i * size;
            const int64_t inside =
                row_inside && byte >= 0 ? std::clamp<int64_t>(row_bytes - byte, 0, size) : 0;
            result.push_back({global + byte,
                              swizzle(start + row * pitch + 16 * i, swizzle_width(), atom),
                              uint8_t(size), uint8_t(inside)});
        }
    }
    return result;
}

}  // namespace tilewright::sim
