// Who is calling: bearer tokens, TLS and client certificates.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "server/settings.h"

namespace grpc {
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace tensord {

class Auth {
 public:
  // Reads the files that the settings name. No error shows a token.
  static absl::StatusOr<Auth> Load(const Settings& settings);

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }

  // Those of the tokens file.
  size_t CountTenants() const;

  // The token's tenant, else the client certificate's. With neither in use, everyone's is "".
  absl::StatusOr<std::string> TenantOf(const grpc::ServerContext& context) const;

 private:
  // Digests are all of one length, so comparing them shows nothing of a token's.
  using Digest = std::array<unsigned char, 32>;
  struct Token {
    Digest digest;
    std::string tenant;
  };

  static Digest DigestOf(std::string_view token);
  absl::Status ParseTokens(const std::string& text);

  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::vector<Token> tokens_;
  bool has_client_certificates_ = false;
};

}  // namespace tensord
