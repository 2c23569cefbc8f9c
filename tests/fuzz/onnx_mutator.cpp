// Changes to a model's bytes seldom leave it parsable, so most changes are made to one of its fields instead.
#include <onnx/onnx_pb.h>

#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <vector>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

struct Field {
  Message* message;
  const FieldDescriptor* descriptor;
};

void list_fields(Message& message, std::vector<Field>& fields) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> present;
  reflection.ListFields(message, &present);
  for (const FieldDescriptor* field : present) {
    fields.push_back({&message, field});
    if (!field->message_type()) continue;
    if (!field->is_repeated()) list_fields(*reflection.MutableMessage(&message, field), fields);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      list_fields(*reflection.MutableRepeatedMessage(&message, field, i), fields);
  }
}

template <class Number>
Number mutated(Number value) {
  LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(&value), sizeof value, sizeof value);
  return value;
}

class Mutator {
 public:
  Mutator(onnx::ModelProto& model, unsigned seed) : random_(seed) { list_fields(model, fields_); }

  void change_a_field() {
    if (fields_.empty()) return;
    const auto [message, field] = fields_[draw(fields_.size())];
    const auto& reflection = *message->GetReflection();
    if (field->is_repeated()) return change_list(*message, *field);
    switch (draw(8) == 0 ? FieldDescriptor::CPPTYPE_MESSAGE : field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32: return reflection.SetInt32(message, field, draw(26));  // a type
      case FieldDescriptor::CPPTYPE_INT64:
        return reflection.SetInt64(message, field, integer(reflection.GetInt64(*message, field)));
      case FieldDescriptor::CPPTYPE_FLOAT:
        return reflection.SetFloat(message, field, mutated(reflection.GetFloat(*message, field)));
      case FieldDescriptor::CPPTYPE_STRING:
        return reflection.SetString(message, field, text(reflection.GetString(*message, field)));
      default: return reflection.ClearField(message, field);
    }
  }

 private:
  int draw(std::size_t count) { return static_cast<int>(random_() % count); }

  std::int64_t integer(std::int64_t old) { return draw(2) == 0 ? draw(12) - 3 : mutated(old); }

  /// Other bytes of the same length, as a tensor needs; or another field's text, which rewires the graph.
  std::string text(std::string old) {
    const auto [message, field] = fields_[draw(fields_.size())];
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      const auto& reflection = *message->GetReflection();
      return field->is_repeated() ? reflection.GetRepeatedString(*message, field, 0)
                                  : reflection.GetString(*message, field);
    }
    if (!old.empty()) LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(old.data()), old.size(), old.size());
    return old;
  }

  void change_list(Message& message, const FieldDescriptor& field) {
    const auto& reflection = *message.GetReflection();
    const int size = reflection.FieldSize(message, &field), place = draw(size), how = draw(6);
    if (how == 0) return reflection.RemoveLast(&message, &field);
    if (how == 1) return reflection.SwapElements(&message, &field, place, size - 1);
    const bool append = how == 2;
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
      const std::int64_t value = integer(reflection.GetRepeatedInt64(message, &field, place));
      append ? reflection.AddInt64(&message, &field, value)
             : reflection.SetRepeatedInt64(&message, &field, place, value);
    } else if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      const std::string value = text(reflection.GetRepeatedString(message, &field, place));
      append ? reflection.AddString(&message, &field, value)
             : reflection.SetRepeatedString(&message, &field, place, value);
    } else if (field.message_type()) {
      reflection.AddMessage(&message, &field)
          ->CopyFrom(reflection.GetRepeatedMessage(message, &field, place));
    }
  }

  std::minstd_rand random_;
  std::vector<Field> fields_;
};

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  onnx::ModelProto model;
  if (seed % 4 == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, most);
  Mutator(model, seed).change_a_field();
  const std::string bytes = model.SerializeAsString();
  return bytes.size() > most ? size : bytes.copy(reinterpret_cast<char*>(data), bytes.size());
}
