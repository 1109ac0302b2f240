// Checks each MMA atom that the GPU has against a scalar product. The host packs the operands and
// unpacks the result through the atom's layouts, so a wrong layout gives a wrong product.
#include <bit>
#include <cmath>
#include <cstring>

#include "mma_kernels.cuh"
#include "tilewright/atom/mma_catalog.hpp"

namespace {

struct AtomList {
    MmaAtom atoms[2200];
    int count = 0;
};

/// Every type at N = 8, and every dense N for one type of each accumulator. -DEVERY_WGMMA takes
/// minutes.
constexpr bool is_chosen(const MmaAtom& atom) {
#if defined(EVERY_WGMMA)
    return atom.n > 0;
#else
    if (atom.sparse()) return atom.n == 8 && (atom.a == atom.b || atom.b == DType::e4m3);
    return atom.n == 8 || atom.a == DType::bf16 || (atom.a == DType::s8 && atom.b == DType::s8) ||
           (atom.a == DType::f16 && atom.c == DType::f16);
#endif
}

constexpr AtomList chosen = [] {
    AtomList list;
    const auto add = [&](const MmaAtom& atom) { list.atoms[list.count++] = atom; };
    for (int i = 0; i < mma_family_count; ++i) {
        if (info(MmaFamily(i)).instruction == MmaInstruction::tcgen05) continue;
        detail::for_each_atom(MmaFamily(i), [&](const MmaAtom& atom) {
            if (is_chosen(atom)) add(atom);
        });
    }
    for (const MmaAtom& atom : {"sm90_wgmma_ss_m64n128k16_bf16_amn_negb"_mma,
                                "sm90_wgmma_ss_m64n24k16_f16_amn_bmn"_mma,
                                "sm90_wgmma_rs_m64n256k16_bf16_bmn_nega"_mma,
                                "sm90_wgmma_rs_m64n16k32_e4m3_e5m2_negb"_mma,
                                "sm90_wgmma_ss_m64n16k8_tf32_nega"_mma,
                                "sm100_f16_1cta_m64n24k16_f16"_mma,
                                "sm100_f16_1cta_m128n32k16_f16_f16_f16"_mma,
                                "sm100_f16_1cta_m128n256k16_bf16_amn_bmn"_mma,
                                "sm100_f16_2cta_m128n64k16_bf16"_mma,
                                "sm100_tf32_1cta_m128n16k8_tf32"_mma,
                                "sm100_i8_1cta_m128n48k32_u8_s8"_mma,
                                "sm100_f8f6f4_1cta_m128n32k32_e2m3_e3m2"_mma,
                                "sm100_f8f6f4_2cta_m256n256k32_e4m3_e5m2_amn_negb"_mma,
                                "sm100_mxf8f6f4_1cta_m128n128k32_e4m3_e2m1"_mma,
                                "sm100_mxf4_1cta_m128n256k64_e2m1"_mma,
                                "sm100_mxf4nvf4_1cta_m128n128k64_e2m1_ue8m0"_mma,
                                "sm100_mxf4nvf4_2cta_m256n256k64_e2m1"_mma,
                                "sm100_f16_ts_1cta_m128n24k16_bf16"_mma,
                                "sm100_f8f6f4_ts_2cta_m256n32k32_e4m3"_mma,
                                "sm90_wgmma_sp_ss_m64n256k32_bf16_negb"_mma,
                                "sm90_wgmma_sp_ss_m64n24k32_f16_amn_bmn"_mma,
                                "sm90_wgmma_sp_rs_m64n136k64_e4m3"_mma,
                                "sm90_wgmma_sp_rs_m64n48k64_u8_s8"_mma,
                                "sm100_f16_sp_1cta_m128n32k32_bf16"_mma,
                                "sm100_f16_sp_2cta_m256n64k32_f16_amn_bmn"_mma,
                                "sm100_f16_sp_ts_1cta_m128n16k32_bf16"_mma,
                                "sm100_tf32_sp_1cta_m128n16k16_tf32"_mma,
                                "sm100_i8_sp_1cta_m128n16k64_s8_u8"_mma,
                                "sm100_f8f6f4_sp_1cta_m128n16k64_e2m3_e4m3"_mma,
                                "sm100_mxf8f6f4_sp_1cta_m128n128k64_e4m3"_mma,
                                "sm100_mxf4nvf4_sp_2cta_m256n128k128_e2m1"_mma}) {
        add(atom);
    }
    return list;
}();

template <int index>
constexpr MmaAtom nth = chosen.atoms[index];

template <MmaAtom atom>
__device__ void run(const Packed& in) {
    if constexpr (!compiled_target.has(atom.feature())) {
        __trap();
    } else if constexpr (atom.instruction() == MmaInstruction::mma_sync) {
        run_mma_sync<atom>(in);
    } else if constexpr (atom.instruction() == MmaInstruction::wgmma) {
        run_wgmma<atom>(in);
    } else {
        run_tcgen05<atom>(in);
    }
}

template <int index>
__global__ void kernel(const __grid_constant__ Packed in) {
    constexpr MmaAtom atom = nth<index>;
    run<atom>(in);
}

/// The bits of an integer that `type` holds exactly.
uint64_t code_of(DType type, int value) {
    DTypeInfo format = info(type == DType::tf32 ? DType::f32 : type);
    if (format.exponent_bits == 0 || value == 0) return uint32_t(value);
    const uint64_t magnitude = std::abs(value);
    const int exponent = std::bit_width(magnitude) - 1;
    const uint64_t fraction = (magnitude - (1 << exponent)) << format.mantissa_bits >> exponent;
    return uint64_t(value < 0) << (format.bits - 1) |
           uint64_t(exponent + format.bias()) << format.mantissa_bits | fraction;
}

struct Matrix {
    int rows;
    std::vector<int> values;  ///< column-major, as the atoms' layouts count

