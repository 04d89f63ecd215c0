#include "formats/wire.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <vector>

#include "proto/conversions.h"
#include "support/error.h"

namespace graphweld {
namespace {

namespace protobuf = google::protobuf;
using onnx::TensorProto;

constexpr size_t kMaxVarintBytes = 10;
constexpr size_t kMaxCopiedInt32Bytes = size_t{1} << 20;  // Larger ones are packed weights.
constexpr size_t kMaxCopiedInt64Bytes = size_t{64} << 20;
enum WireType : uint8_t { kVarint, kFixed64, kDelimited, kStartGroup, kEndGroup, kFixed32 };

struct WireField {
  uint32_t tag = 0;
  std::string_view whole;
  std::string_view content;  // Of a length-delimited field.

  int number() const { return static_cast<int>(tag >> 3); }
  // Only such a field can hold a payload, so protobuf is given all others.
  bool is_large() const { return content.size() >= kPayloadBytes; }
};

[[noreturn]] void FailMalformed() {
  Fail(ErrorKind::kInput, "this is not an ONNX model, or it is damaged\nExport or download it again.");
}

// Takes the first field off `bytes`. A stream per field, as one stream stops at 2 GiB.
WireField TakeField(std::string_view& bytes) {
  const int window = static_cast<int>(std::min(bytes.size(), 2 * kMaxVarintBytes));
  protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()), window);
  const uint32_t tag = stream.ReadTag(), type = tag & 7;
  uint64_t number = 0;
  const bool complete = tag != 0 && ((type != kVarint && type != kDelimited) || stream.ReadVarint64(&number));
  const size_t header = stream.CurrentPosition();
  const uint64_t length = type == kDelimited ? number : type == kFixed64 ? 8 : type == kFixed32 ? 4 : 0;
  const bool cut_in_header = !complete && (bytes[window - 1] & 0x80 || header == bytes.size());
  if (type > kFixed32 || (!complete && !cut_in_header)) FailMalformed();
  if (!complete || length > bytes.size() - header) {
    Fail(ErrorKind::kInput, "the file is truncated, or is not an ONNX model\nExport or download it again.");
  }
  const WireField field{tag, bytes.substr(0, header + length), bytes.substr(header, length)};
  bytes.remove_prefix(header + length);
  return field;
}

// Any run of whole fields is a message too.
void Merge(std::string_view bytes, protobuf::Message& message, int depth) {
  if (bytes.size() > INT_MAX) Fail(ErrorKind::kLimit, "the graph is past 2 GiB even without its weights");
  protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                        static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(kMaxMessageDepth - depth);
  if (!message.MergeFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) FailMalformed();
}

bool IsDataField(int number) {
  return number == TensorProto::kRawDataFieldNumber || number == TensorProto::kFloatDataFieldNumber ||
         number == TensorProto::kDoubleDataFieldNumber;
}

// The repeated field whose packed form equals the tensor's raw data; 0 if there is none.
int TypedFieldOf(const TensorProto& tensor) {
  switch (tensor.data_type()) {
    case TensorProto::FLOAT:
    case TensorProto::COMPLEX64:
      return TensorProto::kFloatDataFieldNumber;
    case TensorProto::DOUBLE:
    case TensorProto::COMPLEX128:
      return TensorProto::kDoubleDataFieldNumber;
    default:
      return 0;
  }
}

// An upper bound, without decoding the data.
size_t DataBytes(const TensorProto& tensor) {
  const size_t narrow = tensor.float_data_size() + tensor.int32_data_size();
  const size_t wide = tensor.double_data_size() + tensor.int64_data_size() + tensor.uint64_data_size();
  return tensor.raw_data().size() + 4 * narrow + 8 * wide;
}

class WireReader {
 public:
  WireReader(ModelMessage& model, std::shared_ptr<const ByteSource> source)
      : model_(model), source_(std::move(source)) {}

  void Read(std::string_view bytes, protobuf::Message& message, int depth) {
    if (depth >= kMaxMessageDepth)
      Fail(ErrorKind::kLimit, "subgraphs nest more than ", kMaxGraphDepth, " deep");
    if (auto* tensor = protobuf::DynamicCastMessage<TensorProto>(&message)) {
      return ReadTensor(bytes, *tensor, depth);
    }
    const char* run = bytes.data();
    while (!bytes.empty()) {
      const WireField field = TakeField(bytes);
      if (!field.is_large()) continue;
      const protobuf::FieldDescriptor* child = message.GetDescriptor()->FindFieldByNumber(field.number());
      if (!child || !child->message_type()) continue;
      Merge({run, field.whole.data()}, message, depth);
      const protobuf::Reflection& reflection = *message.GetReflection();
      Read(field.content,
           child->is_repeated() ? *reflection.AddMessage(&message, child)
                                : *reflection.MutableMessage(&message, child),
           depth + 1);
      run = bytes.data();
    }
    Merge({run, bytes.data()}, message, depth);
  }

 private:
  void ReadTensor(std::string_view bytes, TensorProto& tensor, int depth) {
    std::vector<WireField> data;
    for (std::string_view rest = bytes; !rest.empty();) {
      if (const WireField field = TakeField(rest); IsDataField(field.number())) data.push_back(field);
      if (data.size() > 1) break;
    }
    if (data.size() != 1 || !data[0].is_large()) return Merge(bytes, tensor, depth);
    const WireField& field = data[0];
    Merge({bytes.begin(), field.whole.begin()}, tensor, depth);
    Merge({field.whole.end(), bytes.end()}, tensor, depth);
    const bool typed = field.number() != TensorProto::kRawDataFieldNumber;
    if ((typed && field.number() != TypedFieldOf(tensor)) || tensor.data_type() == TensorProto::STRING) {
      return Merge(field.whole, tensor, depth);
    }
    RequireByteSize(tensor, std::ssize(field.content));
    auto [type, dims] = HeaderOf(tensor);
    const auto content = std::as_bytes(std::span(field.content));
    model_.SetPayload(tensor, {PayloadOf(type, std::move(dims), content, source_), typed});
  }

