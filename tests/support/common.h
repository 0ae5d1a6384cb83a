// What any test may need. It brings in neither protobuf nor gRPC, which are slow to compile.
#pragma once

#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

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

// Whether the programs are built with a sanitizer, which has its own malloc and takes much memory.
#ifdef TENSORD_SANITIZED
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// An empty folder, until this is destroyed.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ / name; }
  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tensord::testing
