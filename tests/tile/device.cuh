// What the GPU tests of atoms share. They exit with 77 where there is no GPU for this build.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "tilewright/tile.cuh"

using namespace tilewright;

using Bytes = std::vector<uint8_t>;

#define OR_EXIT(call)                                               \
    if (const cudaError_t status = call; status != cudaSuccess) {   \
        std::printf("%s: %s\n", #call, cudaGetErrorString(status)); \
        std::exit(1);                                               \
    }

class Buffer {
public:
    explicit Buffer(const Bytes& contents) : size_(contents.size()) {
        OR_EXIT(cudaMalloc(&data_, size_ + 16));
        OR_EXIT(cudaMemcpy(data_, contents.data(), size_, cudaMemcpyHostToDevice));
    }
    Buffer(const Buffer&) = delete;
    ~Buffer() { cudaFree(data_); }

    uint32_t* words() const { return data_; }

    Bytes read() const {
        Bytes contents(size_);
        OR_EXIT(cudaGetLastError());
        OR_EXIT(cudaMemcpy(contents.data(), data_, size_, cudaMemcpyDeviceToHost));
        return contents;
    }

private:
    uint32_t* data_ = nullptr;
    size_t size_;
};

inline void put_bits(Bytes& bytes, int64_t position, int count, uint64_t value) {
    for (int i = 0; i < count; ++i, ++position) {
        uint8_t& byte = bytes.at(position / 8);
        byte = (byte & ~(1 << position % 8)) | (value >> i & 1) << position % 8;
    }
}

inline uint64_t get_bits(const Bytes& bytes, int64_t position, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; ++i, ++position) {
        value |= uint64_t(bytes.at(position / 8) >> position % 8 & 1) << i;
    }
    return value;
}

/// An array in managed memory, which the host and kernels both use.
template <class T>
class Managed {
public:
    template <class Value>
    Managed(int count, Value value) {
        OR_EXIT(cudaMallocManaged(&data_, count * sizeof(T)));
        for (int i = 0; i < count; ++i) data_[i] = value(i);
    }
    Managed(const Managed&) = delete;
    ~Managed() { cudaFree(data_); }

    operator T*() const { return data_; }

private:
    T* data_ = nullptr;
};

/// An integer from -3 to 4, which every float type holds exactly, with no pattern in `index`.
inline float small_number(unsigned index) {
    return float(index * (index + 7) * 2654435761u >> 29) - 3;
}

inline void finish_kernels() {
    OR_EXIT(cudaGetLastError());
    OR_EXIT(cudaDeviceSynchronize());
}

__global__ void report_target(uint32_t* out) {
    constexpr Target target = detail::compiled_target;
    out[0] = target.sm;
    out[1] = int(target.suffix);
}

/// The target of the code that the GPU has loaded, which the host pass cannot know.
inline Target loaded_target() {
    cudaFuncAttributes attributes;
    if (cudaFuncGetAttributes(&attributes, report_target) != cudaSuccess) {
        std::puts("skipped: no GPU that this build has code for");
        std::exit(77);
    }
    const Buffer out(Bytes(8));
    report_target<<<1, 1>>>(out.words());
    const Bytes found = out.read();
    return {int(get_bits(found, 0, 32)), Suffix(get_bits(found, 32, 32))};
}

struct Tally {
    int passed = 0, failed = 0;

    void add(const detail::Text& name, bool right) {
        ++(right ? passed : failed);
        if (!right) std::printf("WRONG: %s\n", name.c_str());
    }

    int finish(Target target) const {
        std::printf("%s: %d right, %d wrong\n", target.name().c_str(), passed, failed);
        return failed > 0 ? 1 : passed > 0 ? 0 : 77;
    }
};

/// Adds a function's result to `tally`, under the function's name.
#define EXPECT(...) tally.add(detail::Text().append(#__VA_ARGS__), __VA_ARGS__())