  ModelMessage& model_;
  std::shared_ptr<const ByteSource> source_;
};

// Protobuf serializes the model with a marker in place of each payload. A marker is just large enough to be
// found by the same walk as in reading, and starts with the payload's index.
class WireWriter {
 public:
  explicit WireWriter(ModelMessage& message) {
    ForEachTensor(message.proto(), [&](TensorProto& tensor) {
      const Payload* payload = message.FindPayload(tensor);
      if (!payload) return;
      // Integer fields are varints, not the payload's bytes.
      payload->typed && !TypedFieldOf(tensor) ? message.Inline(tensor) : Mark(tensor, *payload);
    });
    if (!message.proto().SerializeToString(&skeleton_)) {
      Fail(ErrorKind::kOutput, "the graph is past 2 GiB even without its weights");
    }
    Splice(skeleton_, *onnx::ModelProto::descriptor());
  }

  void Write(StagedFile& file) const {
    for (const Piece& piece : pieces_) {
      file.Write(piece.run);
      file.Write(piece.header);
      if (piece.payload) file.Write(*piece.payload);
    }
  }

 private:
  struct Piece {
    std::string_view run;
    std::string header;  // The tag and the true length of the large field that follows the run.
    const Tensor* payload = nullptr;
  };

  void Mark(TensorProto& tensor, const Payload& payload) {
    const size_t index = payloads_.size();
    payloads_.push_back(&payload.tensor);
    ClearData(tensor);
    void* marker = nullptr;
    if (!payload.typed) {
      marker = tensor.mutable_raw_data()->assign(kPayloadBytes, '\0').data();
    } else if (TypedFieldOf(tensor) == TensorProto::kFloatDataFieldNumber) {
      for (size_t i = 0; i < kPayloadBytes / sizeof(float); ++i) tensor.add_float_data(0);
      marker = tensor.mutable_float_data()->mutable_data();
    } else {
      for (size_t i = 0; i < kPayloadBytes / sizeof(double); ++i) tensor.add_double_data(0);
      marker = tensor.mutable_double_data()->mutable_data();
    }
    std::memcpy(marker, &index, sizeof index);
  }

  static std::string HeaderText(uint32_t tag, uint64_t length) {
    using Stream = protobuf::io::CodedOutputStream;
    uint8_t header[2 * kMaxVarintBytes];
    return {header, Stream::WriteVarint64ToArray(length, Stream::WriteTagToArray(tag, header))};
  }

  // Appends the pieces of a message and returns its true size.
  size_t Splice(std::string_view bytes, const protobuf::Descriptor& descriptor) {
    size_t size = bytes.size();
    const char* run = bytes.data();
    while (!bytes.empty()) {
      const WireField field = TakeField(bytes);
      if (!field.is_large()) continue;
      const protobuf::FieldDescriptor* child = descriptor.FindFieldByNumber(field.number());
      const bool marker = &descriptor == TensorProto::descriptor() && IsDataField(field.number());
      if (!marker && (!child || !child->message_type())) continue;
      const size_t piece = pieces_.size();
      pieces_.push_back({{run, field.whole.data()}});
      size_t length = 0;
      if (marker) {
        size_t index = 0;
        std::memcpy(&index, field.content.data(), sizeof index);
        pieces_[piece].payload = payloads_.at(index);
        length = payloads_[index]->bytes().size();
      } else {
        length = Splice(field.content, *child->message_type());
      }
      pieces_[piece].header = HeaderText(field.tag, length);
      size += pieces_[piece].header.size() + length - field.whole.size();
      run = bytes.data();
    }
    pieces_.push_back({{run, bytes.data()}});
    return size;
  }

  std::vector<const Tensor*> payloads_;
  std::string skeleton_;
  std::vector<Piece> pieces_;
};

}  // namespace

Tensor PayloadOf(ElementType type, Dims dims, std::span<const std::byte> bytes,
                 std::shared_ptr<const ByteSource> source) {
  Tensor view = Tensor::View(type, std::move(dims), bytes, std::move(source));
  const size_t most = type == ElementType::kInt64   ? kMaxCopiedInt64Bytes
                      : type == ElementType::kInt32 ? kMaxCopiedInt32Bytes
                                                    : 0;
  if (bytes.empty() || bytes.size() > most) return view;
  Tensor copy(type, view.dims());
  std::ranges::copy(bytes, copy.mutable_bytes().begin());
  view.ReleasePages();
  return copy;
}

ModelMessage ParseBinaryModel(std::string_view bytes, std::shared_ptr<const ByteSource> source) {
  ModelMessage message;
  WireReader(message, std::move(source)).Read(bytes, message.proto(), 0);
  return message;
}

void ExtractPayloads(ModelMessage& message) {
  ForEachTensor(message.proto(), [&](TensorProto& proto) {
    if (DataBytes(proto) < kPayloadBytes || message.FindPayload(proto)) return;
    const Payload payload{TensorFromProto(proto), proto.raw_data().empty()};
    if (payload.tensor.type() == ElementType::kString) {
      return SetRawData(payload.tensor, proto);  // Drops stray numbers.
    }
    ClearData(proto);
    message.SetPayload(proto, payload);
    if (payload.tensor.byte_size() < kPayloadBytes) message.Inline(proto);
  });
}

void WriteBinaryModel(ModelMessage& message, StagedFile& file) {
  ExtractPayloads(message);
  WireWriter(message).Write(file);
}

}  // namespace graphweld
