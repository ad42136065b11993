// Floating-point and fixed-point streams behind one interface. Each keeps alive the Python objects
// that it points into.
#pragma once

#include "capi/handles.hpp"
#include "python/arrays.hpp"

namespace pylca {

template <class T>
py::array copy_of(Rows<const T> rows) {
  const NewRows<T> copy(rows.count, rows.length);
  for (Index i = 0; i < rows.count; ++i) std::copy_n(rows[i], rows.length, copy.rows[i]);
  return copy.array;
}

template <class T>
py::array copy_of(const T* vector, Index length) {
  return py::array_t<T>(length, vector);
}

template <class T>
class BoundStream {
 public:
  // The stream points into `owner` and `room`.
  BoundStream(std::unique_ptr<Stream<T>> stream, py::object owner, Buffer<char> room = {})
      : owner_(owner), room_(std::move(room)), stream_(std::move(stream)), handle_(*stream_) {}

  StreamSize size() const { return stream_->size(); }
  std::atomic<bool>& busy() { return stream_->busy; }
  Rows<T> memory() const { return stream_->memory(); }
  bool has_saturated() const { return false; }
  double residual() const { return stream_->residual(); }
  uintptr_t address() { return reinterpret_cast<uintptr_t>(static_cast<pylca_stream*>(&handle_)); }

  Pushed push(const T* frame, T* codes, Interrupt interrupt) {
    return stream_->push(frame, codes, interrupt);
  }

  // None if the stream is busy.
  py::object read_states() {
    const NewRows<T> states(1, size().atoms, false);
    const TryLock lock(busy());
    if (lock) stream_->write_states(states.rows.data);
    return lock ? py::object(states.array) : py::none();
  }

  py::tuple exponents() const {
    const StreamModel<T>& model = dynamic_cast<const EulerStream<T>&>(*stream_).model();
    return py::make_tuple(model.exponent, model.signal_exponent);
  }

  py::tuple rates() const {
    const ImplicitOptions& options = dynamic_cast<const ImplicitStream<T>&>(*stream_).options();
    return py::make_tuple(options.rate, options.rate_start);
  }

  // The tables and constants that export_c writes out.
  py::dict describe() const {
    const auto* euler = dynamic_cast<const EulerStream<T>*>(stream_.get());
    return euler ? parts_of(*euler) : parts_of(static_cast<const ImplicitStream<T>&>(*stream_));
  }

 private:
  template <class Kind>
  py::dict common_parts(const Kind& stream, const T* ridges, Groups groups) const {
    const Index atoms = size().atoms;
    py::dict parts;
    if (ridges) parts["ridges"] = copy_of(ridges, atoms);
    if (groups.count) {
      parts["label"] = copy_of(groups.label, atoms),
      parts["members"] = copy_of(groups.members, atoms);
      parts["starts"] = copy_of(groups.starts, groups.count + 1);
    }
    parts["workspace"] = stream.workspace_bytes(kernels_of<T>(instruction_sets().front()));
    return parts;
  }

  py::dict parts_of(const EulerStream<T>& stream) const {
    const StreamModel<T>& own = stream.model();
    py::dict parts = common_parts(stream, own.ridges, own.penalty.groups);
    parts["atoms"] = copy_of(own.atoms), parts["gram"] = copy_of(own.gram);
    parts["lam"] = copy_of(own.lam);
    if (own.threshold.data != own.lam.data) parts["threshold"] = copy_of(own.threshold);
    parts["rate"] = own.rate, parts["coupling"] = own.coupling, parts["longest"] = own.longest;
    parts["family"] = int(own.penalty.activation.family),
    parts["shape"] = own.penalty.activation.builtin;
    parts["parameter"] = own.penalty.activation.parameter;
    return parts;
  }

  py::dict parts_of(const ImplicitStream<T>& stream) const {
    const ImplicitModel<T>& own = stream.model();
    py::dict parts = common_parts(stream, own.ridges, own.groups);
    parts["left"] = copy_of(own.left), parts["right"] = copy_of(own.right);
    parts["singular"] = copy_of(own.singular, own.left.count);
    parts["scales"] = copy_of(own.scales, size().atoms),
    parts["lam"] = copy_of(own.lam, size().atoms);
    parts["first_dt"] = own.first_dt, parts["growth"] = own.growth, parts["fall"] = own.fall;
    return parts;
  }

  py::object owner_;
  Buffer<char> room_;
  std::unique_ptr<Stream<T>> stream_;
  StreamHandle<T> handle_;
};

// Reads the models from the classes of pylca._stream.tables, whose arrays they point into.
class TableReader {
 public:
  explicit TableReader(py::handle tables) : tables_(tables) {}

  FixedModel euler() const {
    const Rows<const int16_t> atoms = weights("atoms");
    const FixedModel model = {atoms,
                              rows_of<int16_t>(tables_.attr("gram"), -1, atoms.count),
                              schedule<int64_t>("lam", atoms.count),
                              shifts(atoms.count),
                              tables_.attr("steps").cast<Index>(),
                              gain("drive"),
                              gain("leak"),
                              gain("inhibition"),
                              gain("fit"),
                              gain("slope"),
                              gain("relief"),
                              whole("knee"),
                              whole("code_shift"),
                              whole("output_shift"),
                              whole("frame_exponent"),
                              whole("code_exponent"),
                              whole("nonneg") != 0,
                              whole("warm") != 0,
                              whole("may_blow_up") != 0,
                              whole("wide_states") != 0};
    require(model.gram.count == 0 || model.gram.count == atoms.count);
    return model;
  }

