#include <filesystem>

#include "base/format.h"
#include "io/npy.h"
#include "io/zip.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

using namespace std::string_literals;

std::string little_endian(uint64_t value, int width) {
  return std::string(reinterpret_cast<const char*>(&value), width);
}

// An archive of one entry, named "a", laid out by hand.
struct OneEntry {
  std::string data;
  uint64_t size = 0;
  uint32_t checksum = 0;
  int method = 0;
  int flags = 0;
  bool zip64 = false;

  Bytes bytes() const {
    const auto narrow = [&](uint64_t value) { return little_endian(zip64 ? ~0u : value, 4); };
    const std::string common = little_endian(45, 2) + little_endian(flags, 2) +
                               little_endian(method, 2) + little_endian(0, 4) +
                               little_endian(checksum, 4) + narrow(data.size()) + narrow(size) +
                               little_endian(1, 2);
    const std::string local = "PK\3\4" + common + little_endian(0, 2) + "a" + data;
    const std::string extra = !zip64 ? ""
                                     : "\1\0\x18\0"s + little_endian(size, 8) +
                                           little_endian(data.size(), 8) + little_endian(0, 8);
    const std::string directory = "PK\1\2\x2D\0"s + common + little_endian(extra.size(), 2) +
                                  std::string(10, '\0') + narrow(0) + "a" + extra;
    const std::string end64 =
        "PK\6\6" + little_endian(44, 8) + "\x2D\0\x2D\0"s + little_endian(0, 8) +
        little_endian(1, 8) + little_endian(1, 8) + little_endian(directory.size(), 8) +
        little_endian(local.size(), 8) + "PK\6\7" + little_endian(0, 4) +
        little_endian(local.size() + directory.size(), 8) + little_endian(1, 4);
    return Bytes(local + directory + (zip64 ? end64 : "") + "PK\5\6\0\0\0\0\1\0\1\0"s +
                 narrow(directory.size()) + narrow(local.size()) + "\0\0"s);
  }
  std::string read() const { return std::string(ZipArchive(bytes()).read("a").view()); }
};

const OneEntry kDeflatedHello{
    .data = "\xCB\x48\xCD\xC9\xC9\x07\x00"s, .size = 5, .checksum = 0x3610A686, .method = 8};

Bytes npy(const std::string& header, const std::string& data, int version = 1) {
  return Bytes("\x93NUMPY" + little_endian(version, 2) +
               little_endian(header.size(), version == 1 ? 2 : 4) + header + data);
}

Bytes npy_of(std::string_view type, std::string_view shape, const std::string& data) {
  return npy(format_text("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", type, shape),
             data);
}

TEST(Zip, StoredEntryIsASliceOfTheArchive) {
  const Bytes bytes = OneEntry{.data = "hello", .size = 5}.bytes();
  const ZipArchive archive(bytes);
  EXPECT_EQ(archive.read("a").view(), "hello");
  EXPECT_EQ(archive.read("a").data(), bytes.data() + 31);
  EXPECT_FALSE(archive.contains("b"));
  EXPECT_TRUE(refuses([&] { archive.read("b"); }, "no entry 'b'"));
}

TEST(Zip, ExpandsADeflatedEntry) { EXPECT_EQ(kDeflatedHello.read(), "hello"); }

TEST(Zip, ReadsZip64) {
  EXPECT_EQ((OneEntry{.data = "hello", .size = 5, .zip64 = true}.read()), "hello");
  OneEntry deflated = kDeflatedHello;
  deflated.zip64 = true;
  EXPECT_EQ(deflated.read(), "hello");
}

TEST(Zip, RefusesEntriesThatItCannotTrust) {
  const auto refused = [](void (*change)(OneEntry&), std::string_view message) {
    OneEntry entry = kDeflatedHello;
    change(entry);
    return refuses([&] { entry.read(); }, message);
  };
  EXPECT_TRUE(refused([](OneEntry& e) { e.checksum = 1; }, "entry 'a': its checksum is wrong"));
  EXPECT_TRUE(refused([](OneEntry& e) { e.size = 1u << 31; }, "not expand to the 2147483648"));
  EXPECT_TRUE(refused([](OneEntry& e) { e.size = 4; }, "not expand to the 4 bytes"));
  EXPECT_TRUE(refused([](OneEntry& e) { e.data.resize(3); }, "damaged at byte 3"));
  EXPECT_TRUE(refused([](OneEntry& e) { e.zip64 = true, e.size = 1ull << 40; }, "limit of 8 GiB"));
  EXPECT_TRUE(refused([](OneEntry& e) { e.flags = 1; }, "encrypted"));
  EXPECT_TRUE(refused([](OneEntry& e) { e.method = 14; }, "compression method 14"));
  EXPECT_TRUE(refused([](OneEntry& e) { e.method = 0; }, "damaged"));
}

TEST(Zip, RefusesEveryTruncation) {
  const Bytes whole = kDeflatedHello.bytes();
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(ZipArchive(whole.slice(0, size)).read("a"), Error) << size;
  }
}

TEST(Zip, WritesEachPartOfAnEntryUnderOneChecksum) {
  const ScratchFolder folder;
  ZipWriter writer(folder / "a.zip");
  writer.add("a", {"he", {}, "llo"});
  writer.commit();
  const Bytes written = Bytes::map_file(folder / "a.zip");
  EXPECT_EQ(written.load<uint32_t>(14), kDeflatedHello.checksum);
  EXPECT_EQ(ZipArchive(written).read("a").view(), "hello");
}

