// One self-contained page about a model: its interface, graph, cuts, findings, costs and errors.
#pragma once

#include <optional>
#include <string>

#include "analysis/inspect.h"

namespace pippin {

struct ReportOptions {
  CompileOptions compile;         // Those that the inspection was made with.
  std::optional<Tensors> inputs;  // For measuring each layer's error; seeded ones by default.
};

std::string html_report(const LoadedModel& loaded, const Inspection& inspection,
                        const ReportOptions& options);

}  // namespace pippin
