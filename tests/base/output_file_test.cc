#include "base/output_file.h"

#include <filesystem>

#include "base/bytes.h"
#include "base/input_guard.h"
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

TEST(StagedOutput, AFolderKeepsWhatItDoesNotReplace) {
  const test::ScratchFolder folder;
  for (const char* name : {"/old", "/new"}) {
    StagedOutput output(folder / "out/");
    fs::create_directory(output.path());
    write_file(output.path() + name, "x");
    write_file(output.path() + "/both", name);
    output.commit();
  }
  EXPECT_EQ(Bytes::map_file(folder / "out/both").view(), "/new");
  EXPECT_EQ(entries_in(folder / "out"), 3);
  EXPECT_EQ(entries_in(folder / ""), 1);
}

TEST(StagedOutput, WhatWillReplaceAFileIsPrivateUntilItHasThatFilesMode) {
  const test::ScratchFolder folder;
  write_file(folder / "out", "old");
  fs::permissions(folder / "out", fs::perms{0640});
  StagedOutput output(folder / "out");
  FileWriter(output.path()).close();
  EXPECT_EQ(fs::status(output.path()).permissions(), fs::perms{0600});
  output.commit();
  EXPECT_EQ(fs::status(folder / "out").permissions(), fs::perms{0640});
}

TEST(StagedOutput, AnInputIsSafeForAsLongAsItsGuardLives) {
  const test::ScratchFolder folder;
  write_file(folder / "in", "old");
  {
    const InputGuard command;
    {
      const InputGuard step;
      Bytes::map_file(folder / "in");
    }
    EXPECT_TRUE(test::refuses([&] { write_file(folder / "in", "new"); }, "also an input"));
  }
  write_file(folder / "in", "new");
  EXPECT_EQ(Bytes::map_file(folder / "in").view(), "new");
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
