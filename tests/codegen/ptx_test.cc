#include "codegen/gpu/ptx.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <string>
#include <vector>

#include "kiln/error.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using Halide::Expr;
using Halide::Float;
using Halide::Int;
using Halide::Type;
using hi::Stmt;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

Expr variable(const std::string& name, Type type = Int(32)) { return hi::Variable::make(type, name); }
Expr thread() { return variable(kThread); }

Expr load(const std::string& name, const Expr& index, Type type = Float(32)) {
  return hi::Load::make(type, name, index, {}, {}, hi::const_true(), {});
}

Stmt store(const std::string& name, const Expr& index, const Expr& value) {
  return hi::Store::make(name, value, index, {}, hi::const_true(), {});
}

Stmt loop(const std::string& name, const Expr& extent, const Stmt& body) {
  return hi::For::make(name, 0, extent, hi::ForType::Serial, Halide::Partition::Never, Halide::DeviceAPI::None, body);
}

Expr math(std::string_view name, const Expr& x) {
  std::vector<Expr> arguments{x};
  if (name == "pow" || name == "fmod") arguments.push_back(load("x", 0, x.type()));
  return hi::Call::make(x.type(), std::string(name), arguments, hi::Call::PureExtern);
}

/// Reads x and writes y, in blocks of 64 threads.
Program program_of(const Stmt& body, Type type = Float(32), int alignment = 16) {
  return {.buffers = {{"x", type, alignment}, {"y", type, alignment, true}},
          .scalars = {"n"},
          .entries = {{.name = "kernel", .threads = 64, .body = body}}};
}

Program map(const Expr& value) { return program_of(store("y", thread(), value), value.type()); }
std::string ptx_of(const Program& program) { return write_ptx(program, 75); }

