#include "frontends/torch/executorch/flat_table.h"

#include <flatbuffers/table.h>
#include <flatbuffers/verifier.h>

#include <algorithm>

#include "base/require.h"

namespace pippin::torch {
namespace {

using flatbuffers::uoffset_t;

const uint8_t* address(const Bytes& buffer, uint64_t position) {
  return reinterpret_cast<const uint8_t*>(buffer.data()) + position;
}

// Weights may follow the FlatBuffer, and make the file larger than one can be.
flatbuffers::Verifier verifier(const Bytes& buffer) {
  return {address(buffer, 0), std::min<size_t>(buffer.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1)};
}

void require_sound(bool is_sound, std::string_view what, uint64_t position) {
  require(is_sound,
          "the file is cut short or damaged: it has no valid {} at byte {}\n"
          "  help: download or export it again",
          what, position);
}

}  // namespace

FlatTable FlatTable::root(const Bytes& buffer) {
  constexpr uint64_t kMaxSharing = 64;
  FlatTable start;
  start.buffer_ = buffer;
  start.budget_ = std::make_shared<uint64_t>(kMaxSharing * buffer.size());
  return start.at(start.follow(0));
}

FlatTable FlatTable::at(uint64_t position) const {
  require_sound(verifier(buffer_).VerifyTableStart(address(buffer_, position)), "table", position);
  FlatTable table = *this;
  table.position_ = position;
  return table;
}

Bytes FlatTable::counted_bytes(int field, size_t element_size) const {
  Bytes found = bytes(field, element_size);
  if (found.size() == 0) return found;
  require(found.size() <= *budget_,
          "the file is damaged: by byte {} it refers to far more than it holds\n"
          "  help: download or export it again",
          position_);
  *budget_ -= found.size();
  return found;
}

uint64_t FlatTable::locate(int field, size_t size) const {
  if (position_ == 0) return 0;
  const auto* table = reinterpret_cast<const flatbuffers::Table*>(address(buffer_, position_));
  constexpr int kVtableHeader = 2;
  const uint64_t offset = table->GetOptionalFieldOffset(
      static_cast<flatbuffers::voffset_t>((field + kVtableHeader) * sizeof(uint16_t)));
  if (offset == 0) return 0;
  require_sound(verifier(buffer_).Verify(position_ + offset, size), "field", position_ + offset);
  return position_ + offset;
}

uint64_t FlatTable::follow(uint64_t position) const {
  const uint64_t offset = verifier(buffer_).VerifyOffset(position);
  require_sound(offset != 0, "offset", position);
  return position + offset;
}

Bytes FlatTable::bytes(int field, size_t element_size) const {
  const uint64_t reference = locate(field, sizeof(uoffset_t));
  if (reference == 0) return {};
  const uint64_t start = follow(reference);
  require_sound(verifier(buffer_).VerifyVectorOrString(address(buffer_, start), element_size),
                "vector", start);
  return buffer_.slice(start + sizeof(uoffset_t), buffer_.load<uoffset_t>(start) * element_size);
}

FlatTable FlatTable::table(int field) const {
  const uint64_t reference = locate(field, sizeof(uoffset_t));
  return reference == 0 ? FlatTable() : at(follow(reference));
}

std::vector<FlatTable> FlatTable::tables(int field) const {
  const Bytes references = counted_bytes(field, sizeof(uoffset_t));
  std::vector<FlatTable> result;
  for (size_t i = 0; i < references.size(); i += sizeof(uoffset_t)) {
    result.push_back(at(follow(references.data() - buffer_.data() + i)));
  }
  return result;
}

}  // namespace pippin::torch
