// The Python binding. It reads tensors through their Python attributes, so building needs no torch, and one abi3
// binary serves every version of Python and torch.
#include <Python.h>

#include <atomic>
#include <memory>

#include "dispatch.h"

namespace specops {
namespace {

// A Python exception is already set.
struct PythonError {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

PyObject* checked(PyObject* object) {
  if (!object) throw PythonError{};
  return object;
}

int64_t to_integer(PyObject* object) {
  const int64_t value = PyLong_AsLongLong(object);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

struct KnownDType {
  const char* name;
  DType dtype;
  int64_t item_size;
  PyObject* object = nullptr;
};

KnownDType known_dtypes[] = {
    {"int32", DType::i32, 4},   {"int64", DType::i64, 8},   {"float32", DType::f32, 4}, {"bfloat16", DType::bf16, 2},
    {"float16", DType::f16, 2}, {"float64", DType::f64, 8}, {"int16", DType::i16, 2},   {"int8", DType::i8, 1},
};
PyObject *data_ptr_name, *dtype_name, *shape_name, *stride_name, *itemsize_name;
std::atomic<const InstructionSet*> chosen;

std::vector<int64_t> to_integers(const Owned& tuple) {
  const Py_ssize_t size = PyTuple_Size(tuple.get());
  if (size < 0) throw PythonError{};
  std::vector<int64_t> values(size);
  for (Py_ssize_t i = 0; i < size; ++i) values[i] = to_integer(PyTuple_GetItem(tuple.get(), i));
  return values;
}

Tensor to_tensor(PyObject* object) {
  const auto attribute = [](PyObject* of, PyObject* name) { return Owned(checked(PyObject_GetAttr(of, name))); };
  const auto call = [=](PyObject* name) { return Owned(checked(PyObject_CallMethodObjArgs(object, name, nullptr))); };
  Tensor tensor;
  tensor.data = static_cast<char*>(PyLong_AsVoidPtr(call(data_ptr_name).get()));
  tensor.shape = to_integers(attribute(object, shape_name));
  tensor.strides = to_integers(call(stride_name));
  const Owned dtype = attribute(object, dtype_name);
  for (const KnownDType& known : known_dtypes) {
    if (known.object != dtype.get()) continue;
    tensor.dtype = known.dtype;
    tensor.item_size = known.item_size;
    return tensor;
  }
  tensor.item_size = to_integer(attribute(dtype.get(), itemsize_name).get());
  return tensor;
}

Args::Value to_value(PyObject* object) {
  if (PyLong_Check(object)) return to_integer(object);
  if (Py_TYPE(object) == &PyFloat_Type) return PyFloat_AsDouble(object);
  if (!PyList_Check(object)) return to_tensor(object);
  std::vector<Tensor> tensors;
  tensors.reserve(PyList_Size(object));
  for (Py_ssize_t i = 0; i < PyList_Size(object); ++i) tensors.push_back(to_tensor(PyList_GetItem(object, i)));
  return tensors;
}

std::string_view to_view(PyObject* text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (!data) throw PythonError{};
  return {data, static_cast<size_t>(size)};
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* state_;
};

PyObject* run(PyObject*, PyObject* arguments) {
  const char* op;
  PyObject* named;
  int threads, check_only;
  if (!PyArg_ParseTuple(arguments, "sO!ip", &op, &PyDict_Type, &named, &threads, &check_only)) return nullptr;
  try {
    Args args;
    args.threads = threads;
    args.check_only = check_only;
    args.values.reserve(PyDict_Size(named));
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(named, &position, &name, &value);) {
      if (value != Py_None) args.values.emplace_back(to_view(name), to_value(value));
    }
    const WithoutGil released;
    chosen.load()->run(op, args);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const WrongValue& error) {
    return PyErr_Format(PyExc_ValueError, "%s", error.what());
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  return Py_NewRef(Py_None);
}

PyObject* list_instruction_sets(PyObject*, PyObject*) {
  Owned names(PyTuple_New(instruction_sets().size()));
  for (size_t i = 0; names && i < instruction_sets().size(); ++i) {
    PyObject* name = PyUnicode_FromString(instruction_sets()[i].name);
    if (!name || PyTuple_SetItem(names.get(), i, name) < 0) return nullptr;
  }
  return names.release();
}

PyObject* instruction_set(PyObject*, PyObject*) { return PyUnicode_FromString(chosen.load()->name); }

PyObject* use_instruction_set(PyObject*, PyObject* arguments) {
  const char* name;
  if (!PyArg_ParseTuple(arguments, "s", &name)) return nullptr;
  for (const InstructionSet& set : instruction_sets()) {
    if (std::string_view(set.name) != name) continue;
    chosen = &set;
    return Py_NewRef(Py_None);
  }
  return PyErr_Format(PyExc_ValueError, "this processor has no instruction set %s", name);
}

PyObject* has_openmp(PyObject*, PyObject*) {
#ifdef _OPENMP
  return Py_NewRef(Py_True);
#else
  return Py_NewRef(Py_False);
#endif
}

PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, "run(op, args, threads, check_only): run an op's kernel on checked arguments."},
    {"instruction_sets", list_instruction_sets, METH_NOARGS, "Those that this processor has, fastest first."},
    {"instruction_set", instruction_set, METH_NOARGS, "The one in use."},
    {"use_instruction_set", use_instruction_set, METH_VARARGS, "Switch to one of instruction_sets()."},
    {"has_openmp", has_openmp, METH_NOARGS, "Whether the kernels can use more than one thread."},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_C", "The host kernels.", -1, methods, nullptr, nullptr, nullptr, nullptr};

PyObject* create_module() try {
  const Owned torch(checked(PyImport_ImportModule("torch")));
  for (KnownDType& known : known_dtypes) known.object = checked(PyObject_GetAttrString(torch.get(), known.name));
  data_ptr_name = checked(PyUnicode_InternFromString("data_ptr"));
  dtype_name = checked(PyUnicode_InternFromString("dtype"));
  shape_name = checked(PyUnicode_InternFromString("shape"));
  stride_name = checked(PyUnicode_InternFromString("stride"));
  itemsize_name = checked(PyUnicode_InternFromString("itemsize"));
  chosen = &instruction_sets().front();
  return PyModule_Create(&definition);
} catch (const PythonError&) {
  return nullptr;
}

}  // namespace
}  // namespace specops

PyMODINIT_FUNC PyInit__C() { return specops::create_module(); }
