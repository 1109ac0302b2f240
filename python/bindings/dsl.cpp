// Checks and packs the arguments of a kernel that was written in Python, and launches it. CUDA's
// functions arrive as addresses, so this works in a build that had no toolkit.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <span>

#include "base/text.hpp"
#include "tilewright/pipeline/map_fields.hpp"

namespace nb = nanobind;
using namespace nb::literals;
using namespace tilewright;
using namespace tilewright::detail;

namespace {

using Address = std::uintptr_t;
using Extents = std::array<uint32_t, 3>;
constexpr Extents largest_grid = {INT32_MAX, 65535, 65535};
constexpr int max_rank = 16;

template <class Function>
Function* function_at(Address address) {
    return reinterpret_cast<Function*>(address);
}

Extents grid_extents(nb::handle grid, uint32_t cluster) {
    const bool is_list = nb::isinstance<nb::tuple>(grid) || nb::isinstance<nb::list>(grid);
    const size_t count = is_list ? nb::len(grid) : 1;
    const auto shown = [&] {
        return join("the grid is ", std::string(nb::repr(grid).c_str()).substr(0, 80));
    };
    Extents extents = {1, 1, 1};
    for (size_t axis = 0; axis < std::max<size_t>(count, 1); ++axis) {
        const nb::object item = is_list && count > 0 ? grid[axis] : nb::borrow(grid);
        if (count > 3 || !PyIndex_Check(item.ptr()))
            fail<Error::Kind::type>(shown(), ", but must be one to three integers");
        const Py_ssize_t extent = PyNumber_AsSsize_t(item.ptr(), nullptr);  // which saturates
        if (extent == -1 && PyErr_Occurred()) nb::raise_python_error();
        if (extent < 0 || extent > largest_grid[axis])
            fail(shown(), ", but its extents must be from 0 to (", listed(largest_grid), ")");
        extents[axis] = extent;
    }
    if (extents[0] % cluster != 0)
        fail(shown(), ", but must start with a multiple of the cluster, ", cluster);
    return extents;
}

/// A tensor or a number, as Python has it. Asking torch is most of the time of a launch.
struct Leaf {
    nb::handle number;
    const void* data = nullptr;
    int rank = 0;
    std::array<int64_t, max_rank> extents = {1}, strides = {0};

