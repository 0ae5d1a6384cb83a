#include "proto/address.h"

#include <string>

#include <arpa/inet.h>

namespace tensord {

bool IsLocal(std::string_view address) {
  if (address.starts_with(kUnixScheme) || address.starts_with("unix-abstract:")) return true;
  for (const std::string_view scheme : {"dns:///", "ipv4:", "ipv6:"}) {
    if (address.starts_with(scheme)) address.remove_prefix(scheme.size());
  }
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr ip{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &ip) == 1 && ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET);
}

}  // namespace tensord
