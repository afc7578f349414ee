#include "mil/json.h"

#include <nlohmann/json.hpp>

#include "base/package_folder.h"
#include "base/require.h"

namespace pippin::mil {
namespace {

using Json = nlohmann::json;

Json ports_to_json(const std::vector<SourcePort>& ports) {
  Json list = Json::array();
  for (const SourcePort& port : ports) {
    list.push_back({{"name", port.name},
                    {"feature", port.feature},
                    {"type", to_string(port.dtype)},
                    {"shape", port.shape}});
    if (port.limit != 0) list.back()["limit"] = port.limit;
    if (port.is_state) list.back()["state"] = true;
  }
  return list;
}

std::vector<SourcePort> ports_from_json(const Json& list) {
  std::vector<SourcePort> ports;
  for (const Json& port : list) {
    const auto type = port.at("type").get<std::string>();
    const std::optional<DType> dtype = parse_enum<DType>(type);
    require(dtype.has_value(), "{} is not an element type", quote(type));
    ports.push_back({port.at("name").get<std::string>(), port.at("feature").get<std::string>(),
                     *dtype, port.at("shape").get<Ints>(), port.value("limit", int64_t{0}),
                     port.value("state", false)});
  }
  return ports;
}

}  // namespace

std::string root_model_path(std::string_view text) {
  try {
    const Json manifest = Json::parse(text);
    const auto root = manifest.at("rootModelIdentifier").get<std::string>();
    return manifest.at("itemInfoEntries").at(root).at("path").get<std::string>();
  } catch (const Json::exception& error) {
    fail("it does not say where the model is: {}\n  help: pass {}{}{} itself",
         printable(error.what()), kDataFolder, kItemFolder, kModelFile);
  }
}

std::string write_source_ports(const std::vector<Function>& functions) {
  Json record;
  for (const Function& function : functions) {
    if (function.source_inputs.empty() && function.source_outputs.empty()) continue;
    record[function.name] = {{"inputs", ports_to_json(function.source_inputs)},
                             {"outputs", ports_to_json(function.source_outputs)}};
    if (!function.checks.empty()) record[function.name]["checks"] = function.checks;
  }
  return record.is_null() ? "" : record.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void read_source_ports(std::string_view text, std::vector<Function>& functions) {
  try {
    const Json record = Json::parse(text);
    for (Function& function : functions) {
      if (!record.contains(function.name)) continue;
      function.source_inputs = ports_from_json(record.at(function.name).at("inputs"));
      function.source_outputs = ports_from_json(record.at(function.name).at("outputs"));
      function.checks = record.at(function.name).value("checks", function.checks);
    }
  } catch (const Json::exception& error) {
    throw Error(printable(error.what()));
  }
}

}  // namespace pippin::mil
