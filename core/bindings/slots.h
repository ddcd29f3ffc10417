// Type slots skip nanobind's overload dispatch, which would cost a tenth of a small op.
#pragma once

#include <new>

#include "bindings/python.h"

namespace ferrule::python {

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

// Runs `body() -> nb::object` for the interpreter, which must get null instead of an exception.
template <class Body>
PyObject* as_slot(Body body) {
  try {
    return body().release().ptr();
  } catch (const Error& error) {
    set_python_error(error.kind(), error.what());
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    set_python_error(ErrorKind::kOutOfMemory, kNoHostMemory);
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace ferrule::python
