#include "base/output_file.h"

#include <filesystem>

#include "base/bytes.h"
#include "support/expect.h"

namespace pippin {
namespace {

namespace fs = std::filesystem;

int64_t entries_in(const std::string& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

TEST(StagedOutput, WithoutCommitTheOldFileStaysAndNothingIsLeft) {
  const test::ScratchFolder folder;
  write_file(folder / "out", "old");
  {
    const StagedOutput output(folder / "out");
    FileWriter(output.path()).write("half");
  }
  EXPECT_EQ(Bytes::map_file(folder / "out").view(), "old");
  EXPECT_EQ(entries_in(folder / ""), 1);
}

TEST(StagedOutput, AFolderReplacesAFolderWhole) {
  const test::ScratchFolder folder;
  for (const char* name : {"/old", "/new"}) {
    StagedOutput output(folder / "out/");
    fs::create_directory(output.path());
    write_file(output.path() + name, "x");
    output.commit();
  }
  EXPECT_TRUE(fs::exists(folder / "out/new"));
  EXPECT_EQ(entries_in(folder / "out"), 1);
  EXPECT_EQ(entries_in(folder / ""), 1);
}

TEST(StagedOutput, AFileNeverReplacesAFolder) {
  const test::ScratchFolder folder;
  fs::create_directories(folder / "out/precious");
  EXPECT_TRUE(test::refuses([&] { write_file(folder / "out", "x"); }, "cannot write"));
  EXPECT_TRUE(fs::exists(folder / "out/precious"));
}

TEST(StagedOutput, AMissingFolderIsNamed) {
  const test::ScratchFolder folder;
  EXPECT_TRUE(test::refuses([&] { write_file(folder / "no/out", "x"); }, "there is no folder"));
}

}  // namespace
}  // namespace pippin
