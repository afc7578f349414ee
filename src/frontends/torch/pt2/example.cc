// The example is what torch.save wrote: a zip of storages, and a pickle that says how to view them.
// The pickle is never run. Its literals are listed, and each tensor is a fixed run of them.
#include "frontends/torch/pt2/example.h"

#include <algorithm>
#include <map>

#include "base/require.h"
#include "io/zip.h"

namespace pippin::torch {
namespace {

struct Token {
  enum class Kind : uint8_t { kOther, kText, kNumber, kTupleEnd, kStorageEnd };
  Kind kind = Kind::kOther;
  std::string_view text;
  int64_t number = 0;
};
using Tokens = std::vector<Token>;

// For protocol 2, which torch.save uses.
class Scanner {
 public:
  explicit Scanner(std::string_view pickle) : rest_(pickle) {}

  Tokens scan() {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) read(code);
    return std::move(tokens_);
  }

 private:
  using enum Token::Kind;

  std::string_view take(size_t count) {
    require(count <= rest_.size(), "the pickle ends early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  int64_t number(size_t width) {
    uint64_t value = 0;
    const std::string_view bytes = take(width);
    for (size_t i = width; i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
    return static_cast<int64_t>(value);
  }

  void read(char code) {
    switch (code) {
      case 'K': return tokens_.push_back({.kind = kNumber, .number = number(1)});
      case 'M': return tokens_.push_back({.kind = kNumber, .number = number(2)});
      case 'J': return tokens_.push_back({.kind = kNumber, .number = number(4)});
      case 'X': return tokens_.push_back({kText, take(number(4))});
      case 'c': line(); return tokens_.push_back({kText, line()});  // A class, after its module.
      case 'q':
      case 'r':
        memo_[number(code == 'q' ? 1 : 4)] = tokens_.empty() ? Token() : tokens_.back();
        return;
      case 'h':
      case 'j': return tokens_.push_back(memo_[number(code == 'h' ? 1 : 4)]);
      case ')':
      case 't':
      case '\x85':
      case '\x86':
      case '\x87': return tokens_.push_back({kTupleEnd});
      case 'Q': return tokens_.push_back({kStorageEnd});
      case '(': return;
      case '\x80': take(1); break;
      case 'G': take(8); break;
      case '\x8a': take(number(1)); break;
      default:
        require(std::string_view("NRab]}esu\x81\x88\x89").find(code) != std::string_view::npos,
                "the pickle has an unknown code");
    }
    tokens_.emplace_back();
  }

  std::string_view rest_;
  Tokens tokens_;
  std::map<int64_t, Token> memo_;
};

DType storage_type(std::string_view name) {
  using enum DType;
  static constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"FloatStorage", kF32},  {"HalfStorage", kF16},  {"BFloat16Storage", kBF16},
      {"DoubleStorage", kF64}, {"BoolStorage", kBool}, {"CharStorage", kI8},
      {"ByteStorage", kU8},    {"ShortStorage", kI16}, {"IntStorage", kI32},
      {"LongStorage", kI64}};
  for (const auto& [known, dtype] : kTypes) {
    if (known == name) return dtype;
  }
  fail("the storage's type is unknown");
}

// The numbers up to the end of their tuple.
Ints take_tuple(const Tokens& tokens, size_t& at) {
  Ints numbers;
  for (; at < tokens.size() && tokens[at].kind == Token::Kind::kNumber; ++at)
    numbers.push_back(tokens[at].number);
  require(at < tokens.size() && tokens[at++].kind == Token::Kind::kTupleEnd, "a tuple has no end");
  return numbers;
}

// Before `at` lie (type, key, device, length), and after it the offset, the sizes and the strides.
Tensor read_tensor(const Tokens& tokens, size_t at, const ZipArchive& zip,
                   const std::string& root) {
  require(at >= 5, "a storage has no name");
  const DType dtype = storage_type(tokens[at - 5].text);
  const Bytes bytes = zip.read(format_text("{}data/{}", root, tokens[at - 4].text));
  const auto owner = std::make_shared<const Bytes>(bytes);
  const Tensor storage =
      Tensor::view(dtype, {std::ssize(bytes.view()) / size_of(dtype)}, owner->view().data(), owner);
  const Ints offset_and_sizes = take_tuple(tokens, ++at);
  const Ints strides = take_tuple(tokens, at);
  require(offset_and_sizes.size() == strides.size() + 1, "the sizes and strides do not pair up");
  const Ints shape(offset_and_sizes.begin() + 1, offset_and_sizes.end());
  if (strides == dense_strides(shape) && element_count(shape) == storage.size())
    return storage.reshaped(shape);
  // An expanded tensor is larger than its storage, but no input is this much larger.
  require(element_count(shape) <= std::max<int64_t>(storage.size(), 1 << 24), "it is too large");
  return strided_copy(storage, shape, strides, offset_and_sizes[0]);
}

const std::string* find_ending(const ZipArchive& zip, std::string_view ending) {
  const auto found = std::ranges::find_if(
      zip.names(), [&](const std::string& name) { return name.ends_with(ending); });
  return found == zip.names().end() ? nullptr : &*found;
}

Tensors read_saved_tensors(const Bytes& archive) {
  constexpr std::string_view kPickle = "data.pkl";
  const ZipArchive outer(archive);
  const std::string* record = find_ending(outer, "/sample_inputs/model.pt");
  if (!record) return {};
  const ZipArchive zip(outer.read(*record));
  const std::string* name = find_ending(zip, kPickle);
  if (!name) return {};
  const Bytes pickle = zip.read(*name);
  const Tokens tokens = Scanner(pickle.view()).scan();
  const std::string root = name->substr(0, name->size() - kPickle.size());
  Tensors tensors;
  for (size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at].kind == Token::Kind::kStorageEnd)
      tensors.push_back(read_tensor(tokens, at, zip, root));
  }
  return tensors;
}

}  // namespace

Tensors read_example(const Bytes& archive) {
  try {
    return read_saved_tensors(archive);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace pippin::torch
