// What a session is left with when a write in place fails, which no request can bring about.
#include "server/runtime/session.h"

#include <array>

#include <gmock/gmock.h>

#include "kernels/cpu/cpu_device.h"
#include "tests/support/common.h"

namespace tensord::testing {
namespace {

TEST(WriteLock, LeavesNoHalfWrittenTensor) {
  const auto cpu = Must(cpu::OpenDevice({.threads = 1}));
  const Settings settings{.workers = 1, .max_tensors = 10};
  Admission admission(settings, {{"cpu", 1 << 20}}, [](auto) {});
  Session::Owner owner{"", settings, admission};
  Session session(owner);
  const auto entry = [&](const char* name, BufferPtr buffer) {
    return Session::Entry(name, {{DType::kUint8, {8}}, std::move(buffer), cpu.get()});
  };
  BufferPtr buffer = Buffer::OnHeap(8);
  ASSERT_EQ(session.Store({entry("x", buffer), entry("y", Buffer::OnHeap(8))}), absl::OkStatus());

  for (const bool begins : {false, true}) {
    EXPECT_TRUE(session.HasAny("x"));
    Session::WriteLock lock(session, {"x", "y"}, std::array{&buffer});
    ASSERT_TRUE(lock.Holds(buffer));
    if (begins) lock.BeginWriting();
  }
  EXPECT_FALSE(session.HasAny("x"));
  EXPECT_TRUE(session.HasAny("y"));
  EXPECT_EQ(owner.tensors, 1);
}

}  // namespace
}  // namespace tensord::testing
