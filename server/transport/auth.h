// Who is calling: bearer tokens, TLS and client certificates.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <openssl/types.h>

#include "server/settings.h"

namespace grpc {
class AuthContext;
class ServerCredentials;
}  // namespace grpc

namespace tensord {

struct Exchange;

// Whom a client's certificate names, which is the same by either. Empty if it has none.
std::string HolderOfCertificate(const grpc::AuthContext& peer);
std::string HolderOfCertificate(const SSL& peer);

class Auth {
 public:
  // Reads the files that the settings name. No error shows a token.
  static absl::StatusOr<Auth> Load(const Settings& settings);

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }
  // The same for HTTP. Null without TLS.
  SSL_CTX* tls() const { return tls_.get(); }

  // Those of the tokens file.
  size_t CountTenants() const;

  // The token's tenant, else the client certificate's. With neither in use, everyone's is "".
  absl::StatusOr<std::string> TenantOf(const Exchange& exchange) const;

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
  std::shared_ptr<SSL_CTX> tls_;
  std::vector<Token> tokens_;
  bool has_client_certificates_ = false;
};

}  // namespace tensord
