#include "torch/boxed_arguments.h"

#include <bit>
#include <stdexcept>
#include <string>
#include <utility>

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using Item = ArgumentType::Item;
using Tag = CallKey::Tag;
using Value = StableApi::Value;

void* pointer_in(Value value) { return std::bit_cast<void*>(value); }

// A bool fills one byte alone.
Value cleaned(Item item, Value value) { return item == Item::kBool ? value & 1 : value; }

nb::object number(Item item, Value value) {
  if (item == Item::kBool) return nb::bool_(value != 0);
  if (item == Item::kReal) return nb::float_(std::bit_cast<double>(value));
  return nb::int_(std::bit_cast<std::int64_t>(value));
}

void describe_tensor(const StableApi& api, void* tensor, CallKey& key) {
  std::int32_t dtype = 0;
  std::int64_t rank = 0;
  std::int64_t* shape = nullptr;
  std::int64_t* strides = nullptr;
  StableApi::check(api.dtype(tensor, &dtype) | api.rank(tensor, &rank) | api.shape(tensor, &shape) |
                   api.strides(tensor, &strides));
  key.add(Tag::kTensor, std::array{dtype, static_cast<std::int32_t>(rank)});
  key.add_items(std::span<const std::int64_t>(shape, static_cast<std::size_t>(rank)));
  key.add_items(std::span<const std::int64_t>(strides, static_cast<std::size_t>(rank)));
}

}  // namespace

ArgumentType ArgumentType::parse(std::string_view spelling) {
  std::string_view rest = spelling;
  const auto unwrap = [&](std::string_view opening) {
    if (!rest.starts_with(opening)) return false;
    rest = rest.substr(opening.size(), rest.size() - opening.size() - 1);
    return true;
  };
  const bool is_optional = unwrap("Optional[");
  const bool is_list = unwrap("List[");
  if (rest == "int") return {Item::kInteger, is_list, is_optional};
  if (rest == "float") return {Item::kReal, is_list, is_optional};
  if (rest == "bool") return {Item::kBool, is_list, is_optional};
  if (rest == "str" && !is_list) return {Item::kText, false, is_optional};
  if (rest == "Tensor" && !is_list) return {Item::kTensor, false, is_optional};
  throw std::invalid_argument("a boxed kernel cannot take a " + std::string(spelling));
}

BoxedArguments::BoxedArguments(const StableApi& api, std::span<const ArgumentType> types,
                               const Value* stack)
    : api_(api), types_(types) {
  for (std::size_t index = 0; index < types.size(); ++index) {
    Value value = stack[index];
    if (types[index].is_optional) {
      auto* const box = static_cast<Value*>(pointer_in(value));
      if (box == nullptr) continue;
      value = *box;
      api.delete_optional(box);
    }
    bool is_defined = true;
    if (types[index].item == Item::kTensor) api.is_defined(pointer_in(value), &is_defined);
    if (is_defined) {
      values_[index] = value;
    } else {
      api.delete_tensor(pointer_in(value));
    }
  }
}

BoxedArguments::~BoxedArguments() {
  for (std::size_t index = 0; index < types_.size(); ++index) {
    if (!values_[index]) continue;
    if (types_[index].is_list) api_.delete_list(pointer_in(*values_[index]));
    if (types_[index].item == Item::kTensor) api_.delete_tensor(pointer_in(*values_[index]));
    if (types_[index].item == Item::kText) api_.delete_text(pointer_in(*values_[index]));
  }
}

const char* BoxedArguments::text(std::size_t index) const {
  const char* characters = nullptr;
  StableApi::check(api_.text(pointer_in(*values_[index]), &characters));
  return characters;
}

void* BoxedArguments::release_tensor(std::size_t index) {
  void* const handle = tensor(index);
  values_[index].reset();
  return handle;
}

template <class Visit>
void BoxedArguments::for_each_item(std::size_t index, const Visit& visit) const {
  void* const list = pointer_in(*values_[index]);
  std::size_t size = 0;
  StableApi::check(api_.list_size(list, &size));
  for (std::size_t at = 0; at < size; ++at) {
    Value item = 0;
    StableApi::check(api_.list_item(list, at, &item));
    visit(cleaned(types_[index].item, item));
  }
}

void BoxedArguments::describe(CallKey& key, std::optional<std::size_t> left_out) const {
  key.add(Tag::kBoxed);
  for (std::size_t index = 0; index < types_.size(); ++index) {
    const ArgumentType type = types_[index];
    if (!values_[index] || index == left_out) {
      key.add(Tag::kNone);
    } else if (type.is_list) {
      for_each_item(index, [&](Value item) { key.add(Tag::kInteger, item); });
      key.add(Tag::kList);
    } else if (type.item == Item::kTensor) {
      describe_tensor(api_, tensor(index), key);
    } else if (type.item == Item::kText) {
      const std::string_view characters = text(index);
      key.add(Tag::kText, characters.size());
      key.add_items(std::span(characters));
    } else {
      key.add(Tag::kInteger, cleaned(type.item, *values_[index]));
    }
  }
}

void* BoxedArguments::tensor(std::size_t index) const {
  if (index >= types_.size() || types_[index].item != Item::kTensor) {
    throw std::logic_error("an operand is no tensor among the operator's arguments");
  }
  return pointer_in(values_[index].value_or(0));
}

double BoxedArguments::real(std::size_t index) const {
  return std::bit_cast<double>(values_.at(index).value());
}

std::int64_t BoxedArguments::integer(std::size_t index) const {
  return std::bit_cast<std::int64_t>(cleaned(types_[index].item, values_.at(index).value()));
}

std::vector<std::int64_t> BoxedArguments::integers(std::size_t index) const {
  std::vector<std::int64_t> items;
  if (values_.at(index)) {
    for_each_item(index, [&](Value item) { items.push_back(std::bit_cast<std::int64_t>(item)); });
  }
  return items;
}

nb::tuple BoxedArguments::to_python(nb::handle wrap) {
  nb::list arguments;
  for (std::size_t index = 0; index < types_.size(); ++index) {
    const ArgumentType type = types_[index];
    if (!values_[index]) {
      arguments.append(nb::none());
    } else if (type.is_list) {
      nb::list items;
      for_each_item(index, [&](Value item) { items.append(number(type.item, item)); });
      arguments.append(items);
    } else if (type.item == Item::kTensor) {
      const nb::capsule handle(release_tensor(index));
      arguments.append(wrap(nb::make_tuple(handle))[0]);
    } else if (type.item == Item::kText) {
      arguments.append(text(index));
    } else {
      arguments.append(number(type.item, cleaned(type.item, *values_[index])));
    }
  }
  return nb::tuple(arguments);
}

}  // namespace cliffless::binding
