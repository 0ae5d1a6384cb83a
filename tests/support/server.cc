#include "tests/support/server.h"

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include <fcntl.h>
#include <grpcpp/create_channel.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace tensord::testing {
namespace {

std::vector<char*> Pointers(Strings& strings) {
  std::vector<char*> pointers;
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The given variables, and those of this process that they do not replace.
Strings Environment(Strings variables) {
  const auto add_default = [&](const std::string& variable) {
    const std::string name = variable.substr(0, variable.find('=') + 1);
    for (const std::string& given : variables) {
      if (given.starts_with(name)) return;
    }
    variables.push_back(variable);
  };
  add_default("TENSORD_LISTEN=127.0.0.1:0");
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("TENSORD_")) add_default(*variable);
  }
  return variables;
}

}  // namespace

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

std::filesystem::path InstallFolder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

std::optional<std::string> EmulatorVariable() {
  const std::filesystem::path folder = InstallFolder() / "emulator";
  if (!exists(folder / "libcuda.so.1")) return std::nullopt;
  const char* path = std::getenv("LD_LIBRARY_PATH");
  return "LD_LIBRARY_PATH=" + folder.string() + (path != nullptr ? std::string(":") + path : "");
}

Server::Server(const Strings& flags, const Strings& variables) {
  Strings command = {InstallFolder() / "bin/tensord"};
  command.insert(command.end(), flags.begin(), flags.end());
  Strings environment = Environment(variables);
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(environment);
  std::array<int, 2> output{};
  if (pipe2(output.data(), O_CLOEXEC) != 0) throw std::runtime_error("no pipe");
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // A test that crashes leaves no server behind.
    dup2(output[1], STDOUT_FILENO);
    execve(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  close(output[1]);
  FILE* lines = fdopen(output[0], "r");
  std::array<char, 256> address{};
  if (std::fscanf(lines, "listening on %255s", address.data()) == 1) address_ = address.data();
  std::fclose(lines);
  client_.emplace(address_);
}

Server::~Server() {
  if (pid_ == 0) return;
  Signal(SIGKILL);
  EXPECT_EQ(ExitCode(), -SIGKILL) << "the server had died";
}

std::shared_ptr<grpc::Channel> Server::NewChannel() const {
  auto channel = grpc::CreateChannel(address_, grpc::InsecureChannelCredentials());
  EXPECT_TRUE(
      channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::minutes(1)));
  return channel;
}

void Server::Signal(int signal) const {
  if (pid_ > 0) kill(pid_, signal);
}

int Server::ExitCode() {
  int status = 0;
  if (!Eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; })) {
    ADD_FAILURE() << "the server does not end";
    return -1;
  }
  pid_ = 0;
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

size_t Server::ResidentBytes() const {
  size_t pages = 0;
  std::ifstream("/proc/" + std::to_string(pid_) + "/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

size_t Server::MemoryUsed() const {
  const v1::GetServerInfoResponse info = Must(client().GetServerInfo());
  size_t bytes = 0;
  for (const v1::DeviceInfo& device : info.devices()) bytes += device.memory_used();
  return bytes;
}

::testing::AssertionResult Failed(const absl::Status& status, absl::StatusCode code, Reason reason,
                                  const Strings& parts) {
  const std::string message(status.message());
  bool right = status.code() == code && ReasonOf(status) == reason && message.size() <= 1024;
  for (const std::string& part : parts) right &= message.find(part) != std::string::npos;
  if (right) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "got " << status.code() << ", "
         << v1::ErrorReason_Name(static_cast<int>(ReasonOf(status))) << ": " << message;
}

}  // namespace tensord::testing
