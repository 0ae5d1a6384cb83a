// The real tensord program, started for one test.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <gtest/gtest.h>
#include <sys/types.h>

#include "tensord/client.h"
#include "tests/support/common.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace tensord::testing {

// The folder that holds bin/, in a build or in a bundle.
std::filesystem::path InstallFolder();

// What puts the emulator in CUDA's place, if this build has it.
std::optional<std::string> EmulatorVariable();

// Hides the machine's GPUs, if it has any.
inline const std::string kNoGpu = "CUDA_VISIBLE_DEVICES=";

class Server {
 public:
  // Listens, and serves metrics, on free ports unless a flag or a variable says otherwise.
  explicit Server(const Strings& flags = {}, const Strings& variables = {kNoGpu});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  // Fails the test if the server has died unnoticed. Shows its log if the test has failed.
  ~Server();

  // Empty if it did not start.
  const std::string& address() const { return address_; }
  const Client& client() const { return *client_; }

  // A connection of its own, with gRPC's default limits, for generated stubs.
  std::shared_ptr<grpc::Channel> NewChannel() const;

  void Signal(int signal) const;
  // Waits for the end. A death by signal gives the signal's negative.
  int ExitCode();

  size_t ResidentBytes() const;
  // By calls and resident tensors, over all devices.
  size_t MemoryUsed() const;

  // The whole HTTP response to `request`, from the metrics port.
  std::string Http(const std::string& request) const;
  // The sum of the samples of a metric that have `labels` in their line.
  double Metric(const std::string& name, const std::string& labels = "") const;
  // Standard error so far.
  std::string Log() const;

 private:
  pid_t pid_ = 0;
  Scratch folder_;
  std::string address_;
  uint16_t metrics_port_ = 0;
  std::optional<Client> client_;
};

// Checks the status code, the reason, and that the message has each of `parts`.
::testing::AssertionResult Failed(const absl::Status& status, absl::StatusCode code, Reason reason,
                                  const Strings& parts);

}  // namespace tensord::testing
