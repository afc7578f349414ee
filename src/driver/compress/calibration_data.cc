#include "driver/compress/calibration_data.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/cancellation.h"
#include "base/require.h"
#include "compiler/shapes.h"
#include "driver/inputs.h"
#include "driver/trial/samples.h"

namespace pippin {
namespace {

constexpr int64_t kLargestCalibrationBatch = 8;

bool has_ending(const std::filesystem::path& path,
                std::initializer_list<std::string_view> endings) {
  std::string ending = path.extension();
  for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::count(endings, ending) > 0;
}

bool is_picture_name(const std::string& path) {
  return has_ending(path, {".png", ".jpg", ".jpeg"});
}

// With its subfolders, since a data set often has one for each class. Hidden files are the
// system's, and files of other kinds are notes and labels.
std::vector<std::string> list_samples(const std::string& folder) {
  namespace fs = std::filesystem;
  std::vector<std::string> paths;
  std::string other;
  try {
    for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
      const fs::path& path = entry->path();
      const std::string name = path.filename();
      if (name.starts_with('.') || name == "__MACOSX") {
        entry.disable_recursion_pending();
      } else if (entry->is_directory()) {
        continue;
      } else if (is_picture_name(path) || has_ending(path, {".npz", ".npy"})) {
        paths.push_back(path);
      } else if (other.empty() || name < other) {
        other = name;
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot list the folder: {}", error.code().message());
  }
  require(!paths.empty(),
          "the folder has no .npz, .npy, PNG or JPEG file{}\n"
          "  help: give ⟦calibrate⟧ some real inputs in one of those forms",
          other.empty() ? "" : ", only others such as " + quote(other));
  std::ranges::sort(paths);
  return paths;
}

void require_finite(const std::string& name, const Tensor& input) {
  if (!is_float(input.dtype())) return;
  const Tensor floats = input.cast(DType::kF32);
  const auto is_nan = [](float value) { return std::isnan(value); };
  // Minus infinity is how an attention mask hides a position.
  require(std::ranges::none_of(floats.data<float>(), is_nan) &&
              std::ranges::count(floats.data<float>(), INFINITY) == 0,
          "input {} holds NaN or infinity\n  help: mend the sample, or leave it out", quote(name));
}

// How many rows of the array make one sample, or 0 if each row is one without its first axis.
int64_t rows_in_a_sample(Value input, const Tensor& array, const Sizes& sizes, bool single) {
  if (array.rank() == input.rank() + 1) return 0;
  const int64_t rows = array.rank() > 0 ? array.shape()[0] : 1;
  if (array.rank() != input.rank() || array.rank() == 0) return rows;
  const Dim batch = input.dim(0).substitute(to_bindings(sizes));
  if (input.dim(0).is_static())
    return batch != 0 && rows % batch.value() == 0 ? batch.value() : rows;
  if (input.rank() == 1) return rows;  // The open size is a length.
  const int64_t wanted = std::max(batch.lower_bound(), single ? 1 : kLargestCalibrationBatch);
  return std::min({wanted, batch.upper_bound(), rows});
}

}  // namespace

// The arrays of one file, each of which holds one sample or has several along its first axis.
class CalibrationData::Stack {
 public:
  Stack(const Function& function, NamedTensors arrays, const Sizes& sizes, bool single)
      : function_(function), arrays_(std::move(arrays)) {
    const std::vector<size_t> positions = name_inputs(function, arrays_);
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const auto& [name, array] = arrays_[i];
      require(array.size() > 0, "input {} is {}, which is empty", quote(name), array);
      const Value input = function.inputs()[positions[i]].value;
      const int64_t rows = rows_.emplace_back(rows_in_a_sample(input, array, sizes, single));
      const int64_t count =
          array.rank() == 0 ? 1 : ceil_div(array.shape()[0], std::max<int64_t>(rows, 1));
      require(count == 1 || size_ == 1 || count == size_,
              "input {} has {}, but another has {}\n"
              "  help: give every array as many samples, or one for them all to share",
              quote(name), count_of(count, "sample"), size_);
      size_ = std::max(size_, count);
    }
  }

  int64_t size() const { return size_; }

  Tensors sample(int64_t index) const {
    NamedTensors parts = arrays_;
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i].tensor = part(parts[i].tensor, rows_[i], index);
    Notes ignored;
    return conform_inputs(function_, std::move(parts), ignored);
  }

