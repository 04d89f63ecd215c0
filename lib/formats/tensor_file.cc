#include "formats/tensor_file.h"

#include <onnx/onnx_pb.h>
// After onnx_pb.h, which defines the export macro.
#include <onnx/onnx-data.pb.h>

#include <algorithm>
#include <filesystem>

#include "formats/input_folder.h"
#include "formats/numpy.h"
#include "proto/conversions.h"
#include "support/error.h"
#include "support/files.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

template <typename Proto>
Proto ParseAs(std::string_view bytes) {
  Proto proto;
  Require(proto.ParseFromString(bytes), "this is not an ONNX ", Proto::descriptor()->name(),
          ", or it is truncated");
  return proto;
}

Datum SequenceFromProto(const onnx::SequenceProto& proto) {
  Require(proto.elem_type() <= onnx::SequenceProto::TENSOR, "only sequences of tensors can be read");
  std::vector<Tensor> tensors;
  std::ranges::transform(proto.tensor_values(), std::back_inserter(tensors), TensorFromProto);
  return Datum::Sequence(std::move(tensors));
}

void MapToProto(const Tensor& keys, const Tensor& values, onnx::MapProto& proto) {
  proto.set_key_type(static_cast<int32_t>(keys.type()));
  proto.mutable_values()->set_elem_type(onnx::SequenceProto::TENSOR);
  for (int64_t i = 0; i < keys.size(); ++i) {
    keys.type() == ElementType::kString ? proto.add_string_keys(keys.strings()[i])
                                        : proto.add_keys(keys.IntAt(i));
    TensorToProto(Tensor::Scalar(values.type(), values.DoubleAt(i)),
                  *proto.mutable_values()->add_tensor_values());
  }
}

void SequenceToProto(const Datum& datum, onnx::SequenceProto& proto) {
  if (datum.keys) {
    proto.set_elem_type(onnx::SequenceProto::MAP);
    for (const Tensor& values : datum.sequence) MapToProto(datum.keys, values, *proto.add_map_values());
    return;
  }
  proto.set_elem_type(onnx::SequenceProto::TENSOR);
  for (const Tensor& tensor : datum.sequence) TensorToProto(tensor, *proto.add_tensor_values());
}

bool IsOptional(const Type& type) {
  return type.kind == TypeKind::kOptionalTensor || type.kind == TypeKind::kOptionalSequence;
}

Datum LoadDatum(const std::string& path, const Type& type) {
  const auto file = MappedFile::Open(path);
  return NamingFile(path, [&]() -> Datum {
    if (ExtensionOf(path) == ".npy") return ParseNumpy(file->text());
    if (type.kind == TypeKind::kSequence)
      return SequenceFromProto(ParseAs<onnx::SequenceProto>(file->text()));
    if (IsOptional(type)) {
      const auto optional = ParseAs<onnx::OptionalProto>(file->text());
      if (optional.has_sequence_value()) return SequenceFromProto(optional.sequence_value());
      return optional.has_tensor_value() ? TensorFromProto(optional.tensor_value()) : Datum();
    }
    Require(!file->text().empty(), "the file is empty");
    return TensorFromProto(ParseAs<onnx::TensorProto>(file->text()));
  });
}

void RequireDeclaredType(const Datum& datum, const Value& input, const std::string& path) {
  const Type& declared = input.declared;
  const auto require = [&](bool holds, const std::string& found) {
    Require(holds, path, ": the input '", input.name, "' is ", declared.ToString(), ", but the file holds ",
            found);
  };
  if (declared.kind == TypeKind::kUnknown || !datum) return;
  const bool is_sequence =
      declared.kind == TypeKind::kSequence || declared.kind == TypeKind::kOptionalSequence;
  require(declared.kind != TypeKind::kOther && is_sequence == datum.is_sequence,
          datum.is_sequence ? "a sequence" : "a tensor");
  for (const Tensor& tensor : is_sequence ? datum.sequence : std::vector{datum.tensor}) {
    const auto allows = [](const Expr& dim, int64_t size) { return dim.constant().value_or(size) == size; };
    // Exporters often declare the first element's shape for a whole sequence.
    const bool shape_fits =
        !declared.shape || is_sequence || std::ranges::equal(*declared.shape, tensor.dims(), allows);
    require(shape_fits && (declared.element == tensor.type() || declared.element == ElementType::kUnknown),
            StrCat(NameOf(tensor.type()), ListText(tensor.dims())));
  }
}