    std::span<const int64_t> shape() const { return {extents.data(), size_t(rank)}; }
    bool is_empty() const { return std::count(shape().begin(), shape().end(), 0) > 0; }
};

nb::object owned(PyObject* result) {
    if (!result) nb::raise_python_error();
    return nb::steal(result);
}

nb::object interned(const char* name) { return owned(PyUnicode_InternFromString(name)); }

enum class Form { boolean, int32, int64, real, view, aligned_view, scales, source, target };

/// One parameter of the C++ kernel.
struct Parameter {
    std::string label;
    Form form;
    size_t leaf;
    MapBox box;
};

template <class T>
void append(std::string& bytes, const T& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// As a dsl::Tensor.
void append_view(std::string& bytes, const Leaf& tensor) {
    const int rank = std::max(tensor.rank, 1);
    append(bytes, tensor.data);
    for (int i = 0; i < rank; ++i) append(bytes, tensor.strides[i]);
    for (int i = 0; i < round_up(rank, 2); ++i) append(bytes, int32_t(tensor.extents[i]));
}

void append_tensor(std::string& bytes, const Parameter& parameter, const Leaf& leaf,
                   EncodeTiled* encode) {
    const StridedTensor tensor{leaf.data, leaf.rank, leaf.extents.data(), leaf.strides.data()};
    const Form form = parameter.form;
    for (const int64_t extent : leaf.shape())
        TILEWRIGHT_CHECK(extent <= INT32_MAX, "extents must be below 2^31");
    TILEWRIGHT_CHECK(leaf.data || leaf.is_empty(),
                     "it has no memory of its own: pass a plain tensor");
    if (form == Form::source || form == Form::target)
        return append(bytes,
                      encode_map(encode, tensor.map_fields(parameter.box, form == Form::target)));
    if (form == Form::scales) {
        TILEWRIGHT_CHECK(leaf.extents[2] == 512 &&
                             (leaf.extents[1] == 1 || leaf.strides[1] == 512) &&
                             (leaf.extents[0] == 1 || leaf.strides[0] == 512 * leaf.extents[1]),
                         "scales must be as `arrange` gives them");
    }
    if (form != Form::view && !leaf.is_empty()) tensor.check_alignment(parameter.box.bits);
    append_view(bytes, leaf);
}

void append_parameter(std::string& bytes, const Parameter& parameter, const Leaf& leaf,
                      EncodeTiled* encode) {
    if (parameter.form == Form::boolean) return append(bytes, nb::cast<bool>(leaf.number));
    if (parameter.form == Form::int32) return append(bytes, nb::cast<int32_t>(leaf.number));
    if (parameter.form == Form::int64) return append(bytes, nb::cast<int64_t>(leaf.number));
    if (parameter.form == Form::real) return append(bytes, float(nb::cast<double>(leaf.number)));
    try {
        append_tensor(bytes, parameter, leaf, encode);
    } catch (const Error& error) {
        fail("`", parameter.label, "` has shape [", listed(leaf.shape()), "] and strides [",
             listed(std::span(leaf.strides.data(), leaf.rank)), "], but ", error.what());
    }
}

/// The C++ type that a number has in a kernel; a view for anything else.
Form form_of(nb::handle value) {
    if (PyBool_Check(value.ptr())) return Form::boolean;
    if (PyFloat_Check(value.ptr())) return Form::real;
    int64_t number = 0;
    if (!PyLong_Check(value.ptr()) || !nb::try_cast(value, number)) return Form::view;
    return number == int32_t(number) ? Form::int32 : Form::int64;
}

/// It calls Python directly, since nanobind's accessors and casts double the time.
class Reader {
public:
    bool is_tensor(nb::handle value) const {
        return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_.ptr()));
    }

    bool is_plain(nb::handle tensor, nb::handle dtype, int gpu) const {
        return get(tensor, dtype_).is(dtype) &&
               PyLong_AsLong(call(tensor, get_device_).ptr()) == gpu &&
               call(tensor, is_neg_).is(Py_False);
    }

    void read(nb::handle tensor, Leaf& leaf) const {
        const nb::object shape = get(tensor, shape_), strides = call(tensor, stride_);
        leaf.data = PyLong_AsVoidPtr(call(tensor, data_ptr_).ptr());
        leaf.rank = PyTuple_Size(strides.ptr());
        if (leaf.rank > max_rank) fail("a kernel's tensors have at most ", max_rank, " dimensions");
        for (int i = 0; i < leaf.rank; ++i) {
            leaf.extents[i] = PyLong_AsLongLong(PyTuple_GetItem(shape.ptr(), i));
            leaf.strides[i] = PyLong_AsLongLong(PyTuple_GetItem(strides.ptr(), i));
        }
        if (PyErr_Occurred()) nb::raise_python_error();
    }

    Leaf read(nb::handle value) const {
        Leaf leaf{value};
        if (is_tensor(value)) read(value, leaf);
        return leaf;
    }

private:
    static nb::object get(nb::handle tensor, nb::handle name) {
        return owned(PyObject_GetAttr(tensor.ptr(), name.ptr()));
    }
    static nb::object call(nb::handle tensor, nb::handle name) {
        PyObject* const self = tensor.ptr();
        return owned(PyObject_VectorcallMethod(name.ptr(), &self, 1, nullptr));
    }

    nb::object tensor_ = nb::module_::import_("torch").attr("Tensor");
    nb::object dtype_ = interned("dtype"), get_device_ = interned("get_device"),
               is_neg_ = interned("is_neg"), shape_ = interned("shape"),
               stride_ = interned("stride"), data_ptr_ = interned("data_ptr");
};

