#include "server/handlers/graph_codec.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include <fmt/ranges.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <openssl/evp.h>

#include "kernels/core/errors.h"
#include "proto/codec.h"

namespace tensord {
namespace {

absl::StatusOr<GraphChecker::NamedOperand> DecodeOperand(const v1::Operand& operand,
                                                         const Payloads& payloads) {
  if (operand.has_name()) return std::string_view(operand.name());
  if (operand.has_tensor()) return Decode(operand.tensor(), payloads);
  if (operand.has_scalar()) return Decode(operand.scalar());
  return std::monostate();
}

absl::Status AddNode(const v1::Node& node, int index, const Payloads& payloads,
                     GraphChecker& checker) {
  std::vector<GraphChecker::NamedOperand> operands;
  for (const v1::Operand& operand : node.inputs()) {
    absl::StatusOr<GraphChecker::NamedOperand> decoded = DecodeOperand(operand, payloads);
    if (!decoded.ok()) {
      return InContext(fmt::format("node {}: operand {}", index, operands.size()),
                       decoded.status());
    }
    operands.push_back(*std::move(decoded));
  }
  absl::StatusOr<Attributes> attributes = Decode(node.attributes());
  if (!attributes.ok()) return InContext(fmt::format("node {}", index), attributes.status());
  return checker.AddNode(node.op(), std::move(operands), *std::move(attributes),
                         {node.outputs().begin(), node.outputs().end()});
}

std::string SerializeInFixedOrder(const v1::Graph& graph) {
  std::string bytes;
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::io::CodedOutputStream output(&stream);
  output.SetSerializationDeterministic(true);
  output.WriteLittleEndian64(graph.ByteSizeLong());
  graph.SerializeWithCachedSizes(&output);
  output.Trim();
  return bytes;
}

}  // namespace

absl::StatusOr<Graph> DecodeGraph(const v1::Graph& graph, const Payloads& payloads) {
  for (const auto& [what, count] : {std::pair("nodes", graph.nodes_size()),
                                    {"inputs", graph.inputs_size()},
                                    {"outputs", graph.outputs_size()}}) {
    if (count > kMaxGraphSize) {
      return Error(Reason::kLimit, "the graph has {} {}, and the limit is {}", count, what,
                   kMaxGraphSize);
    }
  }
  GraphChecker checker;
  for (const std::string& input : graph.inputs()) RETURN_IF_ERROR(checker.AddInput(input));
  for (int i = 0; i < graph.nodes_size(); ++i) {
    RETURN_IF_ERROR(AddNode(graph.nodes(i), i, payloads, checker));
  }
  for (const std::string& output : graph.outputs()) RETURN_IF_ERROR(checker.AddOutput(output));
  return std::move(checker).Finish();
}

size_t DecodedBytes(const v1::Graph& graph, const Payloads& payloads) {
  constexpr size_t kPerNode = 256;
  size_t bytes = kPerNode * std::min(graph.nodes_size(), kMaxGraphSize);
  for (const v1::Node& node : graph.nodes()) {
    bytes +=
        kPerNode * (std::max(node.inputs_size() - 2, 0) + std::max(node.outputs_size() - 1, 0));
    for (const v1::Operand& operand : node.inputs()) {
      bytes += payloads.SizeOf(operand.tensor().data());
    }
  }
  return bytes;
}

// Hashes the graph with each constant's size in place of its token, and then the constants' bytes.
std::string GraphId(v1::Graph& graph, const Payloads& payloads) {
  std::vector<std::pair<v1::Tensor*, std::string>> tokens;
  for (v1::Node& node : *graph.mutable_nodes()) {
    for (v1::Operand& operand : *node.mutable_inputs()) {
      if (!operand.tensor().has_data()) continue;
      v1::Tensor* tensor = operand.mutable_tensor();
      std::string size = std::to_string(payloads.SizeOf(tensor->data()));
      tokens.emplace_back(tensor, std::exchange(*tensor->mutable_data(), std::move(size)));
    }
  }
  const std::string structure = SerializeInFixedOrder(graph);

  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  // Or OpenSSL would look it up each time, which takes longer than a small graph's hash.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  EVP_DigestInit_ex(hash.get(), kSha256, nullptr);
  EVP_DigestUpdate(hash.get(), structure.data(), structure.size());
  for (auto& [tensor, token] : tokens) {
    tensor->set_data(std::move(token));
    payloads.ForEachChunk(tensor->data(), [&](const uint8_t* data, size_t size) {
      EVP_DigestUpdate(hash.get(), data, size);
    });
  }
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace tensord
