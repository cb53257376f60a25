// The Python module.
#include "python.h"  // Python.h must come first.

#include <atomic>
#include <memory>

#include "dispatch.h"

namespace specops {
namespace {

std::atomic<const InstructionSet*> chosen;

// Takes the GIL back when it goes out of scope.
using WithoutGil = std::unique_ptr<PyThreadState, void (*)(PyThreadState*)>;

template <class Body>
PyObject* with_python_errors(Body body) {
  try {
    return body();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const WrongValue& error) {
    return PyErr_Format(PyExc_ValueError, "%s", error.what());
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

Args* layouts_in(PyObject* capsule) { return static_cast<Args*>(PyCapsule_GetPointer(capsule, "layouts")); }

PyObject* run(PyObject*, PyObject* arguments) {
  const char* op;
  PyObject *named, *layouts;
  int threads, check_only;
  if (!PyArg_ParseTuple(arguments, "sO!ipO", &op, &PyDict_Type, &named, &threads, &check_only, &layouts))
    return nullptr;
  return with_python_errors([&] {
    const Args* earlier = layouts == Py_None ? nullptr : layouts_in(layouts);
    if (PyErr_Occurred()) throw PythonError{};
    Args args = to_args(named, earlier);
    args.threads = threads;
    args.check_only = check_only;
    {
      const WithoutGil released(PyEval_SaveThread(), PyEval_RestoreThread);
      kernel_of(*chosen.load(), op)(args);
    }
    if (earlier || check_only) return Py_NewRef(Py_None);
    return PyCapsule_New(new Args(std::move(args)), "layouts", [](PyObject* own) { delete layouts_in(own); });
  });
}

PyObject* signature(PyObject*, PyObject* arguments) {
  PyObject *named, *written;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyDict_Type, &named, &PyTuple_Type, &written)) return nullptr;
  return with_python_errors([&] {
    const Signature own(named, written);
    return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(own.words.data()), 8 * own.words.size());
  });
}

template <class Named>
PyObject* names_of(const std::vector<Named>& entries) {
  Owned names(PyTuple_New(entries.size()));
  for (size_t i = 0; names && i < entries.size(); ++i) {
    PyObject* name = PyUnicode_FromString(entries[i].name);
    if (!name || PyTuple_SetItem(names.get(), i, name) < 0) return nullptr;
  }
  return names.release();
}

PyObject* list_ops(PyObject*, PyObject*) { return names_of(chosen.load()->kernels); }

PyObject* list_instruction_sets(PyObject*, PyObject*) { return names_of(instruction_sets()); }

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
    {"run", run, METH_VARARGS,
     "run(op, args, threads, check_only, layouts): run an op's kernel on checked arguments. Without `layouts` it "
     "returns them, for later calls with the same signature."},
    {"signature", signature, METH_VARARGS, "signature(args, written): all that the checks depend on, as bytes."},
    {"ops", list_ops, METH_NOARGS, "The ops that have a kernel."},
    {"instruction_sets", list_instruction_sets, METH_NOARGS, "Those that this processor has, fastest first."},
    {"instruction_set", instruction_set, METH_NOARGS, "The one in use."},
    {"use_instruction_set", use_instruction_set, METH_VARARGS, "Switch to one of instruction_sets()."},
    {"has_openmp", has_openmp, METH_NOARGS, "Whether the kernels can use more than one thread."},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_C", "The host kernels.", -1, methods, nullptr, nullptr, nullptr, nullptr};

PyObject* create_module() {
  return with_python_errors([] {
    look_up_torch();
    chosen = &instruction_sets().front();
    return PyModule_Create(&definition);
  });
}

}  // namespace
}  // namespace specops

PyMODINIT_FUNC PyInit__C() { return specops::create_module(); }
