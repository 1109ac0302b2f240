// `linear_with` on whichever GPU the runtime offers, against `linear` on the CPU.
#include <cstdio>
#include <tilewright/gemm/custom_epilogue.cuh>

#include "shipped/cases.hpp"

namespace {

/// It adds, so that an element which is handed over twice shows.
struct Add {
    MatrixView y;

    __device__ void operator()(int token, int col, float value) const {
        y.at<float>(token, col) += value;
    }
};

template <Format format, DType type>
void run(int m, int n, int k) {
    compare(info(format).name, [&](Device device) {
        const Packed w = pack(make_weights(format, n, k, device));
        const Matrix x = make_values(m, k, type, device);
        Matrix y = make_values(m, n, DType::f32, device);
        if (device.is_gpu()) {
            linear_with<format, type>(x, w, Add{y.view()});
        } else {
            const Buffer workspace(workspace_bytes(x, w), device);
            linear_into(x, w, y.view(), {.residual = y, .workspace = workspace.bytes()});
        }
        return convert(y, DType::f32, Device::cpu());
    });
}

}  // namespace

int main() {
    for (const int m : {3, 70}) run<Format::fp16, DType::f16>(m, 201, 320);
    run<Format::mxfp8, DType::bf16>(21, 201, 320);
    std::printf("%d failures\n", failures);
    return failures != 0;
}
