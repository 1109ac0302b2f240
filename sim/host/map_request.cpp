#include "host/map_request.hpp"

#include <algorithm>
#include <cstring>

#include "host/abi.hpp"
#include "machine/tensor_map.hpp"

namespace tilewright::sim {

void refuse_map(const char* rule) {
    throw Failure{invalid_value, std::string("cuTensorMapEncodeTiled: ") + rule};
}

void MapRequest::encode(const Gpu& gpu, void* result) const {
    if (!extents || !box || !element_strides || (rank > 1 && !strides))
        refuse_map("an array is null");
    const auto narrow = [](unsigned value) { return uint8_t(std::min(value, 255U)); };
    TensorMap map{.address = reinterpret_cast<uint64_t>(address),
                  .rank = narrow(rank),
                  .type = TensorMap::Type(narrow(type)),
                  .swizzle_mode = TensorMap::Swizzle(narrow(swizzle_mode)),
                  .fills_with_nan = fill != 0};
    for (unsigned i = 0; i < rank && rank <= TensorMap::max_rank; ++i) {
        if ((extents[i] - 1) >> 32) refuse_map("every globalDim must be 1 to 2^32");
        map.last_indices[i] = extents[i] - 1;
        map.box[i] = box[i];
        map.element_strides[i] = narrow(element_strides[i]);
        if (i > 0) map.strides[i - 1] = strides[i - 1];
    }
    if (const char* rule = map.broken_rule()) refuse_map(rule);
    const bool needs_blackwell =
        map.type >= TensorMap::u4_dense || map.swizzle_mode > TensorMap::w128;
    if (gpu.capability < (needs_blackwell ? 100 : 90)) {
        refuse_map("the simulated GPU does not have this kind of tensor map");
    }
    // As the faulty drivers do, so that a program can test that it clears the bit.
    if (gpu.capability >= 100) map.patched_by_libraries = 1 << 21;
    std::memset(result, 0, 128);
    std::memcpy(result, &map, sizeof map);
}

}  // namespace tilewright::sim
