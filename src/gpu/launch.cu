#include <unordered_map>
#include <unordered_set>

#include "gpu/launch.cuh"

namespace tilewright::detail::gpu {

void launch(const void* kernel, LaunchShape shape, std::initializer_list<const void*> arguments,
            const Queue& queue) {
    const Target target = facts(queue.device).target;
    constexpr int default_shared_bytes = 48 * 1024;  // a kernel with more has no static ones
    if (shape.shared_bytes > default_shared_bytes) {
        // Each thread remembers what it has prepared in each context, so there is no lock.
        thread_local std::unordered_map<unsigned long long, std::unordered_set<const void*>>
            prepared;
        if (auto& ready = prepared[context_id()]; !ready.contains(kernel)) {
            check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       target.chip().shared_bytes_per_block()),
                  "loading a kernel");
            // Or an SM is set up for one block of this size, and must drain before it takes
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
    const unsigned count = shape.cluster > 1 ? 2 : target.has(Feature::griddepcontrol) ? 1 : 0;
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
