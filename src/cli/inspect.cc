#include "diagnose/inspect.h"

#include "cli/commands.h"
#include "cli/flags.h"
#include "driver/saved_results.h"
#include "ir/text.h"
#include "present/report/report.h"

namespace pippin::cli {
namespace {

class InspectCommand : public Command {
  Description describe() const override {
    return {"inspect", "Show a model's interface, and what runs where and why",
            "  pippin inspect model.onnx --shape x=1x3x640x640\n"
            "  pippin inspect model.pippin --html report.html"};
  }

  void declare(Options options) override {
    model_.declare(options);
    options.flag("--ir", "Print the optimized graph as text", ir_);
    options.add({"--html", "FILE", "Also write a self-contained report to open in a browser"},
                html_);
    inputs_.declare(options);
    compile_.declare(options);
  }

  Status run() override {
    const LoadedModel loaded = model_.load();
    if (ir_ && html_.empty()) return print_ir(loaded);
    const Function& function = loaded.function(model_.function);
    const Compilation compilation(loaded, compile_.request(function));
    const Inspection inspection =
        html_.empty() ? inspect(compilation, model_.function) : write_page(compilation, function);
    print_notes(inspection.notes);
    if (ir_) return print_ir(loaded);
    print(present(inspection, model_.json));
    return kFine;
  }

  Inspection write_page(const Compilation& compilation, const Function& function) const {
    const std::optional<Tensors> inputs =
        inputs_.read(compilation.source(), function, compilation.request().options.shapes);
    Survey whole = survey(compilation, model_.function, inputs);
    save_page(html_, html_report(whole, kPresenter));
    return std::move(whole.inspection);
  }

  Status print_ir(const LoadedModel& loaded) const {
    const Program program = runnable(loaded);
    const Graph& graph = program.model().functions[program.function_index(model_.function)].graph;
    const std::string text = to_text(graph, {.sources = true, .types = true, .max_elements = 8});
    print(model_.json ? JsonValue{{"ir", text}}.dump() : text);
    return kFine;
  }

  ModelFlags model_;
  InputFlags inputs_;
  CompileFlags compile_;
  std::string html_;
  bool ir_ = false;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace pippin::cli
