// The costly cases: a GEMM whose every operand is a checked access, and a large grid.
#include <sys/resource.h>

#include <cstdio>

constexpr int m = 256, n = 256, k = 512, side = 16;

__global__ void tiled_gemm(const float* a, const float* b, float* c) {
    __shared__ float a_tile[side][side], b_tile[side][side];
    const int x = threadIdx.x, y = threadIdx.y;
    const int row = blockIdx.y * side + y, column = blockIdx.x * side + x;
    float sum = 0;
    for (int start = 0; start < k; start += side) {
        a_tile[y][x] = a[row * k + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int i = 0; i < side; ++i) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

__global__ void count_blocks(unsigned* count) {
    __shared__ unsigned tile[12000];
    tile[threadIdx.x] = 1;
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(count, tile[31]);
}

rusage usage() {
    rusage result;
    getrusage(RUSAGE_SELF, &result);
    return result;
}

int main() {
    float* a = nullptr;
    cudaMallocManaged(&a, sizeof(float) * (m * k + k * n + m * n));
    float *b = a + m * k, *c = b + k * n;
    for (unsigned i = 0; i < m * k + k * n; ++i) a[i] = float(i * 2654435761U >> 29) - 3;
    tiled_gemm<<<dim3(n / side, m / side), dim3(side, side)>>>(a, b, c);
    const double seconds = usage().ru_utime.tv_sec + 1e-6 * usage().ru_utime.tv_usec;
    int wrong = 0;
    for (int i = 0; i < m * n; ++i) {
        float sum = 0;
        for (int j = 0; j < k; ++j) sum += a[i / n * k + j] * b[j * n + i % n];
        wrong += c[i] != sum;
    }
    std::printf("256 x 256 x 512: %d wrong, %.2f s\n", wrong, seconds);

    // Their shared memory alone would be 960 MB.
    constexpr unsigned blocks = 20000;
    unsigned* count = nullptr;
    cudaMallocManaged(&count, sizeof(unsigned));
    *count = 0;
    count_blocks<<<blocks, 32>>>(count);
    const long megabytes = usage().ru_maxrss / 1024;
    std::printf("%u blocks: %ld MB at most\n", *count, megabytes);
    return wrong != 0 || *count != blocks || megabytes > 64;
}
