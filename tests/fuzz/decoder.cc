// The request decoder against protobuf's own parser. The first byte picks the message's type, and
// the second the size of the slices that it arrives in.
#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "proto/codec.h"
#include "proto/wire_reader.h"
#include "tensord/v1/tensor_service.pb.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/quiet_protobuf.h"

namespace tensord {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Decodes what the server would, and puts the bytes back in place of each token.
void DecodeAndRestore(Message& message, const Payloads& payloads) {
  if (const auto* tensor = dynamic_cast<const v1::Tensor*>(&message)) {
    const absl::StatusOr<Tensor> decoded = Decode(*tensor, payloads);
    Require(!decoded.ok() || decoded->bytes().size() == decoded->type().bytes(),
            "a decoded tensor has the bytes that its type needs");
  }
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->type() == FieldDescriptor::TYPE_BYTES) {
      const std::string token = reflection.GetString(message, field);
      std::string bytes(payloads.SizeOf(token), '\0');
      const size_t whole = bytes.size() % 2 * kBeyondTheCache;  // For both ways of copying.
      payloads.CopyTo(token, reinterpret_cast<std::byte*>(bytes.data()), whole);
      reflection.SetString(&message, field, bytes);
    } else if (field->is_map() || field->message_type() == nullptr) {
      continue;
    } else if (field->is_repeated()) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        DecodeAndRestore(*reflection.MutableRepeatedMessage(&message, field, i), payloads);
      }
    } else {
      DecodeAndRestore(*reflection.MutableMessage(&message, field), payloads);
    }
  }
  if (const auto* node = dynamic_cast<const v1::Node*>(&message)) {
    Decode(node->attributes()).IgnoreError();
  }
}

std::string Canonical(Message& message) {
  message.DiscardUnknownFields();
  std::string bytes;
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::io::CodedOutputStream output(&stream);
  output.SetSerializationDeterministic(true);
  std::ignore = message.SerializeToCodedStream(&output);
  output.Trim();
  return bytes;
}

void Compare(const Message& type, size_t slice_size, const std::string& bytes) {
  std::vector<grpc::Slice> slices(1);  // With two or more, a small message gets no short cut.
  for (size_t at = 0; at < bytes.size(); at += slice_size) {
    slices.emplace_back(bytes.substr(at, slice_size));
  }
  const std::unique_ptr<Message> expected(type.New());
  const std::unique_ptr<Message> actual(type.New());
  const absl::StatusOr<Payloads> payloads =
      Payloads::Parse({slices.data(), slices.size()}, *actual);
  Require(payloads.ok() == expected->ParseFromString(bytes), "both accept the same bytes");
  if (!payloads.ok()) return;
  DecodeAndRestore(*actual, *payloads);
  Require(Canonical(*actual) == Canonical(*expected), "both read the same message");
}

}  // namespace
}  // namespace tensord

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace v1 = tensord::v1;
  const std::array<const google::protobuf::Message*, 4> types = {
      &v1::StreamRequest::default_instance(), &v1::ExplainRequest::default_instance(),
      &v1::UploadRequest::default_instance(), &v1::OpenSessionRequest::default_instance()};
  tensord::QuietProtobuf();
  if (size >= 2) {
    tensord::Compare(*types[data[0] % types.size()], 1 + data[1], {data + 2, data + size});
  }
  return 0;
}
