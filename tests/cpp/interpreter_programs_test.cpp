#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "interpreter/interpreter.h"

namespace tw {
namespace {

using Floats = std::vector<float>;
using Integers = std::vector<std::int32_t>;
using Sizes = std::vector<std::int64_t>;

/// Writes programs by hand, and runs them on vectors.
class InterpreterPrograms : public testing::Test {
 protected:
  template <class T>
  TensorId parameter(T* data, const Sizes& shape, const Sizes& strides) {
    tl::Argument& argument = arguments.emplace_back(tl::Argument{data});
    std::ranges::copy(shape, argument.shape);
    std::ranges::copy(strides, argument.strides);
    const TensorId id = program.add({std::is_integral_v<T> ? DType::I32 : DType::F32, {shape.begin(), shape.end()}});
    program.parameters.push_back({Parameter::Kind::Tensor, id});
    return id;
  }
  template <class T>
  TensorId vector(std::vector<T>& data) {
    return parameter(data.data(), {std::ssize(data)}, {1});
  }

  TensorId make(OpCode code, std::vector<TensorId> inputs, Shape shape, Attributes attributes = {},
                DType dtype = DType::F32) {
    const TensorId result = program.add({dtype, std::move(shape)});
    region->push_back({code, std::move(inputs), result, TensorId::None, std::move(attributes)});
    return result;
  }
  void effect(OpCode code, std::vector<TensorId> inputs, TensorId target, Attributes attributes = {}) {
    region->push_back({code, std::move(inputs), TensorId::None, target, std::move(attributes)});
  }
  void store(TensorId value, TensorId target, std::vector<Sym> index) {
    effect(OpCode::Store, {value}, target, Access{std::move(index)});
  }
  template <class Body>
  void nest(OpCode code, Attributes attributes, const Body& body) {
    Op op{.code = code, .attributes = std::move(attributes), .regions = {{}}};
    Region* outer = std::exchange(region, op.regions.data());
    body();
    region = outer;
    region->push_back(std::move(op));
  }

  void run(Observer* observer = nullptr) { interpret(program, arguments, observer); }
  std::string error_of(ErrorKind kind) {
    try {
      run();
    } catch (const Error& error) {
      return error.kind() == kind ? error.message() : "another kind of error";
    }
    return "no error";
  }
  void expect_violation(const char* text) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, text, error_of(ErrorKind::Internal));
  }

  Program program;
  Region* region = &program.body;
  std::vector<tl::Argument> arguments;
  const Sym i = Sym::axis(0);
  const Sym j = Sym::axis(1);
  const Sym k = Sym::axis(2);
};

TEST_F(InterpreterPrograms, AStoreReadsBeforeItWrites) {
  Floats data{1, 2, 3, 4};
  const TensorId head = parameter(data.data(), {3}, {1});
  store(head, parameter(&data[1], {3}, {1}), {i});
  run();
  EXPECT_EQ(data, (Floats{1, 1, 2, 3}));
}

TEST_F(InterpreterPrograms, ReadsStridedArgumentsThroughAReshape) {
  Floats x{0, 1, 2, 3, 4, 5};
  Floats y(6);
  const TensorId flipped = parameter(&x[2], {3, 2}, {-1, 3});
  store(make(OpCode::Remap, {flipped}, {6}, Mapping{{floor_div(i, 2), floor_mod(i, 2)}, {6}}), vector(y), {i});
  run();
  EXPECT_EQ(y, (Floats{2, 5, 1, 4, 0, 3}));
}

TEST_F(InterpreterPrograms, MemoryFollowsTheValidCorner) {
  const std::int64_t huge = std::int64_t{1} << 50;
  Floats x{-3, -1, -2};
  Floats y{0};
  const TensorId window = make(OpCode::Remap, {vector(x)}, {huge}, Mapping{{i}, {3}});
  const TensorId sum = make(OpCode::Add, {window, make(OpCode::Constant, {}, {huge}, Literal{-1})}, {huge});
  store(make(OpCode::Reduce, {sum}, {1}, Reduction{Combiner::Max, {0}}), vector(y), {i});
  run();
  EXPECT_EQ(y[0], -2);
}

