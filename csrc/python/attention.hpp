// Binds attention over a batch of memories.
#pragma once

#include "engine/hopfield/attention.hpp"
#include "python/arrays.hpp"
#include "python/call.hpp"

namespace pylca {

// An array (count, rows, length) whose last axis is contiguous, or None. A size of −1 accepts any.
template <class T>
Stack<T> stack_of(py::handle object, Index count, Index rows, Index length) {
  if (object.is_none()) return {};
  const py::array array = checked_array<std::remove_const_t<T>>(object, 3);
  const auto has = [&](int axis, Index size) { return size < 0 || array.shape(axis) == size; };
  const auto stride = [&](int axis) { return array.strides(axis) / Index(sizeof(T)); };
  require(has(0, count) && has(1, rows) && has(2, length) && array.size() > 0);
  require((array.shape(2) == 1 || stride(2) == 1) && (std::is_const_v<T> || array.writeable()));
  T* data = static_cast<T*>(const_cast<void*>(array.data()));
  return {{data, array.shape(1), array.shape(2), stride(1)}, array.shape(0), stride(0)};
}

// `arrays` has entries that are named as the fields of AttentionBatch. Unused ones may be missing.
template <class T>
bool attend_batch(int weighting, Index shares, const py::dict& arrays, const py::tuple& run) {
  const auto named = [&](const char* name) { return arrays.attr("get")(name); };
  AttentionBatch<T> batch{Weighting(weighting), shares};
  batch.keys = stack_of<const T>(named("keys"), -1, -1, -1);
  const Index keys = batch.keys.first.count, length = batch.keys.first.length;
  batch.values = stack_of<const T>(named("values"), batch.keys.count, keys, -1);
  batch.queries = stack_of<const T>(named("queries"), -1, -1, length);
  const Index items = batch.queries.count, queries = batch.queries.first.count;
  const Index value_length = batch.values.first.length;
  const auto by_query = [&]<class Entry>(Stack<Entry>& stack, const char* name, Index size) {
    stack = stack_of<Entry>(named(name), items, queries, size);
  };
  by_query(batch.betas, "betas", 1);
  by_query(batch.excluded_flags, "excluded_flags", keys);
  by_query(batch.excluded_indices, "excluded_indices", -1);
  by_query(batch.means, "means", value_length);
  by_query(batch.mean_gradients, "mean_gradients", value_length);
  by_query(batch.query_gradients, "query_gradients", length);
  by_query(batch.beta_gradients, "beta_gradients", 1);
  const auto by_task = [&](Stack<T>& stack, const char* name, Index size) {
    stack = stack_of<T>(named(name), items * shares, keys, padded(size));
    require(!stack.count || keys == 1 || stack.first.stride == padded(size));
    stack.first.length = size, stack.first.stride = padded(size);
  };
  by_task(batch.key_gradients, "key_gradients", length);
  by_task(batch.value_gradients, "value_gradients", value_length);
  require(batch.values.count && batch.betas.count && keys <= INT32_MAX);
  require(0 < shares && shares <= queries && !batch.means.count != !batch.mean_gradients.count);
  if (const py::object memories = named("memories"); !memories.is_none())
    batch.memories = vector_of<int64_t>(memories, items);
  for (Index i = 0; i < items; ++i)
    require(size_t(batch.memories ? batch.memories[i] : i) < size_t(batch.keys.count));
  bool sound = true;
  Call(run).run([&](Job& job) { sound = attend(job, batch); });
  return sound;
}

inline void bind_attention(py::module_& module) {
  module.attr("PAD") = kPad;
  module.attr("ATTENTION_QUERIES") = tuning::kAttentionQueries;
  module.def("attend32", &attend_batch<float>);
  module.def("attend64", &attend_batch<double>);
}

}  // namespace pylca
