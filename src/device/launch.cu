// Launches, and the tensor maps that they take.
#include <unordered_map>
#include <unordered_set>

#include "device/scope.cuh"
#include "tilewright/pipeline/tensor_map.hpp"

namespace tilewright::detail::gpu {

TensorMap make_map(const Tensor& tensor, Device device) {
    const DeviceScope scope(device);
    const auto& [matrix, box_rows, box_bytes, is_swizzled, groups, group_bytes, padded_bits] =
        tensor;
    const int bits = info(matrix.type).bits, unit = bits / 8;
    const MapType type = padded_bits == 4             ? MapType::padded_4
                         : padded_bits == 6           ? MapType::padded_6
                         : matrix.type == DType::tf32 ? MapType::tf32
                                                      : unsigned_map(bits);
    const uint64_t rows = matrix.rows;
    const uint64_t cols = padded_bits ? round_up(matrix.cols * 8 / padded_bits, 128) : matrix.cols;
    // TMA checks even the strides that a lone row or group makes meaningless.
    const uint64_t row_bytes = rows > 1 ? matrix.row_stride * unit : round_up(cols * unit, 32);
    return encode_map({matrix.data,
                       type,
                       padded_bits ? padded_bits : bits,
                       groups > 0 ? 3 : 2,
                       is_swizzled ? SwizzleMode(box_bytes) : SwizzleMode::none,
                       {cols, rows, uint64_t(groups)},
                       {row_bytes, groups > 1 ? uint64_t(group_bytes) : row_bytes},
                       {uint32_t(box_bytes / unit), uint32_t(box_rows), 1}});
}

bool can_launch(const void* kernel, int threads, Device device) {
    const DeviceScope scope(device);
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess) cudaGetLastError();
    return attributes.maxThreadsPerBlock >= threads;
}

void launch(const void* kernel, LaunchShape shape, std::initializer_list<const void*> arguments,
            const Queue& queue) {
    const DeviceScope scope(queue.device);
    const Facts gpu = facts(queue.device);
    constexpr int default_shared_bytes = 48 * 1024;  // a kernel with more has no static ones
    if (shape.shared_bytes > default_shared_bytes) {
        // Each thread remembers what it has prepared in each context, so there is no lock.
        thread_local std::unordered_map<unsigned long long, std::unordered_set<const void*>>
            prepared;
        if (auto& ready = prepared[context_id()]; !ready.contains(kernel)) {
            check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       gpu.shared_bytes),
                  "loading a kernel");
            // Or an SM is set up for one CTA of this size, and must drain before it takes
            // another.
            check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                       shape.shares_sms ? cudaSharedmemCarveoutMaxShared
                                                        : cudaSharedmemCarveoutDefault),
                  "loading a kernel");
            ready.insert(kernel);
        }
    }

    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = queue.overlaps;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {unsigned(shape.cluster), 1, 1};
    const unsigned count = shape.cluster > 1 ? 2 : gpu.code.has(Feature::griddepcontrol) ? 1 : 0;
    const cudaLaunchConfig_t config{dim3(shape.blocks),
                                    dim3(shape.threads, shape.rows),
                                    std::size_t(shape.shared_bytes),
                                    queue.stream,
                                    attributes,
                                    count};
    check(cudaLaunchKernelExC(&config, kernel, const_cast<void**>(arguments.begin())),
          "launching a kernel");
}

}  // namespace tilewright::detail::gpu
