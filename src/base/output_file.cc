#include "base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <utility>

#include "base/input_guard.h"
#include "base/interrupts.h"
#include "base/mapped_pages.h"
#include "base/permissions.h"
#include "base/quote_path.h"
#include "base/require.h"

namespace pippin {
namespace fs = std::filesystem;
namespace {

// This thread's staged paths and their destinations, which are the names that the user knows.
thread_local std::map<std::string, std::string> destinations;

std::string final_name(const std::string& path) {
  for (const auto& [staged, destination] : destinations) {
    if (path.starts_with(staged)) return final_name(destination + path.substr(staged.size()));
  }
  return path;
}

[[noreturn]] void fail_to_write(const std::string& path) {
  const int error = errno;
  const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  fail("cannot write {}: {}{}", quote_path(final_name(path)), std::strerror(error),
       is_full ? "\n  help: make room, or write to another disk" : "");
}

bool exchange_paths(const char* a, const char* b) {
#if defined(__APPLE__)
  return renamex_np(a, b, RENAME_SWAP) == 0;
#else
  return renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0;
#endif
}

std::string unused_name_in(const fs::path& folder) {
  static std::atomic<int> counter = 0;
  std::error_code error;
  fs::path path;
  do {
    path = folder / format_text(".pippin-{}-{}.tmp", getpid(), counter++);
  } while (fs::exists(fs::symlink_status(path, error)));
  return path;
}

void require_replaceable(const std::string& file) {
  require(!InputGuard::is_input(file),
          "cannot write {}: it is also an input, which would be lost\n"
          "  help: choose another name for the output",
          quote_path(file));
  // A rename asks only the folder, so a file's own protection would count for nothing.
  require(access(file.c_str(), W_OK) == 0 || errno == ENOENT,
          "cannot write {}: it is write-protected\n  help: remove it, or choose another name",
          quote_path(file));
}

// Until `commit`, only the owner may see what is to replace something.
bool make_private(const std::string& path, bool as_folder) {
  if (as_folder) return mkdir(path.c_str(), S_IRWXU) == 0;
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  return file >= 0 && close(file) == 0;
}

// Gives `fresh` the permissions of `old` and, if they are folders, every entry that it lacks. `old`
// is left whole, so that a kill at any point loses nothing.
void inherit(const fs::path& old, const fs::path& fresh) {
  throw_if_interrupted();
  const fs::file_status was = fs::symlink_status(old);
  const fs::file_status is = fs::symlink_status(fresh);
  if (fs::is_directory(was)) {
    require(!fs::is_regular_file(is), "cannot write {}: it is a folder", quote_path(old.native()));
    fs::create_directory(fresh);
    for (const auto& entry : fs::directory_iterator(old)) {
      inherit(entry.path(), fresh / entry.path().filename());
    }
  } else if (fs::exists(is)) {
    require(fs::is_symlink(was) || !fs::is_directory(is),
            "cannot write {}: a file is where a folder must go\n  help: move it away",
            quote_path(old.native()));
    require_replaceable(old);
  } else if (fs::is_symlink(was)) {
    return fs::copy_symlink(old, fresh);
  } else if (link(old.c_str(), fresh.c_str()) == 0) {
    return;
  } else {
    fs::copy_file(old, fresh);  // Not every file system has hard links.
  }
  copy_permissions(old, fresh);
}

// Also empties write-protected folders, which `inherit` has made again in the output.
void discard(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(fs::symlink_status(path, error))) {
    fs::permissions(path, fs::perms::owner_all, fs::perm_options::add, error);
    for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
      discard(entry->path());
    }
  }
  fs::remove(path, error);
}

}  // namespace

FileWriter::FileWriter(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "wb")) {
  if (!file_) fail_to_write(path_);
}

FileWriter::~FileWriter() {
  if (file_) std::fclose(file_);
}