  FixedImplicitModel implicit() const {
    const Rows<const int16_t> left = weights("left"), right = weights("right");
    const FixedImplicitModel model = {left,
                                      right,
                                      vector_of<int32_t>(tables_.attr("singular"), left.count),
                                      schedule<int32_t>("gains", left.count),
                                      schedule<int32_t>("thresholds", right.count),
                                      schedule<int32_t>("slopes", right.count),
                                      shifts(right.count),
                                      tables_.attr("steps").cast<Index>(),
                                      gain("growth"),
                                      whole("fall"),
                                      whole("left_shift"),
                                      whole("right_shift"),

                                      whole("gain_shift"),
                                      whole("frame_exponent"),
                                      whole("code_exponent"),
                                      whole("nonneg") != 0,
                                      whole("warm") != 0};
    require(right.length == left.count && model.gains.length == left.count);
    require(model.slopes.length <= model.thresholds.length);
    return model;
  }

 private:
  int whole(const char* name) const { return tables_.attr(name).cast<int>(); }

  Gain gain(const char* name) const {
    const py::tuple parts = tables_.attr(name);
    return {parts[0].cast<int32_t>(), parts[1].cast<int32_t>()};
  }

  Rows<const int16_t> weights(const char* name) const {
    const Rows<const int16_t> rows = rows_of<int16_t>(tables_.attr(name));
    require(std::max(rows.count, rows.length) <= 1 << 15);
    return rows;
  }

  template <class Entry>
  Rows<const Entry> schedule(const char* name, Index length) const {
    const Rows<const Entry> rows = rows_of<Entry>(tables_.attr(name));
    require(rows.count > 0 && (rows.length == 1 || rows.length == length));
    return rows;
  }

  const int16_t* shifts(Index atoms) const {
    const py::object given = tables_.attr("shifts");
    return given.is_none() ? nullptr : vector_of<int16_t>(given, atoms);
  }

  py::handle tables_;
};

template <class T>
class BoundFixedStream {
 public:
  explicit BoundFixedStream(py::object tables)
      : tables_(tables), is_implicit_(tables.attr("method").cast<std::string>() == "implicit") {
    if (is_implicit_) {
      implicit_ = TableReader(tables).implicit();
      size_ = {implicit_.left.length, implicit_.right.count, implicit_.steps};
      words_.resize(1 + ceil_div(3 * size_.atoms + 2 * implicit_.left.count + size_.length, 4));
    } else {
      euler_ = TableReader(tables).euler();
      size_ = {euler_.atoms.length, euler_.atoms.count, euler_.steps};
      words_.resize(size_.atoms + 1 + ceil_div(size_.length, 4));
    }
    Pushed unused;
    workspace_ = Buffer<char>(call<int16_t>(nullptr, nullptr, unused, kUninterrupted));
  }

  StreamSize size() const { return size_; }
  std::atomic<bool>& busy() { return busy_; }
  Rows<int64_t> memory() { return {words_.data(), 1, Index(words_.size()), 0}; }
  bool has_saturated() {
    return *(is_implicit_ ? implicit_memory().saturations : euler_memory().saturations);
  }
  Index workspace_bytes() const { return workspace_.size(); }

  // Python finds that of an implicit stream.
  double residual() {
    require(!is_implicit_);
    double value;
    integer_.residual(euler_, euler_memory(), value, workspace());
    return value;
  }

  template <class Entry>
  Pushed push(const Entry* frame, Entry* codes, Interrupt interrupt) {
    Pushed outcome;
    call(frame, codes, outcome, interrupt);
    return outcome;
  }

 private:
  template <class Entry>
  Index call(const Entry* frame, Entry* codes, Pushed& outcome, Interrupt interrupt) {
    const auto either = [&](auto euler, auto implicit) {
      return is_implicit_
                 ? implicit(implicit_, implicit_memory(), frame, codes, outcome, interrupt,
                            workspace())
                 : euler(euler_, euler_memory(), frame, codes, outcome, interrupt, workspace());
    };
    if constexpr (std::is_same_v<Entry, T>) {
      return either(kernels_.push_fixed, kernels_.push_implicit_fixed);
    } else {
      return either(integer_.push, integer_.push_implicit);
    }
  }

  Workspace workspace() const { return {workspace_.data(), workspace_.size()}; }
  FixedMemory euler_memory() { return fixed_memory_at(words_.data(), size_.atoms); }
  FixedImplicitMemory implicit_memory() {
    return implicit_memory_at(words_.data(), size_.atoms, implicit_.left.count);
  }

  py::object tables_;
  const Kernels<T>& kernels_ = current_kernels<T>();
  const IntegerKernels& integer_ = current_instruction_set().kernels->integer;
  bool is_implicit_;
  FixedModel euler_{};
  FixedImplicitModel implicit_{};
  StreamSize size_;
  std::vector<int64_t> words_;
  Buffer<char> workspace_;
  std::atomic<bool> busy_ = false;
};

}  // namespace pylca
