#include "formats/tensor_file.h"

#include <onnx/onnx_pb.h>
// After onnx_pb.h, which defines the export macro.
#include <onnx/onnx-data.pb.h>

#include <algorithm>
#include <filesystem>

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

void SequenceToProto(const Datum& datum, onnx::SequenceProto& proto) {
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

// In order of preference. `position` counts the inputs without a default.
std::vector<std::string> FileNamesFor(const Value& input, int position) {
  std::string name = input.name + ".npy";
  std::ranges::replace(name, '/', '_');
  if (input.default_value) return {name};
  return {name, StrCat("input_", position, ".pb"), StrCat("input_", position, ".npy")};
}

std::vector<NamedDatum> LoadFromFolder(const Graph& graph, const std::string& folder, bool needs_all) {
  std::error_code error;
  Require(fs::is_directory(folder, error), folder, ": there is no such folder of inputs");
  std::vector<NamedDatum> inputs;
  std::string first_missing;
  int position = 0;
  for (const Value* input : graph.inputs) {
    const std::vector<std::string> names = FileNamesFor(*input, position);
    position += !input->default_value;
    const auto found = std::ranges::find_if(
        names, [&](const std::string& name) { return fs::exists(fs::path(folder) / name, error); });
    if (found != names.end()) {
      const std::string path = fs::path(folder) / *found;
      inputs.push_back({input->name, LoadDatum(path, input->declared)});
      RequireDeclaredType(inputs.back().datum, *input, path);
    } else if (!input->default_value && first_missing.empty()) {
      first_missing = StrCat("'", input->name, "'\nSave it there as ", names[0], " or ", names[1], ".");
    }
  }
  Require(first_missing.empty() || (!needs_all && !inputs.empty()), folder,
          ": there is no file for the input ", first_missing);
  return inputs;
}

template <typename Proto>
void SaveProto(Proto& proto, const std::string& name, const std::string& path) {
  proto.set_name(name);
  std::string bytes;
  if (!proto.SerializeToString(&bytes)) Fail(ErrorKind::kOutput, path, ": a .pb file holds at most 2 GiB");
  WriteFile(path, bytes);
}

void SaveDatum(const Datum& datum, bool is_optional, const std::string& name, const std::string& path) {
  if (is_optional) {
    onnx::OptionalProto proto;
    if (datum)
      proto.set_elem_type(datum.is_sequence ? onnx::OptionalProto::SEQUENCE : onnx::OptionalProto::TENSOR);
    if (datum.is_sequence) SequenceToProto(datum, *proto.mutable_sequence_value());
    if (datum.tensor) TensorToProto(datum.tensor, *proto.mutable_tensor_value());
    SaveProto(proto, name, path);
  } else if (datum.is_sequence) {
    onnx::SequenceProto proto;
    SequenceToProto(datum, proto);
    SaveProto(proto, name, path);
  } else {
    SaveTensor(datum.tensor, name, path);
  }
}

}  // namespace

Tensor LoadTensor(const std::string& path) { return LoadDatum(path, {}).tensor; }

void SaveTensor(const Tensor& tensor, const std::string& name, const std::string& path) {
  if (ExtensionOf(path) == ".npy") {
    AtomicFile file(path);
    file.Write(NamingFile(path, [&] { return NumpyHeader(tensor); }));
    file.Write(tensor);
    return file.Commit();
  }
  onnx::TensorProto proto;
  TensorToProto(tensor, proto);
  SaveProto(proto, name, path);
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

std::vector<std::string> SaveOutputs(const Graph& graph, const std::vector<Datum>& outputs,
                                     const std::string& folder, TensorFormat format) {
  CreateFolder(folder);
  std::vector<std::string> paths;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OutputDeclaration& output = graph.output_declarations[i];
    const bool is_optional = IsOptional(output.declared) || !outputs[i];
    const bool as_numpy =
        format == TensorFormat::kNumpy && !is_optional && NumpyCanHold(outputs[i].tensor.type());
    paths.push_back(fs::path(folder) / StrCat("output_", i, as_numpy ? ".npy" : ".pb"));
    SaveDatum(outputs[i], is_optional, output.name, paths.back());
  }
  return paths;
}

}  // namespace graphweld