 private:
  // A last batch that would be short starts earlier, as does that of an array that all share.
  static Tensor part(const Tensor& array, int64_t rows, int64_t index) {
    if (array.rank() == 0) return array;
    Ints shape = array.shape();
    const int64_t all = shape[0], taken = std::max<int64_t>(rows, 1);
    shape[0] = taken;
    if (rows == 0) shape.erase(shape.begin());
    const Tensor piece = Tensor::empty(array.dtype(), shape);
    array.read(std::min(index * taken, all - taken) * (array.size() / all), piece.size(),
               array.dtype(), piece.mutable_bytes());
    return piece;
  }

  const Function& function_;
  NamedTensors arrays_;
  Ints rows_;
  int64_t size_ = 1;
};

CalibrationData::CalibrationData(const LoadedModel& model, CalibrationSource source,
                                 std::vector<ShapeRequest> shapes, bool single)
    : model_(model), source_(std::move(source)), shapes_(std::move(shapes)), single_(single) {
  about_file(model.path, [&] {
    require_known_inputs(model.model(), shapes_);
    resolve_shapes(model.function(""), shapes_);  // A fault in these is not the data's.
  });
  std::error_code ignored;
  const std::vector<std::string> paths =
      std::filesystem::is_directory(source_.path, ignored)
          ? about_file(source_.path, [&] { return list_samples(source_.path); })
          : std::vector{source_.path};
  for (const std::string& path : paths) {
    throw_if_cancelled();
    files_.push_back({path, 1});
    if (!is_picture_name(path)) {
      with_place([&] { return place_of(files_.size() - 1); },
                 [&] {
                   const Stack stack = open(path);
                   stack.sample(0);
                   files_.back().samples = stack.size();
                 });
    }
    size_ += files_.back().samples;
  }
}

std::string CalibrationData::place_of(size_t file) const {
  return source_.is_spooled ? format_text("calibration sample {}", file)
                            : printable(files_[file].path);
}

CalibrationData::Stack CalibrationData::open(const std::string& path) const {
  const Function& function = model_.function("");
  // A picture is one sample, however large a batch is being compiled for.
  InputFiles options{.picture = source_.picture, .shapes = shapes_};
  for (ShapeRequest& shape : options.shapes) {
    if (shape.max.size() == 4) shape.max[0] = 1;
  }
  NamedTensors arrays;
  Notes ignored;
  read_input_file(model_.model(), function, "", path, options, arrays, ignored);
  return {function, std::move(arrays), resolve_shapes(function, shapes_).front(), single_};
}

bool CalibrationData::is_tried(int64_t index) const {
  const int64_t count = std::clamp<int64_t>(size_ / 8, std::min<int64_t>(size_, 4), 8);
  return index * count % size_ < count;
}

bool CalibrationData::is_held_out(int64_t index) const { return size_ >= 16 && is_tried(index); }

void CalibrationData::for_some(const std::function<bool(int64_t)>& is_wanted,
                               const Visit& visit) const {
  const Function& function = model_.function("");
  int64_t index = 0;
  for (size_t file = 0; file < files_.size(); ++file) {
    const int64_t count = files_[file].samples;
    std::optional<Stack> stack;
    for (int64_t i = 0; i < count; ++i, ++index) {
      if (!is_wanted(index)) continue;
      throw_if_cancelled();
      const auto place = [&] {
        return place_of(file) + (count > 1 ? format_text(", sample {}", i) : "");
      };
      with_place(place, [&] {
        if (!stack) stack.emplace(open(files_[file].path));
        const Tensors given = stack->sample(i);
        for (size_t at = 0; at < given.size(); ++at)
          require_finite(function.inputs()[at].name, given[at]);
        // If they cannot be fitted, running them will say why.
        visit(index, fit_to_compiled_sizes(function, given, shapes_).value_or(given));
      });
    }
  }
}

std::vector<Tensors> CalibrationData::samples_to_try() const {
  std::vector<Tensors> samples;
  for_some([&](int64_t index) { return is_tried(index); },
           [&](int64_t, const Tensors& inputs) { samples.push_back(inputs); });
  return samples;
}

void CalibrationData::for_each(const Visit& visit) const {
  for_some([](int64_t) { return true; }, visit);
}

}  // namespace pippin