TEST_F(InterpreterPrograms, AStoreIntoAConstantChangesOneElement) {
  Floats x{7};
  Floats y(3);
  const TensorId ones = make(OpCode::Constant, {}, {3}, Literal{1});
  store(vector(x), ones, {i + 1});
  store(ones, vector(y), {i});
  run();
  EXPECT_EQ(y, (Floats{1, 7, 1}));
}

TEST_F(InterpreterPrograms, AssignTakesValidExtentsAndStoreKeepsThem) {
  Floats x{1, 2, 3};
  Floats y(3, -1);
  const TensorId input = vector(x);
  const TensorId local = make(OpCode::Declare, {}, {3}, Storage{true});
  effect(OpCode::Assign, {make(OpCode::Remap, {input}, {3}, Mapping{{i}, {2}})}, local);
  effect(OpCode::Store, {input}, local, Access{{i}, {}, Combiner::Sum});
  store(local, vector(y), {i});
  run();
  EXPECT_EQ(y, (Floats{2, 4, -1}));
}

TEST_F(InterpreterPrograms, SortsStablyWithNaNLargest) {
  Floats x{2, std::nanf(""), 5, 2, 5};
  Integers whole(4);
  Integers blocked(5, -1);
  const TensorId input = vector(x);
  store(make(OpCode::Sort, {input}, {4}, Along{0, true}, DType::I32), vector(whole), {i});
  nest(OpCode::Block, Domain{{5}, 1}, [&] {
    effect(OpCode::SortInto, {make(OpCode::Load, {input}, {}, Access{{i}})}, vector(blocked),
           Access{.index = {i}, .count = 3});
  });
  run();
  EXPECT_EQ(whole, (Integers{1, 2, 4, 0}));
  EXPECT_EQ(blocked, (Integers{0, 3, 2, -1, -1}));
}

TEST_F(InterpreterPrograms, MultipliesOverTheLesserK) {
  Floats a{1, 2, 100, 3, 4, 100};
  Floats whole(4);
  Floats blocked(4);
  const TensorId left = parameter(a.data(), {2, 3}, {3, 1});
  const TensorId right = make(OpCode::Remap, {left}, {3, 2}, Mapping{{j, i}, {2, 2}});
  store(make(OpCode::Matmul, {left, right}, {2, 2}), parameter(whole.data(), {2, 2}, {2, 1}), {i, j});
  nest(OpCode::Block, Domain{{2, 2, 2}, 4}, [&] {
    const TensorId row = make(OpCode::Load, {left}, {}, Access{{i, k}});
    const TensorId column = make(OpCode::Load, {left}, {}, Access{{j, k}});
    effect(OpCode::MatmulInto, {row, column}, vector(blocked), Access{{2 * i + j}});
  });
  run();
  EXPECT_EQ(whole, (Floats{5, 11, 11, 25}));
  EXPECT_EQ(blocked, whole);
}

TEST_F(InterpreterPrograms, ScansAlongAnOuterAxis) {
  Floats x{1, 2, 3, 4};
  Floats whole(4);
  Floats blocked(4);
  const TensorId input = parameter(x.data(), {2, 2}, {2, 1});
  store(make(OpCode::Scan, {input}, {2, 2}, Reduction{Combiner::Prod, {0}}), vector(whole), {2 * i + j});
  nest(OpCode::Block, Domain{{2, 2}, 1}, [&] {
    effect(OpCode::ScanInto, {make(OpCode::Load, {input}, {}, Access{{i, j}})}, vector(blocked),
           Access{{2 * i + j}, {}, Combiner::Prod});
  });
  run();
  EXPECT_EQ(whole, (Floats{1, 2, 3, 8}));
  EXPECT_EQ(blocked, whole);
}

TEST_F(InterpreterPrograms, AnEmptySweepWritesIdentities) {
  Floats y(2);
  nest(OpCode::Block, Domain{{2, 0}, 2}, [&] {
    effect(OpCode::ReduceInto, {make(OpCode::Constant, {}, {}, Literal{1})}, vector(y), Access{{i}, {}, Combiner::Min});
  });
  run();
  EXPECT_EQ(y, Floats(2, std::numeric_limits<float>::infinity()));
}

TEST_F(InterpreterPrograms, GathersAndScattersInOrder) {
  Floats x{10, 20, 30};
  Integers positions{2, 0, 2};
  Floats y(4);
  const TensorId index = vector(positions);
  const TensorId picked = make(OpCode::Gather, {vector(x), index}, {3}, Access{{0}, {0}});
  effect(OpCode::Store, {picked, index}, vector(y), Access{{1}, {0}, Combiner::Sum});
  run();
  EXPECT_EQ(y, (Floats{0, 10, 0, 60}));
}

