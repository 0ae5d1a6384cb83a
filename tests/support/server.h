// The real tensord program, started for one test.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <grpcpp/channel.h>
#include <gtest/gtest.h>
#include <sys/types.h>

#include "tensord/client.h"

namespace tensord::testing {

using Strings = std::vector<std::string>;

// Fails the test by throwing, so that it can stand in an expression.
template <class T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Whether `condition` comes true within a time that only a hang would pass.
bool Eventually(const std::function<bool()>& condition);

// The folder that holds bin/, in a build or in a bundle.
std::filesystem::path InstallFolder();

// What puts the emulator in CUDA's place, if this build has it.
std::optional<std::string> EmulatorVariable();

// Hides the machine's GPUs, if it has any.
inline const std::string kNoGpu = "CUDA_VISIBLE_DEVICES=";

class Server {
 public:
  // Listens on a free port unless a flag or a variable says otherwise.
  explicit Server(const Strings& flags = {}, const Strings& variables = {kNoGpu});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  // Fails the test if the server has died unnoticed.
  ~Server();

  // Empty if it did not start.
  const std::string& address() const { return address_; }
  const Client& client() const { return *client_; }

  // Connected, with gRPC's default settings, for generated stubs.
  std::shared_ptr<grpc::Channel> NewChannel() const;

  void Signal(int signal) const;
  // Waits for the end. A death by signal gives the signal's negative.
  int ExitCode();

  size_t ResidentBytes() const;
  // By live tensors, over all devices.
  size_t MemoryUsed() const;

 private:
  pid_t pid_ = 0;
  std::string address_;
  std::optional<Client> client_;
};

// Checks the status code, the reason, and that the message has each of `parts`.
::testing::AssertionResult Failed(const absl::Status& status, absl::StatusCode code, Reason reason,
                                  const Strings& parts);

}  // namespace tensord::testing
