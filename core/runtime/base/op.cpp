#include "runtime/base/op.h"

#include <algorithm>
#include <utility>

namespace ferrule {
namespace {

std::vector<Op>& installed_ops() {
  static auto& ops = *new std::vector<Op>;
  return ops;
}

}  // namespace

void install_ops(std::vector<Op> ops) { installed_ops() = std::move(ops); }

std::span<const Op> all_ops() { return installed_ops(); }

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::find(installed_ops(), name, &Op::name);
  return found == installed_ops().end() ? nullptr : &*found;
}

}  // namespace ferrule