TEST_F(InterpreterPrograms, AFailedCheckNamesItsWitness) {
  Integers x{1, 5, 9};
  const TensorId input = vector(x);
  const TensorId limit = make(OpCode::Constant, {}, {3}, Literal{0, 4}, DType::I32);
  program.messages.push_back({.kind = ErrorKind::Index, .text = "{} is not below {}", .fields = 2});
  effect(OpCode::CheckEach, {make(OpCode::Lt, {input, limit}, {3}, {}, DType::Bool), input}, TensorId::None,
         Assertion{1, 0, {4}});
  EXPECT_EQ(error_of(ErrorKind::Index), "5 is not below 4");
}

TEST_F(InterpreterPrograms, RefusesAnAccessOutOfBounds) {
  Floats x(3);
  const TensorId input = vector(x);
  store(input, input, {i + 1});
  expect_violation("store reaches outside the valid extents: index [3]");
}

TEST_F(InterpreterPrograms, RefusesToReadWhatWasNeverWritten) {
  Floats x(2);
  const TensorId local = make(OpCode::Declare, {}, {3}, Storage{});
  store(vector(x), local, {i});
  make(OpCode::Neg, {local}, {3});
  expect_violation("never written: index [2]");
}

TEST_F(InterpreterPrograms, RefusesATensorWhoseMemoryWasReused) {
  const TensorId first = make(OpCode::Declare, {}, {3}, Storage{true});
  const TensorId second = make(OpCode::Declare, {}, {3}, Storage{.zeroed = true, .reuses = first});
  make(OpCode::Declare, {}, {3}, Storage{.zeroed = true, .reuses = first});
  make(OpCode::Neg, {second}, {3});
  expect_violation("was overwritten");
}

TEST_F(InterpreterPrograms, IndependentLoopsRunBackwardsAndReportTheirFirstFailure) {
  Floats x{1, 2, 3};
  Floats y{0};
  const Sym trip = Sym::symbol("trip");
  program.stage = Stage::Tensor;
  program.messages.push_back({.kind = ErrorKind::Check, .text = "trip {}", .fields = 1});
  nest(OpCode::For, Loop{.index = trip, .trips = 3, .independent = true}, [&] {
    store(make(OpCode::Load, {vector(x)}, {1}, Access{{trip}}), vector(y), {i});
    effect(OpCode::Check, {}, TensorId::None, Assertion{eq(trip, 0), 0, {trip}});
  });
  EXPECT_EQ(error_of(ErrorKind::Check), "trip 1");
  EXPECT_EQ(y[0], 1);
}

TEST_F(InterpreterPrograms, ShowsValuesAndIterationsToTheObserver) {
  struct Log : Observer {
    void observe(const Op& /*op*/, std::span<const Observed> tensors, std::span<const std::int64_t> values,
                 std::span<const LoopPosition> loops) override {
      std::int32_t element = 0;
      std::memcpy(&element, tensors[0].data.data(), sizeof element);
      seen.insert(seen.end(), {loops[0].iteration, element, values[0]});
    }
    Sizes seen;
  } log;
  Integers x{5, 6};
  const TensorId input = vector(x);
  const Sym trip = Sym::symbol("trip");
  const Sym element = Sym::symbol("element");
  nest(OpCode::For, Loop{trip, 2}, [&] {
    effect(OpCode::ReadScalar, {input}, TensorId::None, Binding{{element}, {trip}});
    effect(OpCode::Observe, {make(OpCode::Neg, {input}, {2}, {}, DType::I32)}, TensorId::None, Probe{0, {element}});
  });
  run(&log);
  EXPECT_EQ(log.seen, (Sizes{0, -5, 5, 1, -5, 6}));
}

TEST_F(InterpreterPrograms, TheObserverCanInterruptAnEndlessLoop) {
  struct Impatient : Observer {
    void poll() override { throw std::runtime_error("stop"); }
  } observer;
  nest(OpCode::For, Loop{Sym::symbol("trip"), std::numeric_limits<std::int64_t>::max()}, [] {});
  EXPECT_THROW(run(&observer), std::runtime_error);
}

}  // namespace
}  // namespace tw
