#include "server/transport/auth.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <fmt/format.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "proto/metadata.h"
#include "server/transport/exchange.h"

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

// This also checks the files, of which gRPC would only say that it cannot listen.
absl::StatusOr<std::shared_ptr<SSL_CTX>> LoadHttpTls(const Settings& settings) {
  if (settings.tls_cert.empty()) return nullptr;
  std::shared_ptr<SSL_CTX> tls(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(tls.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(tls.get(), SSL_OP_NO_RENEGOTIATION);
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
  if (settings.tls_client_ca.empty()) return tls;
  RETURN_IF_ERROR(check(SSL_CTX_load_verify_file(tls.get(), settings.tls_client_ca.c_str()),
                        settings.tls_client_ca, "a PEM certificate"));
  SSL_CTX_set_verify(tls.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without one, OpenSSL fails a client that resumes its session.
  constexpr unsigned char kContext = 1;
  SSL_CTX_set_session_id_context(tls.get(), &kContext, sizeof kContext);
  return tls;
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadGrpcTls(const Settings& settings) {
  if (settings.tls_cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  ASSIGN_OR_RETURN(pair.cert_chain, ReadText(settings.tls_cert));
  ASSIGN_OR_RETURN(pair.private_key, ReadText(settings.tls_key));
  if (!settings.tls_client_ca.empty()) {
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    ASSIGN_OR_RETURN(options.pem_root_certs, ReadText(settings.tls_client_ca));
  }
  return grpc::SslServerCredentials(options);
}

void AddName(std::string_view name, std::string& holder) {
  if (!name.empty()) holder.append(holder.empty() ? "" : ";").append(name);
}

// These two write what gRPC does, so that a certificate is one tenant on both ports.
std::string SubjectOf(const X509& certificate) {
  const std::unique_ptr<BIO, int (*)(BIO*)> text(BIO_new(BIO_s_mem()), BIO_free);
  X509_NAME_print_ex(text.get(), X509_get_subject_name(&certificate), 0, XN_FLAG_RFC2253);
  std::string subject(BIO_ctrl_pending(text.get()), '\0');
  BIO_read(text.get(), subject.data(), static_cast<int>(subject.size()));
  return subject;
}

std::string TextOf(const GENERAL_NAME& name) {
  int type = 0;
  const auto* value = static_cast<const ASN1_STRING*>(GENERAL_NAME_get0_value(&name, &type));
  if (type == GEN_DNS || type == GEN_EMAIL || type == GEN_URI) {
    return {ASN1_STRING_get0_data(value), ASN1_STRING_get0_data(value) + ASN1_STRING_length(value)};
  }
  if (type != GEN_IPADD) return "other types of SAN";
  const size_t size = ASN1_STRING_length(value);
  std::array<char, INET6_ADDRSTRLEN> address{};
  if (size == sizeof(in_addr) || size == sizeof(in6_addr)) {
    inet_ntop(size == sizeof(in_addr) ? AF_INET : AF_INET6, ASN1_STRING_get0_data(value),
              address.data(), address.size());
  }
  return address.data();
}

}  // namespace

// Some authorities tell their holders apart only by subject, and others only by alternative name.
std::string HolderOfCertificate(const grpc::AuthContext& peer) {
  std::string holder;
  for (const char* property : {GRPC_X509_SUBJECT_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
    for (const grpc::string_ref& value : peer.FindPropertyValues(property)) {
      AddName({value.data(), value.size()}, holder);
    }
  }
  return holder;
}

std::string HolderOfCertificate(const SSL& peer) {
  const X509* const certificate = SSL_get0_peer_certificate(&peer);
  if (certificate == nullptr) return "";
  std::string holder = SubjectOf(*certificate);
  const std::unique_ptr<GENERAL_NAMES, void (*)(GENERAL_NAMES*)> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    AddName(TextOf(*sk_GENERAL_NAME_value(names.get(), i)), holder);
  }
  return holder;
}

absl::StatusOr<Auth> Auth::Load(const Settings& settings) {
  Auth auth;
  ASSIGN_OR_RETURN(auth.credentials_, LoadGrpcTls(settings));
  ASSIGN_OR_RETURN(auth.tls_, LoadHttpTls(settings));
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

absl::StatusOr<std::string> Auth::TenantOf(const Exchange& exchange) const {
  if (tokens_.empty()) {
    if (!has_client_certificates_) return std::string();
    std::string holder = exchange.CertificateHolder();
    if (holder.empty()) return Error(Reason::kCredentials, "the client certificate names nobody");
    return holder;
  }
  const std::string_view header = exchange.Header(kAuthorizationKey);
  const absl::string_view value(header.data(), header.size());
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
