#include "passes/tensor/bind_layouts.h"

#include "ir/walk.h"
#include "passes/common/editing.h"
#include "support/text.h"

namespace tw {

void bind_layouts(Program& program, const std::vector<Layout>& layouts) {
  Rebinder rebinder(program);
  for (std::size_t position = 0; position < program.parameters.size(); ++position) {
    const Parameter& parameter = program.parameters[position];
    if (parameter.kind != Parameter::Kind::Tensor) continue;
    const Layout& layout = layouts.at(position);
    Tensor& tensor = program[parameter.tensor];
    tensor.alias_class = layout.alias_class;
    if (layout.same_as >= 0) rebinder.replace(parameter.tensor, program.parameters[layout.same_as].tensor);
    if (layout.row_major) continue;
    for (int dim = 0; dim < std::ssize(tensor.shape); ++dim) {
      tensor.strides.push_back(dim == layout.unit_dim ? Sym(1) : Sym::symbol(cat(tensor.name, "_stride", dim)));
    }
  }
  walk_mutable(program.body, [&](Op& op) { rebinder.apply(op); });
}

}  // namespace tw