    Matrix(int row_count, int columns, int least, int most)
        : rows(row_count), values(rows * columns) {
        static std::mt19937 random;
        for (int& value : values) value = least + int(random() % (most - least + 1));
    }

    int operator()(int row, int column) const { return values[row + rows * column]; }
    int columns() const { return int(values.size()) / rows; }
};

/// For each chunk of a sparse atom's A, a nibble that the instruction defines.
Matrix random_metadata(const MmaAtom& atom) {
    constexpr int defined[] = {0x4, 0xE, 0x8, 0x9, 0xC, 0xD};
    Matrix nibbles(atom.m, atom.sparse() ? steps * atom.k / atom.chunk() : 0, 0,
                   atom.a == DType::tf32 ? 1 : 5);
    for (int& nibble : nibbles.values) nibble = defined[nibble];
    return nibbles;
}

/// The whole of A, with zeros in the quarters of each chunk that its nibble does not name.
Matrix expand(const Matrix& kept, const Matrix& nibbles) {
    if (nibbles.values.empty()) return kept;
    Matrix whole(kept.rows, 2 * kept.columns(), 0, 0);
    const int chunk = whole.columns() / nibbles.columns();
    for (int row = 0; row < kept.rows; ++row) {
        for (int k = 0, next = 0; k < whole.columns(); ++k) {
            const int nibble = nibbles(row, k / chunk), quarter = k % chunk * 4 / chunk;
            if (quarter == nibble % 4 || quarter == nibble / 4)
                whole.values[row + kept.rows * k] = kept(row, next++);
        }
    }
    return whole;
}

Matrix random_input(DType type, int rows, int columns) {
    if (type == DType::u8) return {rows, columns, 0, 255};
    return type == DType::s8 ? Matrix(rows, columns, -128, 127) : Matrix(rows, columns, -3, 3);
}

Bytes pack_registers(const Layout& layout, const Matrix& matrix, DType type, int bits, int count) {
    const int threads = size(layout.mode(0)), values = size(layout.mode(1));
    const int slot = std::max(values * bits, 32);
    const int shift = type == DType::e2m1 && bits == 8 ? 2 : 0;
    Bytes bytes(count * threads * slot / 8);
    for (int i = 0; i < count * threads * values; ++i) {
        const int step = i / (threads * values), index = i % (threads * values);
        const int value =
            matrix.values[detail::value_at(layout.tree, index) + step * cosize(layout)];
        put_bits(bytes, (step * threads + index % threads) * slot + index / threads * bits, bits,
                 code_of(type, value) << shift);
    }
    return bytes;
}

Bytes pack_shared(const MmaAtom& atom, const Matrix& matrix, DType type, Major major,
                  SwizzleMode mode, PackedOperand& operand) {
    const int bits = atom.operand_bits(), own = matrix.rows / atom.cta_group;
    const int rows = major == Major::k ? own : round_up(own, 1024 / bits);
    const SharedLayout tile = shared_tile(mode, major, bits, {rows, matrix.columns()});
    const Swizzle swizzle = byte_swizzle(mode);
    operand.shared_bytes = tile.bytes();
    for (int step = 0; step < steps; ++step) {
        operand.descriptors[step] =
            detail::descriptor_fields(tile, atom.instruction() == MmaInstruction::tcgen05) +
            tile.layout(0, step * matrix.columns() / steps) * bits / 8 / 16;
    }
    Bytes bytes(atom.cta_group * tile.bytes());
    for (int row = 0; row < matrix.rows; ++row) {
        for (int k = 0; k < matrix.columns(); ++k) {
            // Padded types are packed at the start of each 16 bytes.
            const int64_t element = detail::value_at(tile.layout.tree, row % own + rows * k);
            const int64_t chunk = element * bits / 128, width = info(type).bits;
            const int64_t start = 8 * (row / own * tile.bytes() + swizzle(16 * chunk));
            put_bits(bytes, start + element % (128 / bits) * width, width,
                     code_of(type, matrix(row, k)));
        }
    }
    return bytes;
}

/// For tensor memory, whose lanes each hold a row.
Bytes pack_rows(const Matrix& matrix, DType type) {
    const int bits = info(type).bits, depth = matrix.columns();
    Bytes bytes(matrix.values.size() * bits / 8);
    for (int i = 0; i < matrix.rows * depth; ++i)
        put_bits(bytes, int64_t(i) * bits, bits, code_of(type, matrix(i / depth, i % depth)));
    return bytes;
}

Bytes pack_scales(const MmaAtom& atom, MmaOperand operand, const Matrix& scales) {
    if (!atom.scale_block()) return {};
    if (atom.instruction() == MmaInstruction::mma_sync) {
        return pack_registers(detail::operand_layout(atom, operand), scales, atom.scale, 8, 1);
    }
    Bytes codes, blocked(scale_128x4_bytes(scales.rows, 4));
    for (const int scale : scales.values) codes.push_back(code_of(atom.scale, scale));
    to_128x4({codes.data(), {scales.rows, atom.k / atom.scale_block()}, {1, scales.rows}},
             blocked.data());
    return blocked;
}

/// Words that the step's selector passes over are 0, which is undefined.
Bytes pack_metadata(const MmaAtom& atom, const Matrix& nibbles) {
    if (!atom.sparse()) return {};
    const bool in_lanes = atom.instruction() == MmaInstruction::tcgen05;
    const Layout layout = in_lanes ? atom.metadata_order() : atom.metadata_layout();
    const int words = size(layout.mode(0)), each = nibbles.values.size() / steps;
    Bytes bytes(4 * steps * words);
    for (int i = 0; i < 8 * steps * words; ++i) {
        const int step = i / 8 / words, word = i / 8 % words;
        if (!in_lanes && atom.operand_bits() >= 16 && word / 2 % 2 != step % 2) continue;
        const int place =
            in_lanes ? (word % atom.m * steps + step) * (words / atom.m) + word / atom.m : i / 8;
        put_bits(bytes, 32 * place + 4 * (i % 8), 4,
                 nibbles.values[layout(word, i % 8) + step * each]);
    }
    return bytes;
}

using Kernel = void (*)(Packed);

void launch(Kernel kernel, const MmaAtom& atom, const Packed& packed) {
    cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {unsigned(atom.cta_group), 1, 1};
    const bool warp = atom.instruction() == MmaInstruction::mma_sync;
    const bool clustered = atom.instruction() == MmaInstruction::tcgen05;
    const cudaLaunchConfig_t config{
        dim3(atom.cta_group), dim3(warp ? 32 : 128), shared_bytes, nullptr, &cluster, clustered};
    OR_EXIT(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    OR_EXIT(cudaLaunchKernelEx(&config, kernel, packed));
}

/// Where the kernel leaves the result for this index of the atom's C layout, in bits.
int64_t result_position(const MmaAtom& atom, int index, int row, int column) {
    const int threads = atom.threads(), thread = index % threads;
    if (atom.c_storage() == Storage::registers) {
        return (thread * (atom.m * atom.n / threads) + index / threads) * info(atom.c).bits;
    }
    const int64_t address = accumulator_addresses(atom)(row % (atom.m / threads), column);
    return 32 * ((128 * thread + (address >> 16)) * tensor_columns + (address & 0xFFFF));
}

bool gives_the_product(Kernel kernel, const MmaAtom& atom, SwizzleMode mode) {
    const int depth = steps * atom.k, block = atom.scale_block() ? atom.scale_block() : atom.k;
    const int largest_scale = atom.scale_block() ? 2 : 1;
    const Matrix a = random_input(atom.a, atom.m, steps * atom.a_columns());
    const Matrix nibbles = random_metadata(atom), whole_a = expand(a, nibbles);
    const Matrix b = random_input(atom.b, atom.n, depth);
    const Matrix a_scales(atom.m, atom.k / block, 1, largest_scale);
    const Matrix b_scales(atom.n, atom.k / block, 1, largest_scale);

    Packed packed{};
    const MmaOptions& options = atom.options;
    const Buffer a_buffer(
        atom.a_storage == Storage::shared
            ? pack_shared(atom, a, atom.a, options.a_major, mode, packed.a)
        : atom.a_storage == Storage::tensor
            ? pack_rows(a, atom.a)
            : pack_registers(atom.a_layout(), a, atom.a, atom.operand_bits(), steps));
    const Buffer b_buffer(
        atom.b_storage() == Storage::shared
            ? pack_shared(atom, b, atom.b, options.b_major, mode, packed.b)
            : pack_registers(atom.b_layout(), b, atom.b, atom.operand_bits(), steps));
    const Buffer a_scale_buffer(pack_scales(atom, MmaOperand::a_scales, a_scales));
    const Buffer b_scale_buffer(pack_scales(atom, MmaOperand::b_scales, b_scales));
    const Buffer metadata_buffer(pack_metadata(atom, nibbles));
    const Buffer c_buffer(Bytes(atom.cta_group * 128 * tensor_columns * 4, 0xFF));
    packed.a.words = a_buffer.words();
    packed.b.words = b_buffer.words();
    packed.a_scales = a_scale_buffer.words();
    packed.b_scales = b_scale_buffer.words();
    packed.metadata = metadata_buffer.words();
    packed.c = c_buffer.words();
    launch(kernel, atom, packed);

    const Bytes result = c_buffer.read();
    const Layout c_layout = atom.c_layout();
    const int bits = info(atom.c).bits;
    for (int index = 0; index < atom.m * atom.n; ++index) {
        const int place = detail::value_at(c_layout.tree, index), m = place % atom.m,
                  n = place / atom.m;
        int sum = 0;
        for (int k = 0; k < depth; ++k) {
            sum += whole_a(m, k) * b(n, k) * a_scales(m, k % atom.k / block) *
                   b_scales(n, k % atom.k / block);
        }
        if (options.negate_a != options.negate_b) sum = -sum;
        const uint64_t found = get_bits(result, result_position(atom, index, m, n), bits);
        const bool negative_zero = sum == 0 && atom.c != DType::s32 && found == 1ull << (bits - 1);
        if (found != code_of(atom.c, sum) && !negative_zero) return false;
    }
    return true;
}

template <int... index>
std::vector<Kernel> kernels(detail::Indices<index...>) {
    return {kernel<index>...};
}

}  // namespace

/// An argument picks the atoms whose ids contain it.
int main(int argc, char** argv) {
    const Target target = loaded_target();
    const std::vector<Kernel> all = kernels(detail::indices<chosen.count>());
    Tally tally;
    for (int i = 0; i < chosen.count; ++i) {
        const MmaAtom& atom = chosen.atoms[i];
        if (!target.has(atom.feature())) continue;
        if (argc > 1 && !std::strstr(id(atom).c_str(), argv[1])) continue;
        bool right = true;
        const int widest = atom.b_storage() == Storage::shared ? 128 : 16;
        for (int width = 16; width <= widest; width *= 2) {
            if (width == 32 && atom.sparse() && atom.options.b_major == Major::k) continue;
            right = right && gives_the_product(all[i], atom, SwizzleMode(width));
        }
        tally.add(id(atom), right);
    }
    return tally.finish(target);
}
