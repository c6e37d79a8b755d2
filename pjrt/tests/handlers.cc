// The handlers that test_ffi.py registers.

#include <atomic>
#include <memory>
#include <numeric>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

using Floats = ffi::Buffer<ffi::F32>;
using FloatsOut = ffi::ResultBuffer<ffi::F32>;
using NumbersOut = ffi::ResultBuffer<ffi::F64>;

static ffi::Error Scale(float factor, Floats x, FloatsOut y) {
  if (factor == 0) return ffi::Error::InvalidArgument("the factor is zero");
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = factor * x.typed_data()[i];
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(scale, Scale,
                              ffi::Ffi::Bind().Attr<float>("factor").Arg<Floats>().Ret<Floats>());

struct Range {
  int64_t low;
  double high;
};
XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(Range, ffi::StructMember<int64_t>("low"),
                                      ffi::StructMember<double>("high"));

// Gives a number for each attribute.
static ffi::Error Echo(uint8_t byte, int16_t half, bool flag, std::string_view word,
                       ffi::Span<const int32_t> steps, ffi::Span<const double> weights, Range range,
                       NumbersOut out) {
  const double numbers[] = {double(byte),
                            double(half),
                            double(flag),
                            double(word == "a \"word\"\n"),
                            double(std::accumulate(steps.begin(), steps.end(), 0)),
                            weights[1],
                            double(range.low),
                            range.high};
  std::copy(std::begin(numbers), std::end(numbers), out->typed_data());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(echo, Echo,
                              ffi::Ffi::Bind()
                                  .Attr<uint8_t>("byte")
                                  .Attr<int16_t>("half")
                                  .Attr<bool>("flag")
                                  .Attr<std::string_view>("word")
                                  .Attr<ffi::Span<const int32_t>>("steps")
                                  .Attr<ffi::Span<const double>>("weights")
                                  .Attr<Range>("range")
                                  .Ret<ffi::Buffer<ffi::F64>>());

// Gives the type, the rank and the bytes of each operand.
static ffi::Error Describe(ffi::RemainingArgs operands, NumbersOut out) {
  for (size_t i = 0; i < operands.size(); ++i) {
    ffi::AnyBuffer operand = *operands.get<ffi::AnyBuffer>(i);
    out->typed_data()[3 * i] = double(operand.element_type());
    out->typed_data()[3 * i + 1] = double(operand.dimensions().size());
    out->typed_data()[3 * i + 2] = double(operand.size_bytes());
  }
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(describe, Describe,
                              ffi::Ffi::Bind().RemainingArgs().Ret<ffi::Buffer<ffi::F64>>());

static ffi::Error BumpFirst(Floats x, FloatsOut y) {
  if (x.untyped_data() != y->untyped_data()) return ffi::Error::Internal("not aliased");
  y->typed_data()[0] += 1;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(bump_first, BumpFirst, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());

static std::atomic<int> counters_alive;
extern "C" int live_counters() { return counters_alive; }

struct Counter {
  static ffi::TypeId id;
  explicit Counter(double start) : next(start) { ++counters_alive; }
  ~Counter() { --counters_alive; }
  double next;
};
ffi::TypeId Counter::id = {};
static const ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();
extern "C" const void* counter_type_id() { return &Counter::id; }
extern "C" const void* counter_type_info() { return &counter_info; }

static ffi::ErrorOr<std::unique_ptr<Counter>> NewCounter(double start) {
  if (start < 0) return ffi::Unexpected(ffi::Error::InvalidArgument("the start is negative"));
  return std::make_unique<Counter>(start);
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(new_counter, NewCounter,
                              ffi::Ffi::BindInstantiate().Attr<double>("start"));

static ffi::Error Count(Counter* counter, NumbersOut out) {
  out->typed_data()[0] = counter->next++;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(count, Count,
                              ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<ffi::Buffer<ffi::F64>>());

// Takes each square root in a task of its own, and returns before they are done.
static ffi::Future Roots(ffi::ThreadPool threads, Floats x, FloatsOut y) {
  ffi::CountDownPromise promise(x.element_count());
  ffi::Future future(promise);
  for (size_t i = 0; i < x.element_count(); ++i) {
    threads.Schedule([promise, from = x.typed_data() + i, to = y->typed_data() + i]() mutable {
      *to = __builtin_sqrtf(*from);
      promise.CountDown(*from < 0 ? ffi::Error::InvalidArgument("a negative number")
                                  : ffi::Error::Success());
    });
  }
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(roots, Roots,
                              ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Ret<Floats>());

static ffi::Error Surroundings(ffi::RunId run, ffi::ThreadPool threads, NumbersOut out) {
  out->typed_data()[0] = double(run.run_id);
  out->typed_data()[1] = double(threads.num_threads());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    surroundings, Surroundings,
    ffi::Ffi::Bind().Ctx<ffi::RunId>().Ctx<ffi::ThreadPool>().Ret<ffi::Buffer<ffi::F64>>());
