// Turns a plan into a launch.
#include <atomic>

#include "gpu/scope.cuh"
#include "sm90/kernels.cuh"
#include "tilewright/kernels/sm90/quantize_x.cuh"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright::detail::gpu {

using namespace sm90;

namespace {

template <int bits, int... shape>
TensorMap x_map(int chosen, const ConstMatrixView& x, Indices<shape...>) {
    constexpr TensorMap (*makers[])(const void*, int64_t, int64_t, int64_t) = {
        make_tensor_map<shared_tile(SwizzleMode::bytes128, Major::k, bits,
                                    {tile_shapes[shape].tokens, 8 * Tile::row_bytes / bits})>...};
    // A lone row's stride means nothing, but TMA checks it.
    return makers[chosen](x.data, x.rows, x.cols,
                          x.rows == 1 ? round_up(x.cols, 16) : x.row_stride);
}

template <int... pairing>
const void* find_kernel(int chosen, int shape, Indices<pairing...>) {
    constexpr const void* (*finders[])(int) = {kernel_of<pairing>...};
    return finders[chosen](shape);
}

void allow_all_shared_memory(const void* kernel) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               hopper.chip().shared_bytes_per_block()),
          "loading a kernel");
}

const void* shipped_kernel(int pairing, int shape, Device device) {
    static std::atomic<bool> prepared[max_devices][pairing_count][tile_count];
    const void* kernel = find_kernel(pairing, shape, indices<pairing_count>());
    if (std::atomic<bool>& ready = prepared[device.gpu][pairing][shape]; !ready) {
        allow_all_shared_memory(kernel);
        ready = true;
    }
    return kernel;
}

/// As a programmatic dependent: the kernel may start while the one before it still runs.
void launch(const void* kernel, int blocks, int threads, int shared_bytes, int cluster,
            std::initializer_list<const void*> arguments, Stream stream) {
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {unsigned(cluster), 1, 1};
    const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), std::size_t(shared_bytes),
                                    stream,       attributes,    cluster > 1 ? 2u : 1u};
    check(cudaLaunchKernelExC(&config, kernel, const_cast<void**>(arguments.begin())),
          "launching a kernel");
}

/// Whether the kernel's own short epilogue can write y.
bool is_direct(const Pairing& pairing, const Launch& call) {
    const MatrixView& y = call.epilogue.y;
    const bool only_rounds = !call.custom_kernel && call.epilogue.activation == Activation::none &&
                             !call.epilogue.residual.data;
    const bool has_type = pairing.operand == DType::e4m3
                              ? y.type != DType::f32
                              : y.type == pairing.operand && !call.x.scales.data;
    const bool in_words = y.col_stride == 1 && y.cols % 2 == 0 && y.row_stride % 2 == 0 &&
                          reinterpret_cast<uintptr_t>(y.data) % 4 == 0;
    return only_rounds && has_type && in_words;
}

}  // namespace

void launch_sm90(const Plan& plan, const Launch& call, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const ConstMatrixView& x = call.x.values;
    const int shape = plan.config.shape;
    const Params params{
        .x_map = plan.tile.pairing.operand == DType::e4m3
                     ? x_map<8>(shape, x, indices<tile_count>())
                     : x_map<16>(shape, x, indices<tile_count>()),
        .w = call.w,
        .experts = call.experts,
        .schedule = plan.schedule,
        .shared = plan.shared,
        .stages = plan.stages,
        .m = int(x.rows),
        .x_scales = call.x.scales,
        .bias = call.bias,
        .y = call.epilogue.y,
        .direct = is_direct(plan.tile.pairing, call),
        .workspace = call.workspace,
    };
    if (call.custom_kernel) allow_all_shared_memory(call.custom_kernel);
    launch(
        call.custom_kernel ? call.custom_kernel : shipped_kernel(plan.pairing, shape, queue.device),
        plan.schedule.blocks, plan.tile.threads(), plan.shared.bytes, plan.schedule.cluster,
        {&params, call.custom_kernel ? call.custom_epilogue : &call.epilogue}, queue.stream);
}

void feed_sm90(const Feed& feed, const Queue& queue) {
    const DeviceScope scope(queue.device);
    const auto kernel = feed.x.type == DType::bf16  ? feed_kernel<DType::bf16>
                        : feed.x.type == DType::f16 ? feed_kernel<DType::f16>
                                                    : feed_kernel<DType::e4m3>;
    // While SMs are to spare, more threads shorten the wait.
    const int pieces = feed.x.rows <= facts(queue.device).sm_count ? 1 : kept_pieces;
    const int threads = int(
        lesser<int64_t>(round_up(ceil_div(feed.codes.cols, 16 * pieces), 32), max_feed_threads));
    launch(reinterpret_cast<const void*>(kernel), int(feed.x.rows), threads, 0, 0, {&feed},
           queue.stream);
}

}  // namespace tilewright::detail::gpu
