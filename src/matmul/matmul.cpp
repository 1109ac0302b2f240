// The general GEMM: validate, choose the back end, run.
#include "tilewright/gemm/matmul.hpp"

#include "checks.hpp"
#include "gpu/runtime.hpp"
#include "matmul/arguments.hpp"
#include "matmul/backends.hpp"

namespace tilewright {

using namespace detail;

namespace {

template <class Work>
void run(const Work& work, const Scratch& scratch, const Queue& queue) {
    if (scratch.is_counting()) return;
    if (queue.device.is_gpu()) return gpu::run_matmul_job(work, queue);
    for (int64_t item = 0, count = work.count(); item < count; ++item) work(item);
}

/// The back ends know only scales with strides.
void untile_scales(ConstQuantizedView& q, Scratch& scratch, const Queue& queue) {
    const auto [rows, cols] = scale_shape(q.format, q.rows(), q.cols());
    const MatrixView in_rows = scratch.matrix(DType::u8, rows, cols, queue.device);
    const auto* tiled = static_cast<const uint8_t*>(q.scales.data);
    run(UntileScales{scale_128x4_view(tiled, rows, cols), in_rows}, scratch, queue);
    q.scales = in_rows;
}

void multiply(Product product, const MatmulOptions& options, Scratch& scratch, Stream stream) {
    const Queue queue{product.a.first.codes.device, stream};
    if (product.batches == 0 || product.m() == 0 || product.n() == 0) return;
    if (product.k() == 0) return run(PlainMatmul{product}, scratch, queue);
    if (options.a_scales != ScaleLayout::strided) untile_scales(product.a.first, scratch, queue);
    if (options.b_scales != ScaleLayout::strided) untile_scales(product.b.first, scratch, queue);

    if (!queue.device.is_gpu()) return matmul_on_cpu(product, scratch, options.threads);
    const gpu::Facts facts = gpu::facts(queue.device);
    if (!facts.target.has(Feature::wgmma)) return run(PlainMatmul{product}, scratch, queue);
    matmul_on_hopper(product, scratch, queue, facts.sm_count);
}

std::size_t scratch_bytes(const Product& product, const MatmulOptions& options) {
    Scratch counter;
    multiply(product, options, counter, nullptr);
    return counter.used();
}

}  // namespace

std::size_t matmul_workspace_bytes(const MatmulOperand& a, const MatmulOperand& b,
                                   const MatmulOptions& options) {
    return scratch_bytes(check_product(a, b, options), options);
}

void matmul_into(const MatmulOperand& a, const MatmulOperand& b, const MatrixView& out,
                 const MatmulOptions& options, Stream stream) {
    Product product = check_product(a, b, options);
    check_product_out(product, out, options);
    check_bytes("workspace", options.workspace, scratch_bytes(product, options));
    product.output.out = out;
    Scratch scratch(options.workspace);
    multiply(product, options, scratch, stream);
}

Matrix matmul(const MatmulOperand& a, const MatmulOperand& b, DType out_type,
              const MatmulOptions& options, Stream stream) {
    const std::size_t needed = matmul_workspace_bytes(a, b, options);
    const Device device = a.view.codes.device;
    const int64_t m = a.view.rows(), n = b.view.rows();
    if (options.batch.out_stride != 0 && options.batch.out_stride != m * n) {
        fail("batch.out_stride is ", options.batch.out_stride, ", but matmul stacks its results ",
             m * n, " apart: leave it 0, or call matmul_into");
    }
    const Buffer scratch(options.workspace.empty() ? needed : 0, device);
    MatmulOptions supplied = options;
    supplied.batch.out_stride = m * n;
    if (options.workspace.empty()) supplied.workspace = scratch.bytes();
    Matrix out(out_type, options.batch.count * m, n, device);
    matmul_into(a, b, sub_matrix(out.view(), 0, 0, m, n), supplied, stream);
    if (!scratch.bytes().empty()) Queue{device, stream}.finish();
    return out;
}

}  // namespace tilewright