/// Whether each (scope, name, value) still holds. A name that was absent has the value `missing`.
bool are_current(const nb::list& captured, nb::handle missing) {
    for (const nb::handle entry : captured) {
        PyObject *scope = PyTuple_GetItem(entry.ptr(), 0), *name = PyTuple_GetItem(entry.ptr(), 1);
        const nb::object now = PyDict_Check(scope)
                                   ? nb::borrow(PyDict_GetItemWithError(scope, name))
                                   : nb::handle(scope).attr("get")(nb::handle(name), missing);
        if (!(now ? nb::handle(now) : missing).is(PyTuple_GetItem(entry.ptr(), 2))) return false;
    }
    return true;
}

/// The bytes of each parameter, from its value.
std::vector<nb::bytes> pack(const std::vector<Parameter>& parameters, const nb::list& values,
                            Address encode) {
    const Reader reader;
    std::vector<nb::bytes> packed;
    for (const Parameter& parameter : parameters) {
        std::string bytes;
        append_parameter(bytes, parameter, reader.read(values[packed.size()]),
                         function_at<EncodeTiled>(encode));
        packed.emplace_back(bytes.data(), bytes.size());
    }
    return packed;
}

/// One GPU. The addresses are those of cudaLaunchKernel, cuTensorMapEncodeTiled and cuCtxGetDevice.
struct Gpu {
    int index;
    Address launch, encode, context_device;
    nb::object current_stream, raise_error;

    bool is_current() const {
        int device = -1;
        return function_at<int(int*)>(context_device)(&device) == 0 && device == index;
    }
};

/// What an argument must be: None, a number of a form, or a tensor of a dtype and rank.
struct Kind {
    std::optional<Form> form;
    nb::object dtype;
    int rank;
    bool is_written;
};

struct Launcher {
    Gpu gpu;
    Address kernel;
    uint32_t threads, cluster, shared_bytes;
    std::vector<Parameter> parameters;
    std::vector<Kind> kinds;
    Reader reader = {};
    nb::object increment_version = nb::module_::import_("torch._C").attr("_increment_version");

    /// Takes each parameter's value. The GPU must be the current one.
    void launch(nb::handle grid, const nb::list& values) const {
        start(grid, [&](size_t index) { return reader.read(values[index]); });
    }

    /// Launches if the GPU is the current one and the arguments are of its kinds. Says if it did.
    bool try_launch(nb::handle grid, const nb::tuple& arguments) const {
        if (arguments.size() != kinds.size() || !gpu.is_current()) return false;
        std::vector<Leaf> leaves;
        leaves.reserve(kinds.size());
        for (size_t i = 0; i < kinds.size(); ++i) {
            if (!accept(kinds[i], arguments[i], leaves)) return false;
        }
        start(grid, [&](size_t index) -> const Leaf& { return leaves[parameters[index].leaf]; });
        for (size_t i = 0; i < kinds.size(); ++i) {
            if (kinds[i].is_written) increment_version(nb::make_tuple(arguments[i]));
        }
        return true;
    }

    bool accept(const Kind& kind, nb::handle value, std::vector<Leaf>& leaves) const {
        if (!kind.form) return value.is_none();
        Leaf& leaf = leaves.emplace_back();
        leaf.number = value;
        if (kind.form != Form::view) return form_of(value) == kind.form;
        try {
            if (!reader.is_tensor(value) || !reader.is_plain(value, kind.dtype, gpu.index))
                return false;
            reader.read(value, leaf);
            return leaf.rank == kind.rank;
        } catch (const nb::python_error& error) {  // a sparse or nested tensor
            if (!error.matches(PyExc_RuntimeError)) throw;
            return false;
        }
    }

