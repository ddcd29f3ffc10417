#include "runtime/base/op.h"

#include <algorithm>
#include <utility>

namespace ferrule {
namespace {

std::vector<Op>& catalog() {
  static auto& ops = *new std::vector<Op>;
  return ops;
}

}  // namespace

void install_ops(std::vector<Op> ops) {
  for (size_t id = 0; id < ops.size(); ++id) ops[id].id = id;
  catalog() = std::move(ops);
}

std::span<const Op> all_ops() { return catalog(); }

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::find(catalog(), name, &Op::name);
  return found == catalog().end() ? nullptr : &*found;
}

}  // namespace ferrule
