#include "compiler/target.h"
#include "runtime/apple/mps_legalize.h"

namespace pippin {
namespace {

// The delegate builds its graph from the IR for whatever sizes arrive, so its one variant holds
// only the ports.
class MpsTarget final : public Target {
 public:
  MpsTarget(const Function& function, Precision precision)
      : function_(function), precision_(precision) {}

  Backend backend() const override { return Backend::kMps; }

  Offer offer() const override {
    return {backend(), apple::find_mps_blockers(function_.graph), apple::mps_edge_blocker};
  }

  std::vector<Variant> compile(const Graph& partition, Notes&) const override {
    return {{.inputs = apple::mps_input_ports(partition, precision_),
             .outputs = apple::mps_output_ports(partition),
             .precision = precision_}};
  }

 private:
  const Function& function_;
  Precision precision_;
};

}  // namespace

std::unique_ptr<Target> make_mps_target(const Function& function, Precision precision) {
  return std::make_unique<MpsTarget>(function, precision);
}

}  // namespace pippin
