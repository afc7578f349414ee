// The .pippin file: a header, an index (program.fbs) and a data section. See docs/file-format.md.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "runtime/program.h"

namespace pippin {

class FileWriter;

static_assert(std::endian::native == std::endian::little);

// The first byte and the last show a file that was mangled as text.
inline constexpr std::string_view kProgramSignature = "\x89PIPPIN\n";
inline constexpr uint32_t kProgramVersion = 1;
inline constexpr uint64_t kDataAlignment = 64;
inline constexpr int kPackedBitsShift = 4;  // In a tensor's `stored_dtype`.

// It follows the signature.
struct ProgramHeader {
  uint32_t version = kProgramVersion;
  uint32_t index_size = 0;
  uint64_t index_hash = 0;
  uint64_t data_size = 0;
};
inline constexpr uint64_t kIndexOffset = kProgramSignature.size() + sizeof(ProgramHeader);

void write_program(const Program& program, FileWriter& file);
Program read_program(const Bytes& file);

}  // namespace pippin
