// Binary ONNX. Protobuf reads and writes everything but the payloads, which are never copied.
#pragma once

#include <memory>
#include <string_view>

#include "proto/model_message.h"
#include "support/staged_file.h"

namespace graphweld {

// How deeply messages may nest: a subgraph takes three levels.
inline constexpr int kMaxMessageDepth = 3 * kMaxGraphDepth + 32;

// A view of `bytes`, or a copy if they may be sizes or indices. Those are checked once and then trusted, so
// they must not change when another process rewrites the mapped file.
Tensor PayloadOf(ElementType type, Dims dims, std::span<const std::byte> bytes,
                 std::shared_ptr<const ByteSource> source);

// Payloads are views of `bytes`, which `source` keeps alive. Throws kInput.
ModelMessage ParseBinaryModel(std::string_view bytes, std::shared_ptr<const ByteSource> source);

// Turns the data of large tensors into payloads.
void ExtractPayloads(ModelMessage& message);

// The bytes that protobuf would write if the payloads were inline. Leaves markers in the messages of
// payloads, which stay payloads.
void WriteBinaryModel(ModelMessage& message, StagedFile& file);

}  // namespace graphweld
