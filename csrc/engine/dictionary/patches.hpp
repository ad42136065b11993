// Lays out filters, or the atoms of a matrix, as the PatchAtoms of the gradient kernels.
#pragma once

#include <algorithm>
#include <vector>

#include "engine/runtime/buffer.hpp"
#include "engine/runtime/dispatch.hpp"

namespace pylca {

template <class T>
class PatchDictionary {
 public:
  // Each row of `filters` is (channel, z, y, x).
  PatchDictionary(const Geometry& geometry, Rows<const T> filters)
      : geometry_(geometry), kernels_(current_kernels<T>()), lanes_(kernels_.panel / 2) {
    const Index size = list_places();
    list_patches();
    const Index length = Index(offsets_.size()) * lanes_, stride = row_stride<T>(length);
    std::fill_n(filters_.reserve(filters.count * stride), filters.count * stride, T(0));
    for (Index k = 0; k < filters.count; ++k) {
      for (Index t = 0; t < filters.length; ++t) filters_[k * stride + taps_[t]] = filters[k][t];
    }
    view_ = {.filters = {filters_.data(), filters.count, length, stride},
             .vectors = Index(offsets_.size()),
             .offsets = offsets_.data(),
             .positions = geometry.positions(),
             .origins = origins_.data(),
             .window = padded(size + lanes_),
             .length = geometry.length(),
             .homes = homes_.data(),
             .padding = padding_.data(),
             .padding_count = Index(padding_.size())};
  }

  PatchDictionary(const PatchDictionary&) = delete;

  const PatchAtoms<T>& view() const { return view_; }
  const Geometry& geometry() const { return geometry_; }
  const GradientKernels<T>& kernels() const { return kernels_.gradient; }

  // Where a tap lies in a row of `view().filters`.
  Index place_of(Index tap) const { return taps_[tap]; }

 private:
  const Axis& axis(int i) const { return geometry_.axes[i]; }

  // The window's extent along an axis.
  Index reach(int i) const { return (axis(i).positions - 1) * axis(i).stride + axis(i).size; }

  Index place(Index z, Index y, Index x) const {
    return ((z * reach(1) + y) * reach(2) + x) * geometry_.channels;
  }

  // The signal's index at this place along an axis, or −1 if it has none.
  Index index_at(int i, Index place) const {
    const Index index = place - axis(i).before, extent = axis(i).extent;
    if (geometry_.circular) return (index + extent) % extent;
    return index >= 0 && index < extent ? index : -1;
  }

  // An entry's home is the first place that holds it. Returns the number of places.
  Index list_places() {
    homes_.assign(geometry_.length(), -1);
    Index own = 0;
    for (Index z = 0; z < reach(0); ++z) {
      for (Index y = 0; y < reach(1); ++y) {
        for (Index x = 0; x < reach(2); ++x) {
          const Index deep = index_at(0, z), down = index_at(1, y), across = index_at(2, x);
          for (Index channel = 0; channel < geometry_.channels; ++channel, ++own) {
            if (std::min({deep, down, across}) < 0) {
              padding_.push_back({own, -1});
            } else if (Index& home = homes_[geometry_.entry(channel, deep, down, across)];
                       home < 0) {
              home = own;
            } else {
              padding_.push_back({own, home});
            }
          }
        }
      }
    }
    return own;
  }

  // One row of a filter, with all its channels, is contiguous in the window.
  void list_patches() {
    const Index channels = geometry_.channels, width = axis(2).size * channels;
    const Index rows = axis(0).size * axis(1).size;
    for (Index row = 0; row < rows; ++row) {
      for (Index x = 0; x < width; x += lanes_)
        offsets_.push_back(place(row / axis(1).size, row % axis(1).size, 0) + x);
    }
    for (Index channel = 0; channel < channels; ++channel) {
      for (Index row = 0; row < rows; ++row) {
        for (Index x = 0; x < axis(2).size; ++x)
          taps_.push_back(row * round_up(width, lanes_) + x * channels + channel);
      }
    }
    for (Index z = 0; z < axis(0).positions; ++z) {
      for (Index y = 0; y < axis(1).positions; ++y) {
        for (Index x = 0; x < axis(2).positions; ++x)
          origins_.push_back(place(z * axis(0).stride, y * axis(1).stride, x * axis(2).stride));
      }
    }
  }

  Geometry geometry_;
  const Kernels<T>& kernels_;
  Index lanes_;
  Buffer<T> filters_;
  std::vector<Index> offsets_, origins_, homes_, taps_;
  std::vector<typename PatchAtoms<T>::Padding> padding_;
  PatchAtoms<T> view_{};
};

}  // namespace pylca
