// One self-contained page about a model: its interface, graph, cuts, findings, costs and errors.
#pragma once

#include <string>

#include "analysis/check/check.h"
#include "analysis/inspect.h"

namespace pippin {

// `options` are those that the inspection was made with.
std::string html_report(const LoadedModel& loaded, const Inspection& inspection,
                        const CompileOptions& options);

}  // namespace pippin
