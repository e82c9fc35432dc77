#include "target/accel/device.h"

#include <xxhash.h>

#include <algorithm>
#include <cctype>
#include <list>
#include <mutex>
#include <set>

namespace kiln::accel {
namespace {

using Kind = Arithmetic::Kind;
using Operand = Accelerator::Operand;

constexpr int64_t kMostBytes = 1 << 30;
constexpr int64_t kLongestSide = 4096;
/// `tensorize` tries every order of them.
constexpr size_t kMostLoops = 6;

template <typename Items>
auto* named(const Items& items, std::string_view name) {
  const auto found = std::ranges::find_if(items, [&](const auto& item) { return item.name == name; });
  return found == items.end() ? nullptr : &*found;
}

void check_name(std::string_view what, const std::string& name, std::string_view punctuation = "_") {
  const auto allowed = [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || punctuation.find(static_cast<char>(letter)) != punctuation.npos;
  };
  if (name.empty() || std::isalpha(static_cast<unsigned char>(name[0])) == 0 || !std::ranges::all_of(name, allowed)) {
    throw error("{} cannot be named {}", what, quote(name)).help("use letters, digits and _, and start with a letter");
  }
}

template <typename Items>
void check_names(std::string_view what, const Items& items) {
  std::set<std::string> seen;
  for (const auto& item : items) {
    check_name(what, item.name);
    if (!seen.insert(item.name).second) throw error("{} is named {} twice", what, quote(item.name));
  }
}

void check_range(const std::string& what, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) throw error("{} is {}, but must be from {} to {}", what, value, least, most);
}

void check_constraints(const Accelerator::Operator& accepts) {
  const std::vector<std::string_view> known = quantities_of(accepts.name);
  if (known.empty()) throw error("it cannot be offloaded").help("list matmul, conv or upsampling");
  for (const Accelerator::Constraint& constraint : accepts.constraints) {
    if (std::ranges::find(known, constraint.quantity) == known.end()) {
      throw error("it has no quantity {}", quote(constraint.quantity))
          .help(fmt::format("choose from {}", fmt::join(known, ", ")));
    }
    if (constraint.least > constraint.most || constraint.multiple_of < 1) {
      throw error("no value meets the constraint on {}", constraint.quantity);
    }
  }
}

const Arithmetic& unconverted(const Arithmetic& node) { return node.kind == Kind::kConvert ? node.operands[0] : node; }

/// The two operands that `c += a * b` multiplies, the one that shares its rows with c first.
std::optional<std::pair<size_t, size_t>> factors_of(const Formula& formula) {
  const Arithmetic& value = formula.value;
  if (value.kind != Kind::kAdd) return std::nullopt;
  const auto product = std::ranges::find(value.operands, Kind::kMultiply, &Arithmetic::kind);
  if (product == value.operands.end()) return std::nullopt;
  const Arithmetic &first = unconverted(product->operands[0]), &second = unconverted(product->operands[1]);
  if (first.kind != Kind::kRead || second.kind != Kind::kRead) return std::nullopt;
  const Access &a = formula.reads[first.read], &b = formula.reads[second.read];
  return a.row.factors == formula.target.row.factors ? std::pair(a.operand, b.operand)
                                                     : std::pair(b.operand, a.operand);
}

bool same_tile(const Operand& a, const Operand& b) {
  return a.type == b.type && a.rows == b.rows && a.columns == b.columns && a.memory == b.memory;
}

std::string tile_text(const Operand& operand) {
  return fmt::format("{}[{}, {}] in {}", operand.type, operand.rows, operand.columns, quote(operand.memory));
}

std::string fingerprint_of(const Accelerator& a) {
  std::string text = fmt::format("{} {} {} {} {}\n", a.name, a.host, a.llvm_features, a.state_bytes, a.simulated);
  for (const auto& m : a.memories) {
    text += fmt::format("{} {} {} {}\n", m.name, m.bytes, m.alignment, m.constant_addresses);
  }
  for (const auto& intrinsic : a.intrinsics) {
    text += fmt::format("{} {}\n", intrinsic.name, intrinsic.compute);
    for (const auto& operand : intrinsic.operands) text += operand.name + " " + tile_text(operand) + "\n";
    for (const auto& loop : intrinsic.loops) text += fmt::format("{} {}\n", loop.name, loop.extent);
  }
  for (const auto& op : a.operators) {
    text += fmt::format("{} {}\n", op.name, op.intrinsic);
    for (const auto& c : op.constraints) {
      text += fmt::format("{} {} {} {}\n", c.quantity, c.least, c.most, c.multiple_of);
    }
  }
  text += a.llvm;
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// Gives the result of `action`, and says of an Error which part of the description it is about.
template <typename Action>
auto in_part(const std::string& place, const Action& action) {
  try {
    return action();
  } catch (Error& fault) {
    throw std::move(fault).at(place);
  }
}

struct Registry {
  std::mutex lock;
  std::list<Device> devices;
};

Registry& registry() {
  static Registry all;
  return all;
}

}  // namespace

const Operand* Instruction::copied() const {
  if (formula.value.kind != Kind::kRead) return nullptr;
  const Access &from = formula.reads[0], &to = formula.target;
  const Operand& source = operands[from.operand];
  const bool same_place = from.row.factors == to.row.factors && from.column.factors == to.column.factors;
  return same_place && source.rows == written().rows && source.columns == written().columns ? &source : nullptr;
}

std::string Instruction::nest_text() const {
  std::vector<std::string> bounds;
  for (const Accelerator::Loop& loop : loops) bounds.push_back(fmt::format("{} < {}", loop.name, loop.extent));
  return fmt::format("for {}: {}", fmt::join(bounds, ", "), compute);
}

int64_t Tile::bytes() const {
  return (rows * columns * byte_size(dtype) + memory->alignment - 1) / memory->alignment * memory->alignment;
}

Device::Device(Accelerator described) : description(std::move(described)), fingerprint(fingerprint_of(description)) {
  const std::string whole = "the description of the accelerator " + quote(description.name);
  in_part(whole, [&] {
    check_name("an accelerator", description.name, "_-");
    if (const std::string last = description.host.substr(description.host.rfind('+') + 1);
        last == description.name || find_device(last) != nullptr) {
      throw error("its host must be a CPU, not {}", quote(description.host));
    }
    check_names("a memory", description.memories);
    check_names("an intrinsic", description.intrinsics);
    check_range("state_bytes", description.state_bytes, 0, kMostBytes);
    for (const Accelerator::Memory& buffer : description.memories) {
      check_range("the size of " + quote(buffer.name), buffer.bytes, 1, kMostBytes);
      check_range("the alignment of " + quote(buffer.name), buffer.alignment, 1, kMostBytes);
    }
  });
  for (const Accelerator::Intrinsic& intrinsic : description.intrinsics) {
    const std::string place = fmt::format("the intrinsic {} in {}", quote(intrinsic.name), whole);
    instructions.push_back(in_part(place, [&] { return checked(intrinsic); }));
  }
  for (const Accelerator::Operator& accepts : description.operators) {
    const std::string place = fmt::format("the operator {} in {}", quote(accepts.name), whole);
    recipes.push_back(in_part(place, [&] { return recipe_for(accepts); }));
  }
}

Instruction Device::checked(const Accelerator::Intrinsic& intrinsic) const {
  if (intrinsic.name == "begin" || intrinsic.name == "end") throw error("begin and end are not names for intrinsics");
  check_names("an operand", intrinsic.operands);
  check_names("a loop", intrinsic.loops);
  check_range("the number of loops", std::ssize(intrinsic.loops), 1, kMostLoops);
  for (const auto& loop : intrinsic.loops)
    check_range("the extent of " + quote(loop.name), loop.extent, 2, kLongestSide);
  Instruction result{intrinsic};
  for (const Operand& operand : intrinsic.operands) {
    check_range("the number of rows of " + quote(operand.name), operand.rows, 1, kLongestSide);
    check_range("the number of columns of " + quote(operand.name), operand.columns, 1, kLongestSide);
    const std::optional<DType> dtype = dtype_named(operand.type);
    if (!dtype) {
      throw error("{} has the unknown type {}", quote(operand.name), quote(operand.type))
          .help("use a name such as f32, bf16, i32, i8 or u8");
    }
    if (!operand.memory.empty() && memory(operand.memory) == nullptr) {
      throw error("{} is in {}, which is none of the memories", quote(operand.name), quote(operand.memory));
    }
    result.types.push_back(*dtype);
  }
  result.formula = parse_formula(intrinsic, result.types);
  for (size_t i = 0; i < intrinsic.operands.size(); ++i) {
    if (i == result.formula.target.operand || std::ranges::count(result.formula.reads, i, &Access::operand) > 0)
      continue;
    throw error("its compute does not use the operand {}", quote(intrinsic.operands[i].name));
  }
  return result;
}

Tile Device::tile_of(const Operand& operand, bool is_loaded) const {
  if (operand.memory.empty()) throw error("the operand {} must be on chip", quote(operand.name));
  for (const Instruction& candidate : instructions) {
    const Operand* source = candidate.copied();
    if (source == nullptr) continue;
    const Operand& on_chip = is_loaded ? candidate.written() : *source;
    if (!(is_loaded ? *source : candidate.written()).memory.empty() || !same_tile(on_chip, operand)) continue;
    return {*dtype_named(operand.type), operand.rows, operand.columns, memory(operand.memory), &candidate};
  }
  throw error("no intrinsic copies {} {} main memory", tile_text(operand), is_loaded ? "from" : "to")
      .help("add one whose compute is like \"to[r, c] = from[r, c]\"");
}

Recipe Device::recipe_for(const Accelerator::Operator& accepts) const {
  check_constraints(accepts);
  const Instruction* main = instruction(accepts.intrinsic);
  if (main == nullptr) throw error("there is no intrinsic named {}", quote(accepts.intrinsic));
  if (accepts.name == "upsampling") {
    if (main->copied() == nullptr) throw error("{} is not a copy", quote(main->name));
    return {.accepts = accepts, .left = tile_of(main->written(), true), .result = tile_of(main->written(), false)};
  }

  const auto factors = factors_of(main->formula);
  if (!factors) throw error("{} is not of the form c += a * b", quote(main->name));
  Recipe recipe{.accepts = accepts,
                .left = tile_of(main->operands[factors->first], true),
                .right = tile_of(main->operands[factors->second], true),
                .result = tile_of(main->written(), false),
                .multiply = main};
  if (recipe.left.rows != recipe.result.rows || recipe.right.columns % recipe.result.columns != 0 ||
      recipe.right.rows * recipe.interleave() != recipe.left.columns) {
    throw error("the operands of {} are not [M, N] += [M, K * P] x [K, N * P] for any P", quote(main->name));
  }
  for (const Instruction& candidate : instructions) {
    const Arithmetic& value = candidate.formula.value;
    if (value.kind != Kind::kNumber || value.number != 0 || !same_tile(candidate.written(), main->written())) continue;
    recipe.clear = &candidate;
    return recipe;
  }
  throw error("no intrinsic clears {}", tile_text(main->written()))
      .help("add one whose compute is like \"c[m, n] = 0\"");
}

const Instruction* Device::instruction(std::string_view name) const { return named(instructions, name); }

const Accelerator::Memory* Device::memory(std::string_view name) const { return named(description.memories, name); }

const Recipe* Device::recipe(std::string_view op, std::string_view intrinsic) const {
  const auto found = std::ranges::find_if(
      recipes, [&](const Recipe& one) { return one.accepts.name == op && one.accepts.intrinsic == intrinsic; });
  return found == recipes.end() ? nullptr : &*found;
}

const Device* find_device(std::string_view name) {
  const std::scoped_lock held(registry().lock);
  for (const Device& device : registry().devices) {
    if (device.description.name == name) return &device;
  }
  return nullptr;
}

std::vector<std::string> device_names() {
  const std::scoped_lock held(registry().lock);
  std::vector<std::string> names;
  for (const Device& device : registry().devices) names.push_back(device.description.name);
  return names;
}

std::vector<std::string_view> quantities_of(std::string_view op) {
  if (op == "matmul") return {"rows", "columns", "depth", "batch"};
  if (op == "conv") return {"channels", "filters", "groups", "window", "stride", "dilation", "axes"};
  if (op == "upsampling") return {"channels", "scale"};
  return {};
}

std::optional<AcceleratedTarget> split_target_name(std::string_view name) {
  const size_t plus = name.rfind('+');
  const Device* device = find_device(plus == name.npos ? name : name.substr(plus + 1));
  if (device == nullptr) return std::nullopt;
  const Accelerator& found = device->description;
  if (plus == name.npos) return AcceleratedTarget{found.host.empty() ? "native" : found.host, found.name};
  const std::string host(name.substr(0, plus));
  if (!found.host.empty() && host != found.host) {
    throw error("{} comes with the CPU {}, not with {}", found.name, found.host, quote(host))
        .help("use --target " + found.name);
  }
  if (split_target_name(host)) throw error("the target {} names two accelerators", quote(name)).help("choose one");
  return AcceleratedTarget{host, found.name};
}

}  // namespace kiln::accel

void kiln::add_accelerator(const Accelerator& description) {
  for (const std::string_view reserved : {"native", "x86-64", "aarch64", "arm64", "cortex-", "neoverse-"}) {
    if (!description.name.starts_with(reserved)) continue;
    throw error("an accelerator cannot be named {}, which is a CPU's name", quote(description.name));
  }
  std::list<accel::Device> added;
  const accel::Device& device = added.emplace_back(description);
  accel::Registry& all = accel::registry();
  const std::scoped_lock held(all.lock);
  for (const accel::Device& known : all.devices) {
    if (known.description.name != description.name) continue;
    if (known.fingerprint == device.fingerprint) return;
    throw error("there is already a different accelerator named {}", quote(description.name))
        .help("give it another name");
  }
  all.devices.splice(all.devices.end(), added);
}