TEST(Zip, WritesMoreEntriesThanSixteenBitsCount) {
  const ScratchFolder folder;
  ZipWriter writer(folder / "many.zip");
  for (int i = 0; i < 70'000; ++i) writer.add(std::to_string(i), {std::to_string(-i)});
  writer.commit();
  const ZipArchive archive(Bytes::map_file(folder / "many.zip"));
  EXPECT_EQ(archive.names().size(), 70'000);
  EXPECT_EQ(archive.read("69999").view(), "-69999");
}

TEST(Npy, ReadsEveryVersion) {
  for (const int version : {1, 2, 3}) {
    const Tensor read = read_npy(
        npy(R"({"shape":(2L,),"fortran_order":False,"descr":"<i2"})", "\1\0\xFF\xFF"s, version));
    EXPECT_TRUE(identical(read, Tensor::of<int16_t>({2}, {1, -1})));
  }
  EXPECT_TRUE(refuses([] { read_npy(npy("{}", "", 4)); }, "version 4"));
}

TEST(Npy, ReadsBigEndianFortranOrder) {
  const Tensor read = read_npy(npy("{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }",
                                   "\0\1\0\4\0\2\0\5\0\3\1\0"s));
  EXPECT_TRUE(identical(read, Tensor::of<uint16_t>({2, 3}, {1, 2, 3, 4, 5, 256})));
}

TEST(Npy, ReadsScalarsEmptyArraysAndLooseBools) {
  EXPECT_TRUE(identical(read_npy(npy_of("'|i1'", "()", "\7")), Tensor::of<int8_t>({}, {7})));
  EXPECT_EQ(read_npy(npy_of("'<f8'", "(0, 4)", "")).shape(), (Ints{0, 4}));
  EXPECT_EQ(read_npy(npy_of("'|b1'", "(1,)", "\xFF")).bytes()[0], std::byte{1});
}

TEST(Npy, RefusesWhatIsNotATensor) {
  const auto refused = [](std::string_view type, std::string_view shape, std::string_view message) {
    return refuses([&] { read_npy(npy_of(type, shape, "12345678")); }, message);
  };
  EXPECT_TRUE(refused("'|O'", "(1,)", "pickled"));
  EXPECT_TRUE(refused("[('x', '<f4')]", "(1,)", "structured"));
  EXPECT_TRUE(refused("'<c8'", "(1,)", "type '<c8'"));
  EXPECT_TRUE(refused("'<'", "(1,)", "type '<'"));
  EXPECT_TRUE(refused("'<f4'", "(3,)", "f32[3] has 3 elements, but the file ends after 2"));
  EXPECT_TRUE(refused("'<f4'", "(-1,)", "expected a size"));
  EXPECT_TRUE(refused("'<f4'", "(99999999999999999999,)", "expected a size"));
  EXPECT_THROW(read_npy(npy_of("'<f4'", "(4294967296, 4294967296)", "")), Error);
  EXPECT_TRUE(refuses([] { read_npy(npy("{'descr': '<f4'}", "1234")); }, "lacks one of"));
}

TEST(Npz, KeepsOrderNamesAndTypes) {
  NamedTensors written;
  for (const char* name : {"z", "a/b:0", "../up", "größe", "x.npy", "", "\xFF", "folder/"}) {
    const auto dtype = static_cast<DType>(3 + written.size());
    written.push_back({name, random_tensor(dtype, Ints(written.size() % 3, 3))});
  }
  const ScratchFolder folder;
  write_npz(folder / "out.npz", written);
  const NamedTensors read = read_npz(Bytes::map_file(folder / "out.npz"));
  ASSERT_EQ(read.size(), written.size());
  for (size_t i = 0; i < read.size(); ++i) {
    EXPECT_EQ(read[i].name, written[i].name);
    EXPECT_TRUE(identical(read[i].tensor, written[i].tensor)) << i;
  }
}

TEST(Npz, WritesBFloat16AsFloat32) {
  const ScratchFolder folder;
  const Tensor values = Tensor::of<float>({2}, {1.5f, -2});
  write_npz(folder / "out.npz", {{"y", values.cast(DType::kBF16)}});
  EXPECT_TRUE(identical(read_npz(Bytes::map_file(folder / "out.npz"))[0].tensor, values));
}

TEST(Npz, MayBeEmpty) {
  const ScratchFolder folder;
  write_npz(folder / "out.npz", {});
  EXPECT_TRUE(read_npz(Bytes::map_file(folder / "out.npz")).empty());
}

TEST(Npz, AFailedWriteLeavesNothing) {
  const ScratchFolder folder;
  const Tensor one = Tensor::of<float>({}, {1});
  EXPECT_TRUE(refuses([&] { write_npz(folder / "out.npz", {{"a", one}, {"b\0"s, one}}); },
                      "cannot hold the name"));
  EXPECT_TRUE(std::filesystem::is_empty(folder / ""));
  EXPECT_TRUE(refuses([&] { write_npz(folder / "absent/out.npz", {}); }, "absent"));
}

}  // namespace
}  // namespace pippin::test
