// Turns a plan into a launch.
#include <atomic>

#include "gpu/scope.cuh"
#include "sm90/kernels.cuh"
#include "tilewright/kernels/sm90/params.hpp"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright::detail::gpu {

#if TILEWRIGHT_BUILDS_SM90

using namespace sm90;

namespace {

template <int... tile>
TensorMap box_map(int chosen, const ConstMatrixView& matrix, Indices<tile...>) {
    constexpr TensorMap (*makers[])(const void*, int64_t, int64_t,
                                    int64_t) = {make_tensor_map<tiles[tile].token_box()>...};
    // A lone row's stride means nothing, but TMA checks it.
    const int64_t stride = matrix.rows == 1 ? round_up(matrix.cols, 8) : matrix.row_stride;
    return makers[chosen](matrix.data, matrix.rows, matrix.cols, stride);
}

template <int... format>
const void* find_kernel(Format chosen, bool is_bf16, int tile, Indices<format...>) {
    constexpr const void* (*finders[][2])(int) = {
        {kernel_of<Format(format), DType::f16>, kernel_of<Format(format), DType::bf16>}...};
    return finders[int(chosen)][is_bf16](tile);
}

/// The kernel, allowed all of the device's shared memory.
const void* prepared_kernel(Format format, bool is_bf16, int tile, Device device) {
    static std::atomic<bool> prepared[max_devices][format_count][2][tile_count];
    const void* kernel = find_kernel(format, is_bf16, tile, indices<format_count>());
    std::atomic<bool>& ready = prepared[device.gpu][int(format)][is_bf16][tile];
    if (!ready) {
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   hopper.chip().shared_bytes_per_block()),
              "loading a kernel");
        ready = true;
    }
    return kernel;
}

}  // namespace

void launch_sm90(const Plan& plan, const ConstMatrixView& x, const Weights& w,
                 const ConstMatrixView& bias, const MatrixView& y, void* workspace,
                 const Queue& queue) {
    const DeviceScope scope(queue.device);
    const int tile = plan.config.tile;
    Params params{
        .x_map = box_map(tile, x, indices<tile_count>()),
        .w = w,
        .schedule = plan.schedule,
        .shared = plan.shared,
        .stages = plan.stages,
        .paired = y.col_stride == 1 && y.cols % 2 == 0 && y.row_stride % 2 == 0 &&
                  reinterpret_cast<uintptr_t>(y.data) % 4 == 0,
        .bias = bias,
        .y = y,
        .workspace = workspace,
    };

    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {unsigned(plan.schedule.cluster), 1, 1};
    const cudaLaunchConfig_t launch{
        .gridDim = dim3(plan.schedule.blocks),
        .blockDim = dim3(tiles[tile].threads()),
        .dynamicSmemBytes = std::size_t(plan.shared.bytes),
        .stream = queue.stream,
        .attrs = attributes,
        .numAttrs = plan.schedule.cluster > 1 ? 2u : 1u,
    };
    void* arguments[] = {&params};
    const void* kernel = prepared_kernel(w.format, x.type == DType::bf16, tile, queue.device);
    check(cudaLaunchKernelExC(&launch, kernel, arguments), "launching the linear kernel");
}

#else

void launch_sm90(const sm90::Plan&, const ConstMatrixView&, const sm90::Weights&,
                 const ConstMatrixView&, const MatrixView&, void*, const Queue&) {
    fail<Error::Kind::runtime>("w was packed for sm_90a: rebuild with TILEWRIGHT_ARCHS=90a");
}

#endif

}  // namespace tilewright::detail::gpu
