// The general GEMM: validate, choose the back end, run.
#include "tilewright/gemm/matmul.hpp"

#include "checks.hpp"
#include "gpu/runtime.hpp"
#include "matmul/arguments.hpp"
#include "matmul/backends.hpp"
#include "matmul/operands.hpp"

namespace tilewright {

using namespace detail;

MatmulPath detail::multiply(Product product, const MatmulOptions& options, Scratch& scratch,
                            const Queue& queue, gpu::Facts facts) {
    if (product.batches == 0 || product.m() == 0 || product.n() == 0) return {};
    if (product.k() == 0) {
        run_job(PlainMatmul{product}, scratch, queue);
        return {};
    }
    const TiledScales tiled{options.a_scales != ScaleLayout::strided,
                            options.b_scales != ScaleLayout::strided};
    if (const auto path = matmul_natively(product, tiled, scratch, queue, facts)) return *path;

    if (tiled.a) untile_scales(product.a.first, scratch, queue);
    if (tiled.b) untile_scales(product.b.first, scratch, queue);
    if (facts.code.has(Feature::wgmma))
        return matmul_on_hopper(product, scratch, queue, facts.sm_count);
    if (facts.code.has(Feature::cp_async)) {
        const auto path = matmul_widened(product, scratch, queue, facts);
        return path ? *path : matmul_on_warps(product, scratch, queue, facts);
    }
    queue.device.is_gpu() ? run_job(PlainMatmul{product}, scratch, queue)
                          : matmul_on_cpu(product, scratch, options.threads);
    return {};
}

namespace {

void multiply_here(const Product& product, const MatmulOptions& options, Scratch& scratch,
                   Stream stream) {
    const Device device = product.a.first.codes.device;
    multiply(product, options, scratch, {device, stream},
             device.is_gpu() ? gpu::facts(device) : gpu::Facts{});
}

std::size_t scratch_bytes(const Product& product, const MatmulOptions& options) {
    Scratch counter;
    multiply_here(product, options, counter, nullptr);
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
    multiply_here(product, options, scratch, stream);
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
