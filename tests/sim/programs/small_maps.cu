// The simulator's Blackwell driver sets bit 85 of every tensor map. It must stay only for a tensor
// that spans 128 KiB or more, gaps included.
#include <cassert>
#include <tilewright/pipeline/tensor_map.hpp>

using namespace tilewright;

bool claims_large(const TensorMap& map) {
    uint64_t words[2];
    std::memcpy(words, &map, sizeof words);
    return words[1] >> 21 & 1;
}

__global__ void choose_the_gpu() {}

int main() {
    void* data = nullptr;
    cudaMalloc(&data, 1 << 20);
    constexpr SharedLayout tile = shared_tile(SwizzleMode::bytes128, Major::k, 16, {8, 64});
    assert(!claims_large(make_tensor_map<tile>(data, 1, 4096, 4096)));
    assert(!claims_large(make_tensor_map<tile>(data, 15, 4096, 4104)));
    assert(claims_large(make_tensor_map<tile>(data, 17, 4096, 4096)));
    assert(claims_large(make_tensor_map<tile>(data, 2, 64, 1 << 16)));

    static_assert(int(detail::MapType::padded_4) == CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B &&
                  int(detail::MapType::padded_6) == CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B &&
                  int(detail::MapType::tf32) == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
    const auto padded_fp4 = [&](uint64_t planes) {  // each plane has 64 KiB
        return detail::encode_map({data,
                                   detail::MapType::padded_4,
                                   4,
                                   3,
                                   SwizzleMode::bytes128,
                                   {1 << 16, 2, planes},
                                   {1 << 15, 1 << 16},
                                   {128, 1, 1}});
    };
    assert(!claims_large(padded_fp4(1)));
    assert(claims_large(padded_fp4(3)));
}
