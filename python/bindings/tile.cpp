// Layouts, atoms and targets for Python, as text in and plain data out.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "inspect/describe.hpp"
#include "inspect/grid.hpp"
#include "tilewright/atom/descriptor.hpp"
#include "tilewright/format/scale_layout.hpp"
#include "tilewright/layout/print.hpp"

namespace nb = nanobind;
using namespace nb::literals;
using namespace tilewright;
using namespace tilewright::detail;
using namespace tilewright::explaining;

namespace {

using OptionalText = std::optional<std::string_view>;

/// Python's dict(key=value, ...).
template <class... Entries>
nb::dict record(Entries&&... entries) {
    return nb::borrow<nb::dict>(nb::handle(&PyDict_Type)(std::forward<Entries>(entries)...));
}

nb::object nested(const Tuple& tuple) {
    if (tuple.tree.is_leaf()) return nb::int_(tuple.tree.leaves[0].extent);
    nb::list modes;
    for (int i = 0; i < tuple.tree.rank(); ++i) modes.append(nested(tuple.mode(i)));
    return nb::tuple(modes);
}

std::array<int, 3> triple(Mnk shape) { return {shape.m, shape.n, shape.k}; }

nb::dict facts(const std::variant<int64_t, Mapping>& value) {
    if (value.index() == 0) return record("result"_a = std::get<0>(value));
    const Mapping& mapping = std::get<1>(value);
    nb::dict data =
        record("result"_a = to_string(mapping), "shape"_a = nested(mapping.layout.shape()),
               "stride"_a = nested(mapping.layout.stride()), "size"_a = size(mapping.layout));
    if (mapping.is_plain()) data["cosize"] = cosize(mapping.layout);
    return data;
}

nb::dict facts(Target target) {
    nb::dict data = record("target"_a = to_string(target), "known"_a = target.known(),
                           "features"_a = feature_names(target));
    if (!target.known()) return data;
    const Chip chip = target.chip();
    data.update(record("products"_a = chip.products, "runs_on"_a = devices_running(target),
                       "first_toolkit"_a = toolkit_name(target.first_toolkit()),
                       "shared_bytes_per_block"_a = chip.shared_bytes_per_block(),
                       "shared_bytes_per_sm"_a = chip.shared_bytes_per_sm(),
                       "threads_per_sm"_a = chip.threads_per_sm,
                       "blocks_per_sm"_a = chip.blocks_per_sm));
    return data;
}

template <class Atom>
nb::dict brief_facts(const Atom& atom) {
    return record("id"_a = join(id(atom)), "ptx"_a = join(atom.ptx()),
                  "feature"_a = info(atom.feature()).name, "threads"_a = atom.threads());
}

nb::dict facts(const CopyAtom& atom) {
    nb::dict data = brief_facts(atom);
    data.update(record("targets"_a = names(targets_with(atom.feature())),
                       "element_bits"_a = atom.element_bits(),
                       "src_layout_bits"_a = to_string(atom.source_layout()),
                       "dst_layout_bits"_a = to_string(atom.destination_layout())));
    if (atom.in_tensor_memory()) data["tmem_lanes_cols"] = std::array{atom.lanes(), atom.columns()};
    return data;
}

nb::dict facts(const MmaAtom& atom) {
    nb::dict data = brief_facts(atom);
    nb::dict types =
        record("a"_a = info(atom.a).name, "b"_a = info(atom.b).name, "c"_a = info(atom.c).name);
    data.update(record("targets"_a = names(targets_with(atom.feature())),
                       "shape_mnk"_a = triple({atom.m, atom.n, atom.k}), "types"_a = types,
                       "storage"_a = record("a"_a = storage_name(atom.a_storage),
                                            "b"_a = storage_name(atom.b_storage()),
                                            "c"_a = storage_name(atom.c_storage())),
                       "a_layout"_a = to_string(atom.a_layout()),
                       "b_layout"_a = to_string(atom.b_layout()),
                       "c_layout"_a = to_string(atom.c_layout())));
    if (atom.scale_block()) {
        types["scale"] = info(atom.scale).name;
        data.update(record("scale_block"_a = atom.scale_block(),
                           "a_scale_layout"_a = to_string(atom.a_scale_layout()),
                           "b_scale_layout"_a = to_string(atom.b_scale_layout())));
    }
    if (atom.sparse()) {
        data.update(record("chunk"_a = atom.chunk(),
                           "metadata_layout"_a = to_string(atom.metadata_layout()),
                           "metadata_order"_a = to_string(atom.metadata_order())));
    }
    if (atom.instruction() == MmaInstruction::tcgen05) {
        data["instruction_descriptor"] = instruction_descriptor(atom);
    }
    return data;
}

nb::tuple explain_layout(std::string_view expression, std::optional<int64_t> rows,
                         std::optional<int64_t> element_bits) {
    const auto value = evaluate(expression);
    nb::dict data = facts(value);
    if (rows && element_bits) throw Error("ask for a thread-value map or for banks, not both");
    if (value.index() == 0) {
        if (rows || element_bits)
            throw Error("the expression gives an integer, not a layout to draw");
        const std::string number = join(std::get<0>(value));
        return nb::make_tuple(data, Report{number + '\n', {Grid{number, {}, {}, {}}}, false});
    }
    const Mapping& mapping = std::get<1>(value);
    if (rows) return nb::make_tuple(data, describe_thread_values(mapping, *rows));
    if (!element_bits) return nb::make_tuple(data, describe_layout(mapping));
    const BankConflicts found = bank_conflicts(mapping, *element_bits);
    data["banks"] = record("ways"_a = found.ways, "vector_bytes"_a = found.vector_bytes,
                           "passes"_a = found.passes, "fewest_passes"_a = found.phases);
    return nb::make_tuple(data, describe_banks(mapping, *element_bits, found));
}

nb::tuple explain_tiled(const TiledMma& mma, Mnk tile, int64_t thread) {
    const MmaStory story(mma, tile, thread);
    const Mnk shape = mma.shape();
    nb::dict data = record(
        "atom"_a = facts(mma.atom), "tile_mnk"_a = triple(shape), "threads"_a = mma.threads(),
        "thread_layout_vmnk"_a = to_string(mma.thread_layout()), "block_tile"_a = triple(tile),
        "repeats"_a = triple({tile.m / shape.m, tile.n / shape.n, tile.k / shape.k}),
        "thread"_a = thread);
    nb::dict partitions;
    for (const MmaOperand operand : story.operands()) {
        const char* key =
            std::array{"a", "b", "c", "a_scales", "b_scales", "metadata"}[int(operand)];
        std::vector<std::array<int, 2>> places;
        for (const auto [row, column] : story.held(operand)) places.push_back({row, column});
        data[key] = places;
        partitions[key] = to_string(partition(mma, operand, tile).layout);
    }
    data["partitions"] = partitions;
    return nb::make_tuple(data, story.report());
}

nb::tuple explain_mma(std::string_view atom, OptionalText atoms, OptionalText permutation,
                      std::optional<std::array<int, 3>> tile, int64_t thread,
                      OptionalText targets) {
    TiledMma mma{find_mma(atom)};
    if (targets) {
        for (const Target target : parse_targets(*targets)) require_on(mma.atom, target);
    }
    if (atoms) mma.atoms = evaluate_layout(*atoms);
    if (permutation) mma.permutation = evaluate_tiler(*permutation);
    const Mnk shape = checked(mma).shape();
    return explain_tiled(mma, tile ? Mnk{(*tile)[0], (*tile)[1], (*tile)[2]} : shape, thread);
}

nb::tuple explain_atoms(std::string_view filter, OptionalText target) {
    const Catalog catalog =
        find_atoms(filter, target ? std::optional(parse_target(*target)) : std::nullopt);
    nb::list mma, copy;
    const nb::dict data = record("mma"_a = mma, "copy"_a = copy);
    for (const CopyAtom& atom : catalog.copy) copy.append(facts(atom));
    if (catalog.mma.size() + catalog.copy.size() > 1) {
        for (const MmaAtom& atom : catalog.mma) mma.append(brief_facts(atom));
        return nb::make_tuple(data, describe_catalog(catalog, !filter.empty()));
    }
    if (catalog.mma.empty()) return nb::make_tuple(data, describe_copy(catalog.copy[0]));
    const TiledMma alone{catalog.mma[0]};
    mma.append(facts(alone.atom));
    return nb::make_tuple(data, MmaStory(alone, alone.shape(), 0).report());
}

nb::tuple explain_targets(OptionalText text) {
    const std::vector<Target> targets = text ? parse_targets(*text) : known_targets();
    nb::dict data = targets.size() == 1 ? facts(targets[0]) : nb::dict();
    std::vector<std::string> common;
    for (int i = 0; i < feature_count; ++i) {
        const auto has = [&](Target target) { return target.has(Feature(i)); };
        if (std::all_of(targets.begin(), targets.end(), has))
            common.emplace_back(info(Feature(i)).name);
    }
    nb::list each;
    for (const Target target : targets) each.append(facts(target));
    data.update(record("features"_a = common, "targets"_a = each));
    return nb::make_tuple(data, text ? describe_targets(targets) : describe_all_targets());
}

}  // namespace

