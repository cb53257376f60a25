// Reads an op's arguments through their Python attributes, so building needs no torch, and one abi3 binary serves
// every version of Python and torch.
#pragma once

#include <Python.h>

#include <algorithm>
#include <memory>

#include "args.h"

namespace specops {

// A Python exception is already set.
struct PythonError {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

inline PyObject* checked(PyObject* object) {
  if (!object) throw PythonError{};
  return object;
}

inline int64_t to_integer(PyObject* object) {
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

inline KnownDType known_dtypes[] = {
    {"int32", DType::i32, 4},   {"int64", DType::i64, 8},   {"float32", DType::f32, 4}, {"bfloat16", DType::bf16, 2},
    {"float16", DType::f16, 2}, {"float64", DType::f64, 8}, {"int16", DType::i16, 2},   {"int8", DType::i8, 1},
};
inline PyObject *data_ptr_name, *device_name, *dtype_name, *itemsize_name, *requires_grad_name, *shape_name,
    *stride_name;

inline void look_up_torch() {
  const Owned torch(checked(PyImport_ImportModule("torch")));
  for (KnownDType& known : known_dtypes) known.object = checked(PyObject_GetAttrString(torch.get(), known.name));
  data_ptr_name = checked(PyUnicode_InternFromString("data_ptr"));
  device_name = checked(PyUnicode_InternFromString("device"));
  dtype_name = checked(PyUnicode_InternFromString("dtype"));
  itemsize_name = checked(PyUnicode_InternFromString("itemsize"));
  requires_grad_name = checked(PyUnicode_InternFromString("requires_grad"));
  shape_name = checked(PyUnicode_InternFromString("shape"));
  stride_name = checked(PyUnicode_InternFromString("stride"));
}

inline Owned attribute(PyObject* object, PyObject* name) { return Owned(checked(PyObject_GetAttr(object, name))); }

inline Owned call_method(PyObject* object, PyObject* name) {
  return Owned(checked(PyObject_CallMethodObjArgs(object, name, nullptr)));
}

inline char* data_of(PyObject* tensor) {
  return static_cast<char*>(PyLong_AsVoidPtr(call_method(tensor, data_ptr_name).get()));
}

inline std::vector<int64_t> to_integers(const Owned& tuple) {
  const Py_ssize_t size = PyTuple_Size(tuple.get());
  if (size < 0) throw PythonError{};
  std::vector<int64_t> values(size);
  for (Py_ssize_t i = 0; i < size; ++i) values[i] = to_integer(PyTuple_GetItem(tuple.get(), i));
  return values;
}

inline Tensor to_tensor(PyObject* object, PyObject* dtype) {
  Tensor tensor;
  tensor.data = data_of(object);
  tensor.shape = to_integers(attribute(object, shape_name));
  tensor.strides = to_integers(call_method(object, stride_name));
  for (const KnownDType& known : known_dtypes) {
    if (known.object != dtype) continue;
    tensor.dtype = known.dtype;
    tensor.item_size = known.item_size;
    return tensor;
  }
  tensor.item_size = to_integer(attribute(dtype, itemsize_name).get());
  return tensor;
}

inline Args::Value to_value(PyObject* object) {
  const auto read_tensor = [](PyObject* each) { return to_tensor(each, attribute(each, dtype_name).get()); };
  if (object == Py_None) return {};
  if (PyLong_Check(object)) return to_integer(object);
  if (Py_TYPE(object) == &PyFloat_Type) return PyFloat_AsDouble(object);
  if (!PyList_Check(object)) return read_tensor(object);
  std::vector<Tensor> tensors;
  for (Py_ssize_t i = 0; i < PyList_Size(object); ++i) tensors.push_back(read_tensor(PyList_GetItem(object, i)));
  return tensors;
}

inline std::string_view to_view(PyObject* text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (!data) throw PythonError{};
  return {data, static_cast<size_t>(size)};
}

// `earlier`, if given, is a call with the same signature, so only the tensors' addresses are read again.
inline Args to_args(PyObject* named, const Args* earlier) {
  Args args = earlier ? *earlier : Args();
  args.values.resize(PyDict_Size(named));
  PyObject *name, *object;
  for (Py_ssize_t position = 0, index = 0; PyDict_Next(named, &position, &name, &object); ++index) {
    auto& [key, value] = args.values[index];
    key = to_view(name);
    if (!earlier) {
      value = to_value(object);
    } else if (Tensor* tensor = std::get_if<Tensor>(&value)) {
      tensor->data = data_of(object);
    } else if (auto* tensors = std::get_if<std::vector<Tensor>>(&value)) {
      for (size_t i = 0; i < tensors->size(); ++i) (*tensors)[i].data = data_of(checked(PyList_GetItem(object, i)));
    }
  }
  return args;
}

// All of a call that its checks and its launches depend on: everything but values and the upper bits of addresses.
class Signature {
 public:
  Signature(PyObject* named, PyObject* written) {
    words.reserve(256);
    PyObject *name, *object;
    for (Py_ssize_t position = 0; PyDict_Next(named, &position, &name, &object);) {
      words.push_back(reinterpret_cast<intptr_t>(Py_TYPE(object)));
      if (PyLong_Check(object)) {
        words.push_back(to_integer(object));
      } else if (Py_TYPE(object) == &PyFloat_Type) {
        const double value = PyFloat_AsDouble(object);
        words.push_back(read<int64_t>(&value));
      } else if (PyList_Check(object)) {
        words.push_back(PyList_Size(object));
        const bool is_written = PySequence_Contains(written, name) == 1;
        for (Py_ssize_t i = 0; i < PyList_Size(object); ++i) add(PyList_GetItem(object, i), is_written);
      } else if (object != Py_None) {
        add(object, PySequence_Contains(written, name) == 1);
      }
    }
    if (PyTuple_Size(written) > 0) add_distances();
  }

  std::vector<int64_t> words;

 private:
  struct Extent {
    intptr_t first, last;
    bool written;
    size_t place;
  };

  // Where tensors interleave with a written one, as keys and values do, the checks depend on their distances too.
  void add_distances() {
    std::sort(extents_.begin(), extents_.end(), [](const Extent& a, const Extent& b) { return a.first < b.first; });
    for (size_t begin = 0, end = 0; begin < extents_.size(); begin = end) {
      bool written = false;
      for (intptr_t reach = extents_[begin].last; end < extents_.size() && extents_[end].first <= reach; ++end) {
        reach = std::max(reach, extents_[end].last);
        written |= extents_[end].written;
      }
      for (size_t i = begin; written && end - begin > 1 && i < end; ++i) {
        words.insert(words.end(), {int64_t(extents_[i].place), extents_[i].first - extents_[begin].first});
      }
    }
  }

  void add(PyObject* object, bool written) {
    const Owned dtype = attribute(object, dtype_name);
    const Tensor tensor = to_tensor(object, dtype.get());
    const auto first = reinterpret_cast<intptr_t>(tensor.data);
    const bool needs_gradient = written && attribute(object, requires_grad_name).get() == Py_True;
    words.insert(words.end(), {reinterpret_cast<intptr_t>(dtype.get()), first % 16, needs_gradient,
                               PyObject_Hash(attribute(object, device_name).get()), int64_t(tensor.shape.size())});
    int64_t elements = 1;
    for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      words.insert(words.end(), {tensor.shape[dim], tensor.strides[dim]});
      elements += (tensor.shape[dim] - 1) * tensor.strides[dim];
    }
    if (std::count(tensor.shape.begin(), tensor.shape.end(), 0)) return;
    extents_.push_back({first, first + elements * tensor.item_size - 1, written, extents_.size()});
  }

  std::vector<Extent> extents_;
};

}  // namespace specops