int count(const std::string& text, const std::string& word) {
  int found = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

TEST(Ptx, DeclaresEachEntryWithItsLaunchBounds) {
  Program program = map(load("x", variable(kBlock)));
  program.entries.push_back({.name = "second", .threads = 256, .body = hi::Evaluate::make(0)});
  const std::string ptx = ptx_of(program);
  EXPECT_THAT(ptx, AllOf(HasSubstr(".entry kernel("), HasSubstr(".maxntid 64"), HasSubstr("%ctaid.x")));
  EXPECT_THAT(ptx, AllOf(HasSubstr(".entry second("), HasSubstr(".maxntid 256"), HasSubstr(".u64 second_param_2")));
  EXPECT_EQ(count(ptx, ".minnctapersm 1"), 2);
}

TEST(Ptx, ANegativeZeroKeepsAProductOutOfTheNextSum) {
  const Expr zero = hi::Call::make(Float(32), kNegativeZero, {}, hi::Call::PureExtern);
  const Expr rounded = hi::Add::make(hi::Mul::make(load("x", 0), load("x", 1)), zero);
  const std::string ptx = ptx_of(map(hi::Add::make(rounded, load("x", 2))));
  EXPECT_THAT(ptx, AllOf(HasSubstr("%nctaid.y"), ContainsRegex("add(.rn)?.f32")));
}

TEST(Ptx, UsesTheFirstVersionThatHasTheGpu) {
  const std::pair<int, const char*> versions[] = {{52, "4.1"},  {53, "4.2"},  {60, "5.0"}, {61, "5.0"},  {62, "5.0"},
                                                  {70, "6.0"},  {72, "6.1"},  {75, "6.3"}, {80, "7.0"},  {86, "7.1"},
                                                  {87, "7.4"},  {89, "7.8"},  {90, "7.8"}, {100, "8.6"}, {103, "8.8"},
                                                  {110, "9.0"}, {120, "8.7"}, {121, "8.8"}};
  for (const auto& [sm, version] : versions)
    EXPECT_THAT(write_ptx(map(load("x", 0)), sm), HasSubstr(fmt::format(".version {}\n.target sm_{}\n", version, sm)));
}

TEST(Ptx, KeepsFloatArithmeticExactButForFusing) {
  const Expr x = load("x", thread());
  const std::string ptx = ptx_of(map(math("sqrt", x * x + 1.0F) / x));
  EXPECT_THAT(ptx, AllOf(HasSubstr("fma.rn.f32"), HasSubstr("sqrt.rn.f32"), HasSubstr("div.rn.f32")));
  EXPECT_THAT(ptx, Not(ContainsRegex("ftz|approx")));
  EXPECT_THAT(ptx_of(map(Halide::select(hi::NE::make(x, x), 1.0F, 2.0F))), HasSubstr("setp.nan.f32"));
}

TEST(Ptx, OnlyWideSignedIntegersNeverOverflow) {
  const auto may_wrap = [](Type type) {
    const Expr x = load("x", thread(), type);
    const Expr grows = hi::LT::make(x, hi::Add::make(x, hi::make_one(type)));
    return write_ptx_llvm(map(hi::Cast::make(type, grows)), 75).find("icmp") != std::string::npos;
  };
  for (const Type type : {Int(32), Int(64)}) EXPECT_FALSE(may_wrap(type)) << type;
  for (const Type type : {Int(8), Int(16), Halide::UInt(32), Halide::UInt(64)}) EXPECT_TRUE(may_wrap(type)) << type;
}

TEST(Ptx, KnowsTheRangesOfIndices) {
  const Expr is_inside = thread() < 64 && 0 <= variable(kBlock);
  EXPECT_THAT(ptx_of(program_of(hi::IfThenElse::make(is_inside, store("y", thread(), 1.0F)))), Not(HasSubstr("setp")));
}

TEST(Ptx, DividesSmallIndicesIn32Bits) {
  const auto divided = [](hi::Call::IntrinsicOp operation, const Expr& x, int divisor) {
    const std::vector<Expr> operands{Halide::cast<uint32_t>(x), hi::make_const(Halide::UInt(32), divisor)};
    return Halide::cast<int32_t>(hi::Call::make(Halide::UInt(32), operation, operands, hi::Call::PureIntrinsic));
  };
  const Expr position = divided(hi::Call::mod_round_to_zero, variable(kBlock), 49) * 64 + thread();
  const Expr index = divided(hi::Call::div_round_to_zero, position, 56) * 58 +
                     divided(hi::Call::mod_round_to_zero, position * 20 + variable(kThread), 7);
  EXPECT_THAT(ptx_of(map(load("x", index))), Not(ContainsRegex("(div|rem)\\.|\\.[bsu]16")));
}

TEST(Ptx, JoinsNeighbouringAccessesAsFarAsAlignmentAllows) {
  std::vector<Stmt> copies;
  for (int i = 0; i < 4; ++i) copies.push_back(store("y", thread() * 4 + i, load("x", thread() * 4 + i) * 3.0F));
  const Stmt body = hi::Block::make(copies);
  EXPECT_THAT(ptx_of(program_of(body)), AllOf(HasSubstr("ld.global.nc.v4"), HasSubstr("st.global.v4")));
  EXPECT_EQ(count(ptx_of(program_of(body, Float(32), 8)), "ld.global.nc.v2"), 2);
  EXPECT_THAT(ptx_of(program_of(body, Float(32), 4)), Not(ContainsRegex("\\.v[24]")));
}

TEST(Ptx, JoinsAccessesWhoseOffsetFillsAMask) {
  Expr sum = 0.0F;
  for (int i = 0; i < 4; ++i) sum += load("x", (thread() & 15) * 4 + (448 + i));
  EXPECT_THAT(ptx_of(map(sum)), HasSubstr("ld.global.nc.v4"));
}

TEST(Ptx, SeesTheAlignmentOfAnIndexOfManyAxes) {
  const auto widest_load = [](int innermost_stride) {
    Expr index = thread() * innermost_stride;
    for (int axis = 0; axis < 12; ++axis) index += Halide::cast<int32_t>(load("y", axis)) * (12 + 8 * axis);
    const std::string ptx =
        ptx_of(map(load("x", index) + load("x", index + 1) + load("x", index + 2) + load("x", index + 3)));
    return count(ptx, "ld.global.nc.v4") > 0 ? 4 : count(ptx, "ld.global.nc.v2") > 0 ? 2 : 1;
  };
  for (const int stride : {1, 2, 4}) EXPECT_EQ(widest_load(stride), stride);
}

TEST(Ptx, ReadsWhatItWritesThroughTheCoherentCache) {
  EXPECT_THAT(ptx_of(map(load("y", thread()) + 1.0F)), AllOf(HasSubstr("ld.global"), Not(HasSubstr(".nc"))));
}

TEST(Ptx, ReadsSharedMemoryAgainAfterABarrier) {
  const Stmt barrier = hi::Evaluate::make(hi::Call::make(Int(32), kBarrier, {}, hi::Call::Extern));
  const Stmt first_writes = hi::IfThenElse::make(thread() == 0, store("tile", 0, load("x", 0)));
  Program program = program_of(hi::Block::make({store("tile", thread(), 1.0F), barrier, first_writes, barrier,
                                                store("y", thread(), load("tile", thread()) + load("tile", 0))}));
  program.entries[0].shared = {{"tile", Float(32), 65}};
  const std::string ptx = ptx_of(program);
  EXPECT_THAT(ptx, ContainsRegex("\\.shared \\.align 16 \\.b8 \\w+\\[272\\]"));
  EXPECT_EQ(count(ptx, "bar.sync"), 2);
  EXPECT_EQ(count(ptx.substr(ptx.rfind("bar.sync")), "ld.shared"), 2);
}

TEST(Ptx, KeepsSmallLocalArraysInRegistersAndLongLoopsRolled) {
  const Expr i = variable("i");
  const Stmt add = store("sums", i, load("sums", i) + load("x", variable("k") * 4 + i) * load("x", thread()));
  Program program = program_of(hi::Block::make({loop("i", 4, store("sums", i, 0.0F)), loop("k", 100, loop("i", 4, add)),
                                                loop("i", 4, store("y", thread() * 4 + i, load("sums", i)))}));
  program.entries[0].local = {{"sums", Float(32), 4}};
  const std::string ptx = ptx_of(program);
  EXPECT_THAT(ptx, Not(HasSubstr(".local")));
  EXPECT_EQ(count(ptx, "fma.rn"), 4);
}

TEST(Ptx, SkipsALoopWithNoIterations) {
  EXPECT_THAT(ptx_of(program_of(loop("i", -1, store("y", variable("i"), 1.0F)))), Not(HasSubstr("st.global")));
}

TEST(Ptx, DefinesEveryMathFunction) {
  for (const Type type : {Float(32), Float(64)}) {
    Expr sum = hi::make_zero(type);
    for (const std::string_view name : kMathFunctions) sum += math(name, load("x", thread(), type));
    EXPECT_THAT(ptx_of(map(sum)), Not(ContainsRegex("\\.extern|\\.visible \\.(func|global)|ftz|approx")));
  }
}

TEST(Ptx, CallsAMathFunctionThatIsUsedOften) {
  std::vector<Stmt> stores;
  for (int i = 0; i < 64; ++i) stores.push_back(store("y", i, math("pow", load("x", i))));
  EXPECT_EQ(count(ptx_of(program_of(hi::Block::make(stores))), "call.uni"), 64);
  EXPECT_EQ(count(ptx_of(program_of(stores[1])), "call.uni"), 0);
}

TEST(Ptx, TakesLongChains) {
  constexpr int kLength = 20000;
  // Halide frees a chain by recursion, unless its links are let go of from the outside in.
  std::vector<Stmt> links{store("y", 0, variable("v0"))};
  for (int i = 0; i < kLength; ++i) {
    const Expr value = i + 1 < kLength ? variable(fmt::format("v{}", i + 1)) + 1 : Expr(1);
    links.push_back(
        hi::LetStmt::make(fmt::format("v{}", i), value, hi::Block::make(hi::Evaluate::make(0), links.back())));
  }
  EXPECT_THAT(ptx_of(program_of(links.back(), Int(32))), HasSubstr("20000"));
  while (!links.empty()) links.pop_back();
}

TEST(Ptx, IsTheSameFromAnyThread) {
  const Program program = map(math("log", load("x", thread())));
  std::vector<std::future<std::string>> texts(4);
  for (auto& text : texts) text = std::async(std::launch::async, ptx_of, program);
  const std::string expected = ptx_of(program);
  for (auto& text : texts) EXPECT_EQ(text.get(), expected);
}

TEST(Ptx, RefusesMoreArgumentsThanALaunchTakes) {
  Program program = map(load("x", 0));
  for (int i = 0; i < 510; ++i) program.scalars.push_back(fmt::format("n{}", i));
  EXPECT_THAT([&] { ptx_of(program); }, ThrowsMessage<Error>(HasSubstr("513 arguments")));
}

TEST(Ptx, RefusesWhatTheContractLeavesOut) {
  const Expr x = load("x", thread());
  EXPECT_THAT([&] { ptx_of(map(Halide::max(x, 1.0F))); }, ThrowsMessage<InternalError>(HasSubstr("max(")));
  EXPECT_THAT([&] { ptx_of(map(math("cbrt", x))); }, ThrowsMessage<InternalError>(HasSubstr("cbrt")));
  EXPECT_THAT([&] { ptx_of(map(load("z", 0))); }, ThrowsMessage<InternalError>(HasSubstr("does not define z")));
}

}  // namespace
}  // namespace kiln::gpu
