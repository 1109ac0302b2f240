// The general GEMM: validate, choose the back end, run.
#include "tilewright/gemm/matmul.hpp"

#include "checks.hpp"
#include "gpu/runtime.hpp"
#include "matmul/arguments.hpp"
#include "matmul/backends.hpp"
#include "matmul/operands.hpp"

namespace tilewright {

using namespace detail;

namespace {

void multiply(Product product, const MatmulOptions& options, Scratch& scratch, Stream stream) {
    const Queue queue{product.a.first.codes.device, stream};
    if (product.batches == 0 || product.m() == 0 || product.n() == 0) return;
    if (product.k() == 0) return run_job(PlainMatmul{product}, scratch, queue);
    const gpu::Facts facts = queue.device.is_gpu() ? gpu::facts(queue.device) : gpu::Facts{};
    const TiledScales tiled{options.a_scales != ScaleLayout::strided,
                            options.b_scales != ScaleLayout::strided};
    if (matmul_natively(product, tiled, scratch, queue, facts)) return;

    if (tiled.a) untile_scales(product.a.first, scratch, queue);
    if (tiled.b) untile_scales(product.b.first, scratch, queue);
    if (!queue.device.is_gpu()) {
        matmul_on_cpu(product, scratch, options.threads);
    } else if (facts.code.has(Feature::wgmma)) {
        matmul_on_hopper(product, scratch, queue, facts.sm_count);
    } else if (!facts.code.has(Feature::cp_async)) {
        run_job(PlainMatmul{product}, scratch, queue);
    } else if (!matmul_widened(product, scratch, queue, facts)) {
        matmul_on_warps(product, scratch, queue, facts);
    }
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