void bind_tile(nb::module_& module) {
    nb::module_ tile = module.def_submodule("tile");
    nb::class_<Report>(tile, "Report")
        .def("text", &Report::text)
        .def("svg", [](const Report& report) { return to_svg(report.grids); });

    const auto optional = nb::arg().none();
    tile.def("evaluate", [](std::string_view expression) { return facts(evaluate(expression)); });
    tile.def("explain_layout", explain_layout, nb::arg(), optional, optional);
    tile.def("explain_mma", explain_mma, nb::arg(), optional, optional, optional, nb::arg(),
             optional);
    tile.def("explain_atoms", explain_atoms, nb::arg(), optional);
    tile.def("explain_targets", explain_targets, optional);
    tile.def("scale_layout", [](int64_t rows, int64_t k, int64_t block, int64_t batches) {
        return to_string(scale_128x4_layout(rows, k, block, batches));
    });

    tile.def("target", [](std::string_view text) { return facts(parse_target(text)); });
    tile.def("targets", [](std::string_view text) { return names(parse_targets(text)); });
    tile.def("device_target", [](std::string_view text) {
        const Target device = parse_target(text);
        return to_string(Target::of_device(device.sm / 10, device.sm % 10));
    });
    tile.def("target_has", target_has);
    tile.def("runs_on", [](std::string_view target, std::string_view device) {
        return parse_target(target).runs_on(parse_target(device));
    });
    tile.def("gencode_flags", gencode_flags);
}