void FileWriter::write(std::string_view bytes) {
  constexpr size_t kBetweenInterruptChecks = 16 << 20;
  for (size_t first = 0; first < bytes.size(); first += kBetweenInterruptChecks) {
    throw_if_interrupted();
    const std::string_view piece = bytes.substr(first, kBetweenInterruptChecks);
    if (std::fwrite(piece.data(), 1, piece.size(), file_) != piece.size()) fail_to_write(path_);
  }
  position_ += bytes.size();
}

void FileWriter::write(const Tensor& tensor, DType as) {
  const size_t size = size_of(as);
  if (tensor.is_stored_as(as)) return write(tensor.stored_data());
  constexpr int64_t kPiece = 1 << 16;
  std::string piece(std::min(kPiece, tensor.size()) * size, '\0');
  for (int64_t first = 0; first < tensor.size(); first += kPiece) {
    const int64_t count = std::min(kPiece, tensor.size() - first);
    tensor.read(first, count, as, piece.data());
    write({piece.data(), count * size});
  }
}

void FileWriter::pad_to(uint64_t alignment) {
  write(std::string((alignment - position_ % alignment) % alignment, '\0'));
}

void FileWriter::close() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail_to_write(path_);
}

StagedOutput::StagedOutput(std::string destination) : destination_(std::move(destination)) {
  while (destination_.size() > 1 && destination_.back() == '/') destination_.pop_back();
  std::error_code error;
  if (fs::is_symlink(destination_, error)) {  // Write through the link, as other tools do.
    const fs::path target = fs::canonical(destination_, error);
    if (!error) destination_ = target;
  }
  require(!fs::is_other(fs::status(destination_, error)),
          "cannot write {}: it is a pipe or device\n  help: name a file", quote_path(destination_));
  fs::path folder = fs::path(destination_).parent_path();
  if (folder.empty()) folder = ".";
  require(fs::is_directory(folder, error),
          "cannot write {}: there is no folder {}\n  help: create it first",
          quote_path(destination_), quote_path(folder.native()));
  if (access(folder.c_str(), W_OK) != 0) fail_to_write(destination_);
  const fs::file_status old = fs::status(destination_, error);
  if (fs::is_regular_file(old)) require_replaceable(destination_);
  staged_ = unused_name_in(folder);
  hold_interrupts();
  if (fs::exists(old) && !make_private(staged_, fs::is_directory(old))) {
    release_interrupts();
    fail_to_write(destination_);
  }
  destinations.emplace(staged_, destination_);
}

StagedOutput::~StagedOutput() {
  discard(staged_);
  destinations.erase(staged_);
  release_interrupts();
}

void StagedOutput::commit() {
  try {
    if (fs::exists(destination_)) inherit(destination_, staged_);
  } catch (const fs::filesystem_error& error) {
    fail("cannot write {}: cannot keep {}: {}\n  help: move that away, or choose another name",
         quote_path(destination_), quote_path(final_name(error.path1())), error.code().message());
  }
  throw_if_interrupted();
  require_unchanged_files();
  const char* staged = staged_.c_str();
  const char* destination = destination_.c_str();
  if (std::rename(staged, destination) == 0) return;
  if (errno != ENOTEMPTY && errno != EEXIST) fail_to_write(destination_);

  // A folder is in the way. Either path leaves it under `staged_`, for the destructor to remove.
  if (exchange_paths(staged, destination)) return;
  const std::string old = unused_name_in(fs::path(staged_).parent_path());
  if (std::rename(destination, old.c_str()) != 0) fail_to_write(destination_);
  if (std::rename(staged, destination) != 0) {
    std::rename(old.c_str(), destination);
    fail_to_write(destination_);
  }
  destinations.erase(std::exchange(staged_, old));
}

void write_file(const std::string& path, std::string_view contents) {
  StagedOutput output(path);
  FileWriter file(output.path());
  file.write(contents);
  file.close();
  output.commit();
}

}  // namespace pippin
