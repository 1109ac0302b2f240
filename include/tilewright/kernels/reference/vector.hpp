// Neighbours in a row, which move in loads and stores of 16 bytes.
#pragma once

#if defined(__CUDACC__)
#include <cuda_fp16.h>

#include "tilewright/atom/scalar.cuh"
#endif

#include "tilewright/format/matrix_view.hpp"

namespace tilewright::detail {

/// The value of one half of a word.
template <DType type>
TILEWRIGHT_HOST_DEVICE inline float half_of(uint32_t word, int half) {
    if (type == DType::bf16) return bit_cast<float>(half ? word & 0xFFFF0000 : word << 16);
#if defined(__CUDA_ARCH__)
    return __half2float(__ushort_as_half(word >> (16 * half)));
#else
    return decode<DType::f16>(word >> (16 * half) & 0xFFFF);
#endif
}

/// Whether every row is dense, and starts at a multiple of so many bytes. That is what vectors,
/// cp.async and TMA ask for.
TILEWRIGHT_HOST_DEVICE inline bool has_aligned_rows(const ConstMatrixView& matrix, int bytes = 16) {
    const int64_t pitch = matrix.row_stride * info(matrix.type).bits / 8;
    const bool rows_fit =
        pitch % bytes == 0 && matrix.row_stride >= matrix.cols && pitch < int64_t(1) << 36;
    return matrix.col_stride == 1 && reinterpret_cast<uintptr_t>(matrix.data) % bytes == 0 &&
           (matrix.rows == 1 || rows_fit);
}

template <DType type, int size>
struct alignas(lesser(16, size* info(type).bits / 8)) Vector {
    static constexpr int bits = info(type).bits, per_word = 32 / bits;
    uint32_t words[size / per_word] = {};

    /// `from` is aligned.
    TILEWRIGHT_HOST_DEVICE static Vector load(const void* from) {
#if defined(__CUDA_ARCH__)
        return *static_cast<const Vector*>(from);
#else
        Vector vector;
        __builtin_memcpy(vector.words, from, sizeof vector);
        return vector;
#endif
    }

    TILEWRIGHT_HOST_DEVICE void store(void* to) const {
#if defined(__CUDA_ARCH__)
        *static_cast<Vector*>(to) = *this;
#else
        __builtin_memcpy(to, words, sizeof words);
#endif
    }

    /// From any matrix of 8 or 16 bits, with zeros past the end of the row.
    TILEWRIGHT_HOST_DEVICE static Vector gather(const ConstMatrixView& from, int64_t row,
                                                int64_t first) {
        Vector vector;
        for (int i = 0; i < size; ++i) {
            if (first + i >= from.cols) continue;
            vector.put(i, bits == 8 ? from.at<const uint8_t>(row, first + i)
                                    : from.at<const uint16_t>(row, first + i));
        }
        return vector;
    }

    /// To f32, bf16 or f16.
    TILEWRIGHT_HOST_DEVICE static Vector rounded(const float (&values)[size]) {
        Vector vector;
        for (int i = 0; i < size; i += per_word) {
            if constexpr (type == DType::f32) {
                vector.words[i] = bit_cast<uint32_t>(values[i]);
            } else {
#if defined(__CUDA_ARCH__)
                vector.words[i / 2] = round_pair<type>(values[i], values[i + 1]);
#else
                vector.words[i / 2] = encode<type>(values[i]) | encode<type>(values[i + 1]) << 16;
#endif
            }
        }
        return vector;
    }

    /// Into a place that holds 0.
    TILEWRIGHT_HOST_DEVICE void put(int i, uint32_t code) {
        words[i / per_word] |= code << i % per_word * bits;
    }
    TILEWRIGHT_HOST_DEVICE uint32_t code(int i) const {
        return words[i / per_word] >> i % per_word * bits & ~0u >> (32 - bits);
    }
    TILEWRIGHT_HOST_DEVICE float operator[](int i) const {
        return half_of<type>(words[i / 2], i % 2);
    }
};

/// As f32, bf16 or f16, to an aligned address.
template <int size>
TILEWRIGHT_HOST_DEVICE inline void store_rounded(DType type, void* to,
                                                 const float (&values)[size]) {
    type == DType::f32    ? Vector<DType::f32, size>::rounded(values).store(to)
    : type == DType::bf16 ? Vector<DType::bf16, size>::rounded(values).store(to)
                          : Vector<DType::f16, size>::rounded(values).store(to);
}

}  // namespace tilewright::detail
