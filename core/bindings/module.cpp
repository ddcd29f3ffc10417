// The extension module ferrule._core.
#include "bindings/python.h"
#include "ops/op_table.h"

NB_MODULE(_core, module) {  // NOLINT: the macro's own style.
  using namespace ferrule;
  // Devices, dtypes and ops live as long as the process, by design.
  nb::set_leak_warnings(false);
  install_ops(ops::op_table());
  python::bind_dtypes(module);
  python::bind_devices(module);
  python::bind_sym_int(module);
  python::bind_array(module);
  python::bind_views(module);
  python::bind_dlpack(module);
  python::bind_ops(module);
  python::bind_tracing(module);
  python::bind_plans(module);
  python::bind_graph(module);
  python::bind_embedder(module);
}
