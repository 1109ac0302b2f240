// Blackwell's narrow conversions, against the software that CUDA's headers use on the host.
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

#include <cstdio>
#include <cstring>

constexpr int forms = 15, count = 1 << 17;

template <class Half2>
__host__ __device__ unsigned bits_of(Half2 pair) {
    return unsigned(pair.y) << 16 | pair.x;
}

/// The inputs are every bf16, and the f32 just above each.
__host__ __device__ void convert(unsigned index, unsigned* out) {
    const unsigned bits[] = {index / 2 << 16 | index % 2, index * 40503U << 16};
    float2 pair;
    memcpy(&pair, bits, sizeof pair);
    const unsigned short codes = index;
    *out++ = __nv_cvt_float2_to_fp4x2(pair, __NV_E2M1, cudaRoundNearest);
    *out++ = __nv_cvt_float2_to_fp6x2(pair, __NV_E2M3, cudaRoundNearest);
    *out++ = __nv_cvt_float2_to_fp6x2(pair, __NV_E3M2, cudaRoundNearest);
    *out++ = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    *out++ = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2);
    *out++ = __nv_cvt_float2_to_e8m0x2(pair, __NV_SATFINITE, cudaRoundPosInf);
    *out++ = __nv_cvt_float2_to_e8m0x2(pair, __NV_NOSAT, cudaRoundPosInf);
    *out++ = __nv_cvt_float2_to_e8m0x2(pair, __NV_SATFINITE, cudaRoundZero);
    *out++ = __nv_cvt_float2_to_e8m0x2(pair, __NV_NOSAT, cudaRoundZero);
    *out++ = bits_of(__nv_cvt_fp4x2_to_halfraw2(codes & 0xFF, __NV_E2M1));
    *out++ = bits_of(__nv_cvt_fp6x2_to_halfraw2(codes & 0x3F3F, __NV_E2M3));
    *out++ = bits_of(__nv_cvt_fp6x2_to_halfraw2(codes & 0x3F3F, __NV_E3M2));
    *out++ = bits_of(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
    *out++ = bits_of(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E5M2));
    *out++ = bits_of(__nv_cvt_e8m0x2_to_bf162raw(codes));
}

__global__ void convert_all(unsigned* out) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    convert(index, out + index * forms);
}

int main() {
    unsigned* results = nullptr;
    cudaMallocManaged(&results, sizeof(unsigned) * forms * count);
    convert_all<<<count / 256, 256>>>(results);
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    int wrong = 0;
    for (unsigned index = 0; index < count; ++index) {
        unsigned expected[forms];
        convert(index, expected);
        for (int form = 0; form < forms; ++form) {
            const unsigned result = results[index * forms + form];
            if (result == expected[form] || ++wrong > 20) continue;
            std::printf("form %d of input %#x is %#x, not %#x\n", form, index, result,
                        expected[form]);
        }
    }
    return wrong != 0;
}
