#include "base/package_folder.h"

#include <filesystem>

#include "base/hash.h"
#include "base/output_file.h"
#include "base/quote_path.h"
#include "base/require.h"

namespace pippin {
namespace {

namespace fs = std::filesystem;

// A version 8 UUID, the kind whose bits its maker defines.
std::string derived_uuid(std::string_view contents, uint64_t seed) {
  const uint64_t high = hash_bytes(contents, 2 * seed);
  const uint64_t low = hash_bytes(contents, 2 * seed + 1);
  return format_text("{:08X}-{:04X}-8{:03X}-{:04X}-{:012X}", high >> 32, high >> 16 & 0xFFFF,
                     high & 0xFFF, 0x8000 | low >> 50, low & 0xFFFFFFFFFFFF);
}

std::string manifest_item(std::string_view id, std::string_view name,
                          std::string_view description) {
  return format_text(R"(        "{0}": {{
            "author": "com.apple.CoreML",
            "description": "{2}",
            "name": "{1}",
            "path": "{3}{1}"
        }})",
                     id, name, description, kItemFolder);
}

std::string manifest(std::string_view specification) {
  const std::string model = derived_uuid(specification, 0);
  const std::string weights = derived_uuid(specification, 1);
  return format_text(R"({{
    "fileFormatVersion": "1.0.0",
    "itemInfoEntries": {{
{},
{}
    }},
    "rootModelIdentifier": "{}"
}}
)",
                     manifest_item(model, kModelFile, "CoreML Model Specification"),
                     manifest_item(weights, "weights", "CoreML Model Weights"), model);
}

}  // namespace

void write_package_folder(const std::string& folder, std::string_view specification,
                          std::span<const Blob> blobs) {
  const fs::path items = fs::path(folder) / kDataFolder / kItemFolder;
  const fs::path weights = items / kWeightFile;
  std::error_code error;
  fs::create_directories(weights.parent_path(), error);
  require(!error, "cannot write {}: {}", quote_path(folder), error.message());

  write_file(fs::path(folder) / kManifestFile, manifest(specification));
  write_file(items / kModelFile, specification);
  // Written even without blobs: Git and some archivers drop an empty folder.
  FileWriter file(weights);
  write_blobs(blobs, file);
  file.close();
}

}  // namespace pippin
