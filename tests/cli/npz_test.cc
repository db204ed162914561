// What NumPy itself writes and reads is tested in tests/programs/test_npz.py.
#include "cli/npz.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "shoal/error.h"

namespace shoal::cli {
namespace {

using enum ElementType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Npz : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  template <typename T>
  NpzArray saved(ElementType type, const std::vector<T>& values) {
    write_npz(path, {{"x", {type, {std::ssize(values)}}, {values.data()}}});
    return std::move(read_npz(path).at(0));
  }

  template <typename T>
  static std::vector<T> loaded(const NpzArray& array, ElementType type) {
    std::vector<T> values(array.dims.back());
    NpzValue(array, {type, {array.dims.back()}}, 0, 1).copy(values.data());
    return values;
  }

  std::string path = testing::TempDir() + std::to_string(getpid()) + ".npz";
};

TEST_F(Npz, GivesEachRankItsRow) {
  const std::vector<float> first{1, 2}, second{3, 4};
  write_npz(path, {{"x", {kF32, {2}}, {first.data(), second.data()}}});
  std::vector<float> row(2);
  NpzValue(read_npz(path).at(0), {kF32, {2}}, 1, 2).copy(row.data());
  EXPECT_EQ(row, second);
}

TEST_F(Npz, WidensTypesThatNumpyLacksAndNarrowsThemBack) {
  std::vector<uint16_t> finite(0x7F80);
  std::iota(finite.begin(), finite.end(), 0);
  const NpzArray array = saved(kBF16, finite);
  EXPECT_EQ(array.type, kF32);
  EXPECT_EQ(loaded<float>(array, kF32)[0x3FC0], 1.5F);
  EXPECT_EQ(loaded<uint16_t>(array, kBF16), finite);
}

TEST_F(Npz, RefusesIntegersThatDoNotFit) {
  EXPECT_THAT(loaded<int8_t>(saved<int64_t>(kS64, {-8, 7}), kS4), ElementsAre(-8, 7));
  const auto refused = ThrowsMessage<Error>(HasSubstr("does not fit"));
  EXPECT_THAT([&] { loaded<int8_t>(saved<int64_t>(kS64, {8}), kS4); }, refused);
  EXPECT_THAT([&] { loaded<uint64_t>(saved<int64_t>(kS64, {-1}), kU64); }, refused);
  EXPECT_THAT([&] { loaded<int64_t>(saved<uint64_t>(kU64, {UINT64_MAX}), kS64); }, refused);
  EXPECT_THAT([&] { loaded<int32_t>(saved<double>(kF64, {0.5}), kS32); }, refused);
  EXPECT_THAT([&] { loaded<int64_t>(saved<double>(kF64, {0x1p63}), kS64); }, refused);
}

TEST_F(Npz, HoldsNoArraysOrEmptyOnes) {
  write_npz(path, {});
  EXPECT_TRUE(read_npz(path).empty());
  EXPECT_THAT(saved<float>(kF32, {}).dims, ElementsAre(1, 0));
}

TEST_F(Npz, NamesAPathThatCannotBeWritten) {
  EXPECT_THAT([&] { write_npz(path + "/missing/out.npz", {{"x", {kF32, {0}}, {}}}); },
              ThrowsMessage<Error>(HasSubstr("missing/out.npz: cannot write")));
}

}  // namespace
}  // namespace shoal::cli
