#include <algorithm>
#include <cstdlib>

#include "base/hash.h"
#include "base/package_folder.h"
#include "base/require.h"
#include "runtime/apple/compute_plan.h"
#include "runtime/apple/coreml_api.h"
#include "runtime/apple/delegates.h"
#include "runtime/apple/foundation.h"
#include "runtime/apple/model_cache.h"
#include "runtime/apple/multi_array.h"

namespace pippin {
namespace {

using namespace apple;

constexpr int64_t kReshapesInfrequently = 1;  // MLReshapeFrequencyHint.

std::string cache_folder(const CoreMlOptions& options) {
  if (!options.cache_folder.empty()) return options.cache_folder;
  if (const char* folder = std::getenv("PIPPIN_COREML_CACHE"); folder && *folder) return folder;
  const char* home = std::getenv("HOME");  // In an app, its container.
  require(home && *home, "there is no home folder for the cache; set CoreMlOptions::cache_folder");
  return format_text("{}/Library/Caches/pippin", home);
}

// Core ML's own message for this is "Unknown opset".
void require_new_enough(const Bytes& specification) {
  constexpr int kFirstVersion = 6;
  constexpr Since kSince[] = {{{12}, {15}}, {{13}, {16}}, {{14}, {17}}, {{15}, {18}}, {{26}, {26}}};
  // The specification's version is its first field.
  if (!specification.view().starts_with('\x08')) return;
  const int index = specification.load<uint8_t>(1) - kFirstVersion;
  if (index < 0 || index >= std::ssize(kSince)) return;
  if (const auto gap = find_os_gap(kSince[index])) fail("it {}; compile it for an older OS", *gap);
}

bool is_static(const Variant& variant) {
  return std::all_of(variant.sizes.begin(), variant.sizes.end(),
                     [](const auto& range) { return range.min == range.max; });
}

std::string compile(const Variant& variant, const std::string& scratch) {
  const std::string package = scratch + "/model.mlpackage";
  write_package_folder(package, variant.payload.view(), variant.blobs);
  std::string compiled;
  guarded([&] {
    Id error = nullptr;
    const Id url = coreml().compile(ns_url(package), &error);
    compiled = text_of(foundation().url_path(require_object(url, "compile the model", error)));
  });
  return compiled;
}

Id make_configuration(const Variant& variant, ComputeUnits units) {
  const Id configuration = require_object(create("MLModelConfiguration"), "make a configuration");
  coreml().set_compute_units(configuration, static_cast<int64_t>(units));
  // Without this hint, a flexible model leaves the Neural Engine at all but its default size.
  if (!is_static(variant) && coreml().set_hints.is_present() &&
      coreml().set_reshape_frequency.is_present()) {
    const Id hints = create("MLOptimizationHints");
    coreml().set_reshape_frequency(hints, kReshapesInfrequently);
    coreml().set_hints(configuration, hints);
  }
  return configuration;
}

std::vector<Id> names_of(const std::vector<Port>& ports) {
  std::vector<Id> names;
  for (const Port& port : ports) names.push_back(ns_string(port.name));
  return names;
}

class CoreMlModel final : public Executable {
 public:
  CoreMlModel(const Variant& variant, const CoreMlOptions& options) : variant_(variant) {
    require_new_enough(variant.payload);
    guarded([&] {
      configuration_ = Retained(make_configuration(variant, options.compute_units));
      // A flexible model may size a result differently from its backing.
      uses_backings_ = is_static(variant) && coreml().set_backings.is_present();
    });
    // What one build of the system compiled may be wrong for another.
    const uint64_t key = hash_bytes(os_description(), variant.fingerprint);
    ModelCache(cache_folder(options), options.cache_bytes)
        .use(
            key, [&](const std::string& scratch) { return compile(variant, scratch); },
            [&](const std::string& compiled) { load(compiled); });
  }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Bindings&) override {
    if (uses_backings_) {
      try {
        return guarded([&] { predict(inputs, outputs, true); });
      } catch (const Error&) {
        // Some models fail only with backings, which the next attempt will show.
      }
    }
    guarded([&] { predict(inputs, outputs, false); });
    uses_backings_ = false;
  }

  std::string describe_devices() const override {
    return describe_compute_plan(compiled_, configuration_);
  }

 private:
  void load(const std::string& compiled) {
    guarded([&] {
      Id error = nullptr;
      const Id model = coreml().load(ns_url(compiled), configuration_, &error);
      model_ = Retained(require_object(model, "load the model", error));
    });
    compiled_ = compiled;
  }

  Id make_features(std::span<const Tensor> inputs) const {
    std::vector<Id> values;
    for (const Tensor& input : inputs) {
      values.push_back(coreml().array_feature(wrap_as_multi_array(input)));
    }
    const Id by_name = ns_dictionary(names_of(variant_.inputs), values);
    Id error = nullptr;
    const Id features =
        coreml().init_features(alloc("MLDictionaryFeatureProvider"), by_name, &error);
    return object().autorelease(require_object(features, "take the inputs", error));
  }

  void predict(std::span<const Tensor> inputs, std::span<Tensor> outputs, bool with_backings) {
    const std::vector<Id> names = names_of(variant_.outputs);
    const Id options = create("MLPredictionOptions");
    std::vector<Id> backings(outputs.size());
    if (with_backings) {
      std::transform(outputs.begin(), outputs.end(), backings.begin(), wrap_as_multi_array);
      coreml().set_backings(options, ns_dictionary(names, backings));
    }
    Id error = nullptr;
    const Id results = coreml().predict(model_, make_features(inputs), options, &error);
    require_object(results, "run the model", error);

    // Core ML may pass over a backing without a word.
    Tensors copies(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Id array = coreml().feature_array(coreml().feature(results, names[i]));
      if (!array) fail("it returned no array for {}", quote(variant_.outputs[i].name));
      if (array != backings[i]) copies[i] = copy_multi_array(array);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (copies[i].defined()) outputs[i] = std::move(copies[i]);
    }
  }

  const Variant& variant_;
  Retained configuration_;
  Retained model_;
  std::string compiled_;
  bool uses_backings_ = false;
};

class CoreMlDelegate final : public Delegate {
 public:
  explicit CoreMlDelegate(CoreMlOptions options) : options_(std::move(options)) {}

  Backend backend() const override { return Backend::kCoreMl; }
  std::string name() const override { return framework_label("Core ML"); }

  std::optional<std::string> unavailable_reason() const override {
    static const std::optional<std::string> reason = probe("CoreML", "Core ML", coreml());
    return reason;
  }

  std::unique_ptr<Executable> load(const Graph&, const Variant& variant) const override {
    if (const auto reason = unavailable_reason()) throw Error(*reason);
    return std::make_unique<CoreMlModel>(variant, options_);
  }

 private:
  CoreMlOptions options_;
};

}  // namespace

std::shared_ptr<const Delegate> make_coreml_delegate(CoreMlOptions options) {
  return std::make_shared<CoreMlDelegate>(std::move(options));
}

}  // namespace pippin