    template <class LeafOf>
    void start(nb::handle grid, LeafOf leaf_of) const {
        const Extents blocks = grid_extents(grid, cluster);
        if (std::count(blocks.begin(), blocks.end(), 0) > 0) return;
        std::string bytes;
        // No parameter is larger than a view, so `bytes` never moves.
        bytes.reserve(parameters.size() * sizeof(Leaf));
        std::vector<const char*> pointers(parameters.size());
        for (size_t i = 0; i < parameters.size(); ++i) {
            pointers[i] = bytes.data() + bytes.size();
            append_parameter(bytes, parameters[i], leaf_of(i),
                             function_at<EncodeTiled>(gpu.encode));
        }
        const auto stream = nb::cast<Address>(gpu.current_stream(gpu.index));
        int status = 0;
        {
            const nb::gil_scoped_release unlocked;  // it blocks while the stream's queue is full
            status = function_at<int(Address, Extents, Extents, const char**, size_t, Address)>(
                gpu.launch)(kernel, blocks, {threads, 1, 1}, pointers.data(), shared_bytes, stream);
        }
        if (status != 0) gpu.raise_error(status);
    }
};

/// Takes pairs of a Launcher and what its kernel captured, and says whether one of them launched.
bool try_launchers(const nb::tuple& known, nb::handle missing, nb::handle grid,
                   const nb::tuple& arguments) {
    for (const nb::handle pair : known) {
        const nb::handle launcher = PyTuple_GetItem(pair.ptr(), 0),
                         captured = PyTuple_GetItem(pair.ptr(), 1);
        if (are_current(nb::borrow<nb::list>(captured), missing) &&
            nb::cast<const Launcher&>(launcher).try_launch(grid, arguments))
            return true;
    }
    return false;
}

/// `lines` of `line_bytes` are a SharedTile as it lies in a tensor.
Parameter make_parameter(std::string label, Form form, size_t leaf, const std::string& type,
                         int bits, int lines, int line_bytes) {
    const int width = box_width(line_bytes);
    const MapType map_type = type == "f32"    ? MapType::f32
                             : type == "bf16" ? MapType::bf16
                             : type == "f16"  ? MapType::f16
                             : type == "s32"  ? MapType::s32
                                              : unsigned_map(bits);
    return {std::move(label),
            form,
            leaf,
            {map_type, bits, box_height(lines), 8 * width / bits, SwizzleMode(width)}};
}

}  // namespace

void bind_dsl(nb::module_& module) {
    nb::module_ dsl = module.def_submodule("dsl");
    dsl.attr("largest_grid") = largest_grid;
    dsl.def("grid_extents", grid_extents, nb::arg().none(), nb::arg());
    dsl.def("are_current", are_current);
    dsl.def("pack", pack);
    nb::enum_<Form>(dsl, "Form")
        .value("bool", Form::boolean)
        .value("int", Form::int32)
        .value("int64_t", Form::int64)
        .value("float", Form::real)
        .value("view", Form::view)
        .value("aligned_view", Form::aligned_view)
        .value("scales", Form::scales)
        .value("source", Form::source)
        .value("target", Form::target);
    nb::class_<Parameter>(dsl, "Parameter")
        .def(nb::new_(&make_parameter), "label"_a, "form"_a, "leaf"_a, "type"_a = "", "bits"_a = 8,
             "lines"_a = 8, "line_bytes"_a = 16);
    nb::class_<Kind>(dsl, "Kind")
        .def(nb::init<std::optional<Form>, nb::object, int, bool>(), "form"_a.none(),
             "dtype"_a = nb::none(), "rank"_a = 0, "is_written"_a = false);
    nb::class_<Gpu>(dsl, "Gpu")
        .def(nb::init<int, Address, Address, Address, nb::object, nb::object>())
        .def("is_current", &Gpu::is_current);
    nb::class_<Launcher>(dsl, "Launcher")
        .def(nb::init<Gpu, Address, uint32_t, uint32_t, uint32_t, std::vector<Parameter>,
                      std::vector<Kind>>())
        .def("launch", &Launcher::launch);
    dsl.def("try_launchers", try_launchers, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}
