#include "remote/wire.h"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include "remote/launch.h"

namespace kiln::remote {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string two_tensors() {
  std::array<float, 6> values{1, 2, 3, 4, 5, 6};
  std::array<int64_t, 2> shape{2, 3}, empty_shape{0, 3};
  constexpr DLDataType kFloat{KILN_FLOAT, 32, 1};
  const std::array<DLTensor, 2> tensors{DLTensor{values.data(), {kDLCPU, 0}, 2, kFloat, shape.data()},
                                        DLTensor{nullptr, {kDLCPU, 0}, 2, kFloat, empty_shape.data()}};
  return Writer().tensors(tensors, true).bytes();
}

TEST(Wire, TensorsArriveAligned) {
  Reader reader(two_tensors());
  const std::span tensors = reader.tensors();
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_THAT(std::vector(tensors[0].shape, tensors[0].shape + 2), ElementsAre(2, 3));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensors[0].data) % 64, 0);
  EXPECT_EQ(static_cast<float*>(tensors[0].data)[5], 6);
  EXPECT_TRUE(bytes_of(tensors[1]).empty());
}

TEST(Wire, EveryTruncationIsRefused) {
  const std::string whole = two_tensors();
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_THROW(Reader(whole.substr(0, size)).tensors(), Error);
}

/// A channel to the returned end, which has introduced itself as a runner of that version.
std::pair<Channel, Descriptor> mock_runner(uint32_t version) {
  int ends[2];
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  const std::string payload =
      Writer().put(version).text("x86-64").text("mock").text("x86-64-v2").put<int32_t>(1).put<int64_t>(1).bytes();
  const FrameHeader header{Frame::kReply, payload.size()};
  write_all(ends[1], "Last login: today\n" + std::string(kGreeting) + "\n");
  write_all(ends[1], {reinterpret_cast<const char*>(&header), sizeof header});
  write_all(ends[1], payload);
  return {Channel(Descriptor(ends[0]), nullptr), Descriptor(ends[1])};
}

TEST(Connection, RefusesAnotherVersionByName) {
  auto mock = mock_runner(kProtocolVersion + 1);
  EXPECT_THAT(
      [&] { const Connection connection(std::move(mock.first), "board", ""); },
      ThrowsMessage<Error>(HasSubstr(fmt::format("speaks version {} of the protocol, and this tensorkiln version {}",
                                                 kProtocolVersion + 1, kProtocolVersion))));
}

TEST(Connection, GivesUpARunnerThatFallsSilent) {
  auto mock = mock_runner(kProtocolVersion);
  mock.first.patience_seconds = 1;
  Connection connection(std::move(mock.first), "board", "");
  EXPECT_EQ(connection.machine().cpu, "mock");
  EXPECT_THAT([&] { connection.request(Frame::kProfile, {}); }, ThrowsMessage<Error>(HasSubstr("silent for 1 s")));
  EXPECT_TRUE(connection.is_lost());
}

TEST(SshAddress, ReadsEachPart) {
  const SshAddress full = SshAddress::parse("ssh://me@corp@[fe80::1%eth0]:2222/");
  EXPECT_EQ(std::tie(full.user, full.host, full.port), std::tuple("me@corp", "fe80::1%eth0", "2222"));
  const SshAddress bare = SshAddress::parse("ssh://[::1]");
  EXPECT_EQ(std::tie(bare.user, bare.host, bare.port), std::tuple("", "::1", ""));
}

}  // namespace
}  // namespace kiln::remote
