// Writing files so that a failure or a kill never leaves half an output.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "base/tensor.h"

namespace pippin {

// A new file, written in order. Every failure, a full disk included, throws an Error.
class FileWriter {
 public:
  explicit FileWriter(std::string path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::string_view bytes);
  void write(const Tensor& tensor, DType as);  // Converts in small pieces.
  void pad_to(uint64_t alignment);
  uint64_t position() const { return position_; }
  void close();  // Must be called: this is where a delayed failure shows.

 private:
  std::string path_;
  std::FILE* file_;
  uint64_t position_ = 0;
};

// A temporary name beside `destination`, for a file or a folder. `commit` puts what was written
// there in the destination's place in one step; otherwise it is removed. What is replaced hands on
// its permissions, and a folder also every entry that the new one lacks. A file that is
// write-protected, or that an InputGuard has noted, is never replaced.
class StagedOutput {
 public:
  explicit StagedOutput(std::string destination);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  const std::string& path() const { return staged_; }
  void commit();

 private:
  std::string destination_;
  std::string staged_;
};

// Replaces the file in one step.
void write_file(const std::string& path, std::string_view contents);

}  // namespace pippin
