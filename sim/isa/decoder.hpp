// Turns one PTX statement into closures that run it for some lanes of a warp.
#pragma once

#include <initializer_list>

#include "isa/linker.hpp"
#include "numeric/float_format.hpp"

namespace tilewright::sim {

/// Thrown while decoding a form that is not modelled. The kernel stops only if it gets there.
struct Refused {
    std::string what;
};

inline constexpr Type b32{Type::untyped, 32}, b64{Type::untyped, 64}, pred{Type::predicate, 1};

/// Each modifier has to be taken by the instruction's decoder, so that none is skipped.
class Decoder {
public:
    using Words = std::initializer_list<std::string_view>;
    using Run = std::function<void(Warp&, Mask)>;

    Decoder(Linker& linker, const Statement& statement);

    std::string_view opcode() const { return statement.name; }
    bool take(std::string_view modifier);
    /// The position in `choices` of the first modifier that is one of them, or -1.
    int take_any(Words choices);
    /// The same, but refusing the instruction if there is none.
    int require(Words choices);
    void ignore(Words modifiers);
    /// The first remaining modifier that `matches`, or an empty one.
    std::string_view take_if(bool (*matches)(std::string_view));
    std::optional<Type> take_optional_type();
    /// Only moves, loads and stores have types of over 64 bits.
    Type take_type(int most_bits = 64);
    /// An integer or bit type of one element.
    Type take_integer_type();
    /// Whether some modifier is a floating-point type.
    bool is_floating() const;
    Space take_space();
    int take_vector_length();
    std::optional<Rounding> take_rounding();
    /// Hints about caches change nothing here. Returns whether a policy operand comes with them.
    bool take_cache_hints();
    bool has_modifiers_left() const { return !modifiers_.empty(); }

    size_t operand_count() const { return statement.operands.size(); }
    /// The next operand. Every operand has to be used.
    const Operand& next();
    bool has_next() const { return used_ < operand_count(); }
    const Operand& peek() const;

    Reg source(const Operand& operand, Type type = b32);
    Reg source(Type type = b32) { return source(next(), type); }
    Reg destination(const Operand& operand);
    Reg destination() { return destination(next()); }
    /// `d` or `d|p`; the second is the discard row if absent.
    std::pair<Reg, Reg> destination_pair();
    /// A vector, or one register, of `count` values of `type`; 128-bit values give two rows each.
    std::vector<Reg> sources(size_t count, Type type = b32);
    std::vector<Reg> destinations(size_t count, Type type = b32);
    Address address(Space space, const Operand& operand);
    Address address(Space space) { return address(space, next()); }
    int64_t immediate();

    Instruction& emit(Run run);
    /// Emits an instruction that all lanes of the warp must reach together.
    Instruction& emit_aligned(Run run);
    /// The same, for one that makes no sense with fewer than 32 lanes.
    Instruction& emit_for_full_warp(Run run);
    /// Emits d = function(a, b, ...) for each lane.
    template <class Function, class... Sources>
    Instruction& lanewise(Reg d, Function function, Sources... sources) {
        return emit([=](Warp& warp, Mask lanes) {
            apply(warp.out(d), lanes, function, warp.in(sources)...);
        });
    }
    // The same, reading d and then one, two or three sources of `type` from the operands.
    template <class Function>
    void unary(Type type, Function function) {
        const Reg d = destination();
        lanewise(d, function, source(type));
    }
    template <class Function>
    void binary(Type type, Function function) {
        const Reg d = destination(), a = source(type);
        lanewise(d, function, a, source(type));
    }
    template <class Function>
    void ternary(Type type, Function function) {
        const Reg d = destination(), a = source(type), b = source(type);
        lanewise(d, function, a, b, source(type));
    }
    /// Leaves the operands so far out of the check for registers that a `wgmma` owns.
    void forget_operands() { reads_ = writes_ = {}; }

    [[noreturn]] void refuse(const std::string& what = "") const { throw Refused{what}; }
    [[noreturn]] void malformed(const std::string& message) const;
    /// Rejects the instruction, as the assembler would, unless the module's target has it.
    void require_target(bool available, const char* targets) const;

    Linker& linker;
    const Statement& statement;

private:
    template <class Function, class... Values>
    static void apply(uint64_t* d, Mask lanes, Function function, const Values*... values) {
        if (lanes == all_lanes) {
#pragma GCC unroll 4
            for (int lane = 0; lane < warp_size; ++lane) d[lane] = function(values[lane]...);
        } else {
            for (int lane : Lanes{lanes}) d[lane] = function(values[lane]...);
        }
    }

    const Linker::Symbol& symbol(const Operand& operand);
    std::vector<Reg> registers(size_t count, Type type, bool written);

    std::vector<std::string_view> modifiers_;
    size_t used_ = 0;
    std::vector<int> reads_, writes_;
};

/// Appends the statement's instructions to the linker's program.
void decode(Linker& linker, const Statement& statement);

/// The row of a special register such as %tid.x, if the operand names one.
std::optional<Reg> special_register(Decoder& decoder, const Operand& operand);

// One for each file of instructions; each returns false for an opcode that is not its own.
bool decode_integer(Decoder& decoder);
bool decode_bits(Decoder& decoder);
bool decode_float(Decoder& decoder);
bool decode_compare(Decoder& decoder);
bool decode_convert(Decoder& decoder);
bool decode_move(Decoder& decoder);
bool decode_control(Decoder& decoder);
bool decode_memory(Decoder& decoder);
bool decode_warp_exchange(Decoder& decoder);
bool decode_barrier(Decoder& decoder);
bool decode_mbarrier(Decoder& decoder);
bool decode_copy(Decoder& decoder);
bool decode_tensor_map(Decoder& decoder);
bool decode_matrix_move(Decoder& decoder);
bool decode_mma(Decoder& decoder);
bool decode_wgmma(Decoder& decoder);
bool decode_tcgen05(Decoder& decoder);

}  // namespace tilewright::sim