std::vector<NamedDatum> LoadFromFolder(const Graph& graph, const std::string& folder, bool needs_all) {
  const std::vector<std::string> names = MatchInputFiles(graph, folder);
  std::vector<NamedDatum> inputs;
  std::string first_missing;
  int position = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const Value& input = *graph.inputs[i];
    if (!names[i].empty()) {
      const std::string path = fs::path(folder) / names[i];
      inputs.push_back({input.name, LoadDatum(path, input.declared)});
      RequireDeclaredType(inputs.back().datum, input, path);
    } else if (!input.default_value && first_missing.empty()) {
      first_missing = StrCat("'", input.name, "'\nSave it there as ", FileNameOfInput(input), " or input_",
                             position, ".pb.");
    }
    position += !input.default_value;
  }
  Require(first_missing.empty() || (!needs_all && !inputs.empty()), folder,
          ": there is no file for the input ", first_missing);
  return inputs;
}

template <typename Proto>
void WriteProto(Proto& proto, const std::string& name, StagedFile& file) {
  proto.set_name(name);
  std::string bytes;
  if (!proto.SerializeToString(&bytes))
    Fail(ErrorKind::kOutput, file.destination().path, ": a .pb file holds at most 2 GiB");
  file.Write(bytes);
}

void WriteTensor(const Tensor& tensor, const std::string& name, StagedFile& file) {
  const std::string& path = file.destination().path;
  if (ExtensionOf(path) == ".npy") {
    file.Write(NamingFile(path, [&] { return NumpyHeader(tensor); }));
    return file.Write(tensor);
  }
  onnx::TensorProto proto;
  TensorToProto(tensor, proto);
  WriteProto(proto, name, file);
}

void WriteDatum(const Datum& datum, bool is_optional, const std::string& name, StagedFile& file) {
  if (is_optional) {
    onnx::OptionalProto proto;
    if (datum)
      proto.set_elem_type(datum.is_sequence ? onnx::OptionalProto::SEQUENCE : onnx::OptionalProto::TENSOR);
    if (datum.is_sequence) SequenceToProto(datum, *proto.mutable_sequence_value());
    if (datum.tensor) TensorToProto(datum.tensor, *proto.mutable_tensor_value());
    WriteProto(proto, name, file);
  } else if (datum.is_sequence) {
    onnx::SequenceProto proto;
    SequenceToProto(datum, proto);
    WriteProto(proto, name, file);
  } else {
    WriteTensor(datum.tensor, name, file);
  }
}

}  // namespace

Tensor LoadTensor(const std::string& path) { return LoadDatum(path, {}).tensor; }

void SaveTensor(const Tensor& tensor, const std::string& name, const std::string& path) {
  FileTransaction files;
  WriteTensor(tensor, name, files.Create(path));
  files.Commit();
}

std::vector<NamedDatum> LoadSomeInputs(const Graph& graph, const std::string& folder) {
  return LoadFromFolder(graph, folder, false);
}

std::vector<NamedDatum> LoadInputs(const Graph& graph, const std::string& folder) {
  return LoadFromFolder(graph, folder, true);
}

TensorFormat FormatOfFolder(const std::string& folder) {
  TensorFormat format = TensorFormat::kProto;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string extension = ExtensionOf(entry.path());
    if (extension == ".pb") return TensorFormat::kProto;
    if (extension == ".npy") format = TensorFormat::kNumpy;
  }
  return format;
}

std::vector<std::string> StageOutputs(FileTransaction& files, const Graph& graph,
                                      const std::vector<Datum>& outputs, const std::string& folder,
                                      TensorFormat format) {
  CreateFolder(folder);
  std::vector<std::string> paths;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OutputDeclaration& output = graph.output_declarations[i];
    const bool is_optional = IsOptional(output.declared) || !outputs[i];
    const bool as_numpy =
        format == TensorFormat::kNumpy && !is_optional && NumpyCanHold(outputs[i].tensor.type());
    paths.push_back(fs::path(folder) / StrCat("output_", i, as_numpy ? ".npy" : ".pb"));
    WriteDatum(outputs[i], is_optional, output.name, files.Create(paths.back()));
  }
  return paths;
}

void SaveOutputs(const Graph& graph, const std::vector<Datum>& outputs, const std::string& folder) {
  FileTransaction files;
  StageOutputs(files, graph, outputs, folder, TensorFormat::kProto);
  files.Commit();
}

}  // namespace graphweld
