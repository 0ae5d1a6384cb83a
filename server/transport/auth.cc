#include "server/transport/auth.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "proto/metadata.h"

namespace tensord {
namespace {

// Names are logged, so a token in the wrong column must not pass for one.
constexpr size_t kLongestName = 31;
constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 4096;

// What RFC 6750 allows.
bool IsBearerToken(std::string_view token) {
  const std::string_view unpadded = token.substr(0, token.find_last_not_of('=') + 1);
  return !unpadded.empty() && std::ranges::all_of(unpadded, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-._~+/", c);
  });
}

// gRPC would only say that it cannot listen.
absl::Status CheckTlsFiles(const Settings& settings) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> tls(SSL_CTX_new(TLS_server_method()),
                                                         SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return 0; });  // No prompt.
  const auto check = [](int result, const std::string& path, const std::string& expected) {
    if (result == 1) return absl::OkStatus();
    const char* cause = ERR_reason_error_string(ERR_get_error());
    return Error(Reason::kValue, "{} is not {}: {}", path, expected,
                 cause ? cause : "it is unreadable");
  };
  RETURN_IF_ERROR(check(SSL_CTX_use_certificate_chain_file(tls.get(), settings.tls_cert.c_str()),
                        settings.tls_cert, "a PEM certificate"));
  const bool fits =
      SSL_CTX_use_PrivateKey_file(tls.get(), settings.tls_key.c_str(), SSL_FILETYPE_PEM) == 1;
  RETURN_IF_ERROR(check(fits ? SSL_CTX_check_private_key(tls.get()) : 0, settings.tls_key,
                        "the unencrypted PEM key of " + settings.tls_cert));
  if (settings.tls_client_ca.empty()) return absl::OkStatus();
  return check(SSL_CTX_load_verify_file(tls.get(), settings.tls_client_ca.c_str()),
               settings.tls_client_ca, "a PEM certificate");
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadTls(const Settings& settings) {
  if (settings.tls_cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  ASSIGN_OR_RETURN(pair.cert_chain, ReadText(settings.tls_cert));
  ASSIGN_OR_RETURN(pair.private_key, ReadText(settings.tls_key));
  if (!settings.tls_client_ca.empty()) {
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    ASSIGN_OR_RETURN(options.pem_root_certs, ReadText(settings.tls_client_ca));
  }
  RETURN_IF_ERROR(CheckTlsFiles(settings));
  return grpc::SslServerCredentials(options);
}

// Some authorities tell their holders apart only by subject, and others only by alternative name.
absl::StatusOr<std::string> HolderOfCertificate(const grpc::AuthContext& peer) {
  std::string holder;
  for (const char* property : {GRPC_X509_SUBJECT_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
    for (const grpc::string_ref& value : peer.FindPropertyValues(property)) {
      if (!value.empty()) {
        holder.append(holder.empty() ? "" : ";").append(value.begin(), value.end());
      }
    }
  }
  if (holder.empty()) return Error(Reason::kCredentials, "the client certificate names nobody");
  return holder;
}

}  // namespace

absl::StatusOr<Auth> Auth::Load(const Settings& settings) {
  Auth auth;
  ASSIGN_OR_RETURN(auth.credentials_, LoadTls(settings));
  auth.has_client_certificates_ = !settings.tls_client_ca.empty();
  if (settings.tokens.empty()) return auth;
  ASSIGN_OR_RETURN(const std::string text, ReadText(settings.tokens));
  RETURN_IF_ERROR(InContext(settings.tokens, auth.ParseTokens(text)));
  return auth;
}

Auth::Digest Auth::DigestOf(std::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::Status Auth::ParseTokens(const std::string& text) {
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    words.erase(std::ranges::find_if(words, [](auto& word) { return word[0] == '#'; }),
                words.end());
    if (words.empty()) continue;
    if (words.size() != 2) {
      return Error(Reason::kValue,
                   "line {} has {}; expected a tenant's name, a space and its token", number,
                   Counted(words.size(), "word"));
    }
    if (words[0].size() > kLongestName) {
      return Error(Reason::kValue,
                   "line {}: the tenant's name comes first, and has at most {} bytes", number,
                   kLongestName);
    }
    const std::string& token = words[1];
    if (token.size() < kShortestToken || token.size() > kLongestToken || !IsBearerToken(token)) {
      return Error(Reason::kValue,
                   "line {}: a token has {} to {} letters, digits or -._~+/ and no quotes; "
                   "`openssl rand -hex 32` makes one",
                   number, kShortestToken, kLongestToken);
    }
    const Digest digest = DigestOf(token);
    if (std::ranges::find(tokens_, digest, &Token::digest) != tokens_.end()) {
      return Error(Reason::kValue, "line {} repeats the token of an earlier line", number);
    }
    tokens_.push_back({digest, words[0]});
  }
  return tokens_.empty() ? Error(Reason::kValue, "it has no tokens") : absl::OkStatus();
}

size_t Auth::CountTenants() const {
  std::set<std::string_view> tenants;
  for (const Token& token : tokens_) tenants.insert(token.tenant);
  return tenants.size();
}

absl::StatusOr<std::string> Auth::TenantOf(const grpc::ServerContext& context) const {
  if (tokens_.empty()) {
    return has_client_certificates_ ? HolderOfCertificate(*context.auth_context()) : std::string();
  }
  const auto header = context.client_metadata().find(kAuthorizationKey);
  const absl::string_view value =
      header == context.client_metadata().end()
          ? absl::string_view()
          : absl::string_view(header->second.data(), header->second.size());
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(value, kScheme)) {
    return Error(Reason::kCredentials,
                 "this server needs a token, in the header `authorization: Bearer TOKEN`");
  }
  const absl::string_view token = absl::StripAsciiWhitespace(value.substr(kScheme.size()));
  const Digest digest = DigestOf({token.data(), token.size()});
  const Token* match = nullptr;
  for (const Token& known : tokens_) {
    if (CRYPTO_memcmp(known.digest.data(), digest.data(), digest.size()) == 0) match = &known;
  }
  if (match == nullptr) return Error(Reason::kCredentials, "the token is not one of this server's");
  return match->tenant;
}

}  // namespace tensord
