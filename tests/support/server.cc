#include "tests/support/server.h"

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <sstream>

#include <arpa/inet.h>
#include <fcntl.h>
#include <grpcpp/create_channel.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/core/files.h"

namespace tensord::testing {
namespace {

std::vector<char*> Pointers(Strings& strings) {
  std::vector<char*> pointers;
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The given variables, and those of this process that they do not replace.
Strings Environment(Strings variables, const Scratch& folder) {
  const auto add_default = [&](const std::string& variable) {
    const std::string name = variable.substr(0, variable.find('=') + 1);
    for (const std::string& given : variables) {
      if (given.starts_with(name)) return;
    }
    variables.push_back(variable);
  };
  add_default("TENSORD_LISTEN=127.0.0.1:0");
  add_default("TENSORD_METRICS_LISTEN=127.0.0.1:0");
  add_default("XDG_CACHE_HOME=" + folder / "cache");
  add_default("XDG_STATE_HOME=" + folder / "state");
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("TENSORD_")) add_default(*variable);
  }
  return variables;
}

}  // namespace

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
  Strings environment = Environment(variables, folder_);
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(environment);
  std::array<int, 2> output{};
  if (pipe2(output.data(), O_CLOEXEC) != 0) throw std::runtime_error("no pipe");
  const int log = open((folder_ / "log").c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // A test that crashes leaves no server behind.
    dup2(output[1], STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    execve(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  close(output[1]);
  close(log);
  FILE* lines = fdopen(output[0], "r");
  std::array<char, 256> address{};
  if (std::fscanf(lines, "listening on %255s metrics on 127.0.0.1:%hu", address.data(),
                  &metrics_port_) == 2) {
    address_ = address.data();
  }
  std::fclose(lines);
  client_ = Client(address_, Credentials()).WithRetries(0);
}

Server::~Server() {
  client_.reset();
  if (pid_ != 0) {
    // A sanitizer finds leaks only in a process that ends by itself.
    Signal(kSanitized ? SIGTERM : SIGKILL);
    EXPECT_EQ(ExitCode(), kSanitized ? 0 : -SIGKILL) << "the server had died";
  }
  if (::testing::Test::HasFailure() || std::uncaught_exceptions() > 0) {
    const std::string log = Log();
    std::fputs(log.c_str() + log.size() - std::min<size_t>(log.size(), 20'000), stderr);
  }
}

std::shared_ptr<grpc::Channel> Server::NewChannel() const {
  grpc::ChannelArguments unshared;
  unshared.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  auto channel = grpc::CreateCustomChannel(address_, grpc::InsecureChannelCredentials(), unshared);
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
  const char* name = "tensord_memory_used_bytes";
  return static_cast<size_t>(Metric(name, R"(use="calls")") + Metric(name, R"(use="resident")"));
}

std::string Server::Http(const std::string& request) const {
  const sockaddr_in address{AF_INET, htons(metrics_port_), {htonl(INADDR_LOOPBACK)}};
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  std::string response;
  if (connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    send(connection, request.data(), request.size(), MSG_NOSIGNAL);
    std::array<char, 4096> part{};
    for (ssize_t size = 0; (size = read(connection, part.data(), part.size())) > 0;) {
      response.append(part.data(), size);
    }
  }
  close(connection);
  return response;
}

double Server::Metric(const std::string& name, const std::string& labels) const {
  std::istringstream page(Http("GET /metrics HTTP/1.1\r\n\r\n"));
  if (!page.str().starts_with("HTTP/1.1 200")) {
    throw std::runtime_error("the server shows no metrics");
  }
  double sum = 0;
  for (std::string line; std::getline(page, line);) {
    if (line.substr(0, line.find_first_of(" {")) == name &&
        line.find(labels) != std::string::npos) {
      sum += std::stod(line.substr(line.rfind(' ')));
    }
  }
  return sum;
}

std::string Server::Log() const { return ReadFile(folder_ / "log").value_or(""); }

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
