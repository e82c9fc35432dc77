#include "frontends/onnx/graph/forms.h"

#include <set>
#include <sstream>

namespace kiln::onnx_frontend {
namespace {

using pb::OpSchema;

/// A digit after one of these names gives another type from the same choice.
const std::map<std::string, std::vector<std::string>>& element_types() {
  static const std::map<std::string, std::vector<std::string>> types = {
      {"T", OpSchema::all_float_types_ir4()},
      {"byte", {"tensor(int8)", "tensor(uint8)"}},
      {"single", {"tensor(float)"}},
      {"int", {"tensor(int32)"}},
      {"long", {"tensor(int64)"}},
      {"index", {"tensor(int32)", "tensor(int64)"}},
      {"number", {"tensor(float)", "tensor(double)", "tensor(int32)", "tensor(int64)"}},
      {"truth", {"tensor(bool)"}},
      {"any", OpSchema::all_tensor_types_ir13()},
  };
  return types;
}

struct Entry {
  std::string name, type;
  OpSchema::FormalParameterOption option = OpSchema::Single;
};

std::vector<Entry> entries_of(const std::string& list) {
  std::vector<Entry> entries;
  std::istringstream words(list);
  for (std::string word; words >> word;) {
    const size_t colon = word.find(':');
    Entry& entry = entries.emplace_back(word.substr(0, colon), word.substr(colon + 1));
    if (word.back() != '?' && word.back() != '*') continue;
    entry.option = word.back() == '?' ? OpSchema::Optional : OpSchema::Variadic;
    entry.type.pop_back();
  }
  return entries;
}

}  // namespace

OpSchema schema_of(std::string_view domain, const Form& form) {
  using Attribute = pb::AttributeProto;
  static const std::map<std::string, Attribute::AttributeType> attribute_types = {
      {"int", Attribute::INT},       {"ints", Attribute::INTS},     {"float", Attribute::FLOAT},
      {"floats", Attribute::FLOATS}, {"string", Attribute::STRING}, {"strings", Attribute::STRINGS},
      {"tensor", Attribute::TENSOR}};
  OpSchema schema;
  schema.SetName(form.name).SetDomain(std::string(domain)).SinceVersion(1);
  std::set<std::string> types;
  for (int i = 0; const Entry& input : entries_of(form.inputs)) {
    schema.Input(i++, input.name, "", input.type, input.option, /*is_homogeneous=*/input.option != OpSchema::Variadic);
    types.insert(input.type);
  }
  for (int i = 0; const Entry& output : entries_of(form.outputs)) {
    schema.Output(i++, output.name, "", output.type, output.option);
    types.insert(output.type);
  }
  for (const std::string& type : types)
    schema.TypeConstraint(type, element_types().at(type.substr(0, type.find_first_of("23"))), "");
  for (const Entry& attribute : entries_of(form.attributes))
    schema.Attr(attribute.name, std::string(), attribute_types.at(attribute.type),
                attribute.option == OpSchema::Single);
  return schema;
}

}  // namespace kiln::onnx_frontend
