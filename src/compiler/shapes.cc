#include "compiler/shapes.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "base/require.h"
#include "eval/fold.h"
#include "runtime/stages.h"

namespace pippin {
namespace {

constexpr int64_t kLargestSize = INT32_MAX;  // Core ML's sizes have 32 bits.

std::optional<int64_t> parse_size(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 0) return std::nullopt;
  return size;
}

std::string to_option(const ShapeRequest& request) {
  std::vector<std::string> axes;
  for (size_t i = 0; i < request.min.size(); ++i) {
    axes.push_back(request.min[i] == request.max[i]
                       ? std::to_string(request.min[i])
                       : format_text("{}..{}", request.min[i], request.max[i]));
  }
  return format_text("⟦shapes={}{}{}⟧", printable(request.input), request.input.empty() ? "" : "=",
                     join(axes, "x"));
}

bool is_for(const ShapeRequest& request, const NamedValue& input, const Function& function) {
  return request.input.empty() ? function.inputs().size() == 1 : request.input == input.name;
}

// The values of the symbols when every input has its smallest size, or its largest.
Bindings solve(const Function& function, const std::vector<const ShapeRequest*>& requests,
               Ints ShapeRequest::* end) {
  Bindings bindings;
  // An axis such as n + m waits for the input that decides n.
  for (size_t known = SIZE_MAX; std::exchange(known, bindings.size()) != bindings.size();) {
    for (size_t i = 0; i < requests.size(); ++i) {
      if (!requests[i]) continue;
      const auto& [name, value] = function.inputs()[i];
      const Shape wanted(requests[i]->*end);
      const Shape expected = value.shape().substitute(bindings);
      if (wanted.rank() == value.rank() && unify(value.shape(), wanted, bindings)) continue;

      std::string message = format_text("{} does not fit input {}, which is {}",
                                        to_option(*requests[i]), quote(name), value.type());
      if (expected != value.shape()) message += format_text(" ({} with the other sizes)", expected);
      for (const Dim& size : expected) {
        if (!size.is_symbol() ||
            (size.lower_bound() <= 1 && size.upper_bound() == Dim::kUnbounded)) {
          continue;
        }
        message += size.upper_bound() == Dim::kUnbounded
                       ? format_text("\n  {} is at least {}", size, size.lower_bound())
                       : format_text("\n  {} is from {} to {}", size, size.lower_bound(),
                                     size.upper_bound());
      }
      throw Error(message);
    }
  }
  return bindings;
}

Sizes resolve(const Function& function, const std::vector<const ShapeRequest*>& requests) {
  const Bindings smallest = solve(function, requests, &ShapeRequest::min);
  const Bindings largest = solve(function, requests, &ShapeRequest::max);
  Sizes sizes;
  for (const Dim& symbol : input_symbols(function.graph)) {
    const Dim first = symbol.substitute(smallest);
    const Dim last = symbol.substitute(largest);
    int64_t min = std::min(first.lower_bound(), last.lower_bound());
    const int64_t max = std::max(first.upper_bound(), last.upper_bound());
    // No delegate takes an empty tensor.
    if (!first.is_static() && min < 1 && max >= 1) min = 1;
    sizes.push_back({symbol.name(), min, max});
  }
  return sizes;
}

bool same(const Sizes& a, const Sizes& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const auto& x, const auto& y) {
    return x.symbol == y.symbol && x.min == y.min && x.max == y.max;
  });
}

void add_once(std::vector<Sizes>& list, Sizes sizes) {
  const auto is_same = [&](const Sizes& other) { return same(other, sizes); };
  if (std::none_of(list.begin(), list.end(), is_same)) list.push_back(std::move(sizes));
}

// A guess that can be pasted: one for a batch, and otherwise a common side or length.
int64_t example_size(const Shape& shape, int axis) {
  const int64_t guess = axis == 0 && shape.rank() > 1 ? 1 : shape.rank() >= 4 ? 256 : 128;
  return std::max(guess, shape[axis].lower_bound());
}

}  // namespace

ShapeRequest parse_shape_request(std::string_view text) {
  ShapeRequest request;
  const size_t equals = text.rfind('=');
  if (equals != std::string_view::npos) request.input = text.substr(0, equals);
  const std::string_view axes = text.substr(equals + 1);  // npos + 1 is 0.
  for (size_t begin = 0; begin <= axes.size();) {
    const size_t end = std::min(axes.find_first_of("x,", begin), axes.size());
    const std::string_view axis = axes.substr(begin, end - begin);
    const size_t dots = axis.find("..");
    const auto min = parse_size(axis.substr(0, dots));
    const auto max = dots == std::string_view::npos ? min : parse_size(axis.substr(dots + 2));
    require(min && max,
            "⟦shapes={}⟧: {} is not a size or a range\n"
            "  help: write NAME=1x3x640x640, or NAME=1x1..512 for a range",
            printable(text), quote(axis));
    require(*min <= *max, "⟦shapes={}⟧: the range {} is backwards", printable(text), axis);
    require(*max >= 1 && *max <= kLargestSize, "⟦shapes={}⟧: a size must be from 1 to {}",
            printable(text), kLargestSize);
    request.min.push_back(std::max<int64_t>(*min, 1));
    request.max.push_back(*max);
    begin = end + 1;
  }
  return request;
}

