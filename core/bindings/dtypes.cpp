// The DType type, and type promotion.
#include "bindings/scalars.h"
#include "bindings/symbolic.h"
#include "runtime/device/device.h"

namespace ferrule::python {

nb::tuple dtypes_to_python(DTypeSet dtypes) {
  nb::list members;
  for (size_t index = 0; index < kDTypes.size(); ++index) {
    const auto dtype = static_cast<DType>(index);
    if ((dtypes & set_of(dtype)) != 0) members.append(dtype);
  }
  return nb::tuple(members);
}

void bind_dtypes(nb::module_& module) {
  const auto kind_name = [](const DTypeInfo& dtype) {
    constexpr std::array kNames{"bool", "unsigned integer", "signed integer", "real floating",
                                "complex floating"};
    return kNames[static_cast<size_t>(dtype.kind)];
  };
  const auto refuse_construction = [](nb::handle, const nb::args&, const nb::kwargs&) {
    fail(ErrorKind::kDType, "DType cannot be called; the dtypes are names such as ferrule.float32");
  };
  nb::class_<DTypeInfo>(module, "DType", nb::is_final(), "The type of an array's elements.")
      .def("__init__", refuse_construction)
      .def_ro("name", &DTypeInfo::name)
      .def_prop_ro("kind", kind_name)
      .def_prop_ro("itemsize", [](const DTypeInfo& dtype) { return fr_dtype_size(dtype.abi); })
      .def("__str__", [](const DTypeInfo& dtype) { return dtype.name; })
      .def("__repr__",
           [](const DTypeInfo& dtype) { return nb::str("ferrule.{}").format(dtype.name); });

  nb::dict by_name;
  for (size_t index = 0; index < kDTypes.size(); ++index) {
    by_name[kDTypes[index].name] = static_cast<DType>(index);
  }
  module.attr("dtypes") = by_name;
  module.def("promote", promote);
  module.def("complex_dtype", complex_dtype);
  const auto for_scalar = [](nb::handle number, DType dtype, Device& device) {
    return scalar_dtype(as_sym_int(number) ? nb::int_(0) : checked_number(number), dtype, device);
  };
  module.def("scalar_dtype", for_scalar, nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace ferrule::python