std::vector<Sizes> resolve_shapes(const Function& function,
                                  const std::vector<ShapeRequest>& requests) {
  const std::span<const NamedValue> inputs = function.inputs();
  std::vector<std::vector<const ShapeRequest*>> by_input(inputs.size());
  size_t count = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const ShapeRequest& request : requests) {
      require(request.min.size() == request.max.size(), "the range for {} has ends of two ranks",
              quote(request.input));
      if (is_for(request, inputs[i], function)) by_input[i].push_back(&request);
    }
    count = std::max(count, by_input[i].size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(by_input[i].size() <= 1 || by_input[i].size() == count,
            "⟦shapes⟧ gives {} sizes for {} and {} for another input\n"
            "  help: sizes pair up by position, so give each input one size or all {}",
            by_input[i].size(), quote(inputs[i].name), count, count);
  }

  std::vector<Sizes> resolved;
  for (size_t position = 0; position < count; ++position) {
    std::vector<const ShapeRequest*> chosen;
    for (const auto& given : by_input) {
      chosen.push_back(given.empty() ? nullptr : given[position % given.size()]);
    }
    add_once(resolved, resolve(function, chosen));
  }
  return resolved;
}

std::vector<Sizes> restrict_to(const Graph& graph, const std::vector<Sizes>& sizes) {
  const std::set<std::string> mentioned = mentioned_symbols(graph);
  std::vector<Sizes> restricted;
  for (Sizes ranges : sizes) {
    std::erase_if(ranges, [&](const auto& range) { return !mentioned.contains(range.symbol); });
    add_once(restricted, std::move(ranges));
  }
  return restricted;
}

void require_known_inputs(const Model& model, const std::vector<ShapeRequest>& requests) {
  for (const ShapeRequest& request : requests) {
    std::vector<std::string> inputs;
    bool known = false;
    for (const Function& function : model.functions) {
      for (const NamedValue& input : function.inputs()) {
        known |= is_for(request, input, function);
        inputs.push_back(format_text("{} {}", quote(input.name), input.value.type()));
      }
    }
    require(known, "{} {}\n  help: the inputs are {}", to_option(request),
            request.input.empty() ? "must say which input it is for, as NAME=SIZES"
                                  : "names no input of the model",
            join(inputs));
  }
}

void require_bounded(const Function& function, const Sizes& sizes) {
  Bindings bindings = to_bindings(sizes);
  std::vector<std::string> inputs;
  std::vector<std::string> options;
  for (const auto& [name, value] : function.inputs()) {
    const Shape shape = value.shape().substitute(bindings);
    const auto is_open = [](const Dim& size) { return size.upper_bound() == Dim::kUnbounded; };
    if (std::none_of(shape.begin(), shape.end(), is_open)) continue;

    ShapeRequest example{.input = name};
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Dim size = shape[axis].substitute(bindings);
      example.min.push_back(is_open(size) ? example_size(shape, axis) : size.lower_bound());
      example.max.push_back(is_open(size) ? example.min.back() : size.upper_bound());
      if (size.is_symbol() && is_open(size)) bindings[size.name()] = example.min.back();
    }
    inputs.push_back(format_text("{} {}", quote(name), value.type()));
    options.push_back(to_option(example));
  }
  if (inputs.empty()) return;
  refuse("flexible-shape-limits", "Core ML needs a size for input " + join(inputs, " and "),
         format_text(
             "add {} with your own sizes; an input may have several, or a range such as 1..512",
             join(options, " ")));
}

Bindings to_bindings(const Sizes& sizes) {
  Bindings bindings;
  for (const auto& [symbol, min, max] : sizes) {
    bindings[symbol] = min == max ? Dim(min) : Dim::symbol(symbol, min, max);
  }
  return bindings;
}

Graph specialize(const Graph& graph, const Sizes& sizes) {
  if (sizes.empty()) return graph.clone();
  const Bindings bindings = to_bindings(sizes);
  const auto describe_inputs = [&] {
    std::vector<std::string> inputs;
    for (const auto& [name, value] : graph.inputs()) {
      if (value.shape().is_static()) continue;
      inputs.push_back(format_text("{} {}", quote(name), value.shape().substitute(bindings)));
    }
    return "with input " + join(inputs);
  };
  return with_place(describe_inputs, [&] { return eval::specialize(graph, bindings); });
}

std::optional<std::string> find_stale_shape(const Function& function, const NamedValue& output) {
  const auto declared = function.declared_output_shapes.find(output.name);
  if (declared == function.declared_output_shapes.end()) return std::nullopt;
  const Shape& shape = output.value.shape();
  const auto holds = [](int64_t claim, const Dim& size) { return claim < 0 || size == claim; };
  if (std::ranges::equal(declared->second, shape, holds)) return std::nullopt;
  std::vector<std::string> claims;
  for (const int64_t claim : declared->second) {
    claims.push_back(claim < 0 ? "?" : std::to_string(claim));
  }
  return format_text("declared as [{}], but the graph gives {}", join(claims, ","), shape);
}

Notes find_stale_output_shapes(const Function& function) {
  Notes warnings;
  for (const NamedValue& output : function.outputs()) {
    if (const std::optional<std::string> conflict = find_stale_shape(function, output)) {
      warnings.push_back(make_note(
          "stale-output-shape", format_text("output {} is {}, which is used (stale-output-shape)",
                                            quote(output.name), *conflict)));
    }
  }
  return warnings;
}

}  // namespace pippin
