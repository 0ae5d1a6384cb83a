// Numbers that the compiler keeps apart, so that a term's is never taken for a slot's.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace tensord {

enum class TermId : int {};
enum class SlotId : int {};

// A vector that only an `Id` indexes.
template <class Id, class T>
class IdVector : public std::vector<T> {
 public:
  using std::vector<T>::vector;

  decltype(auto) operator[](Id id) { return std::vector<T>::operator[](static_cast<size_t>(id)); }
  decltype(auto) operator[](Id id) const {
    return std::vector<T>::operator[](static_cast<size_t>(id));
  }

  Id Add(T item) {
    this->push_back(std::move(item));
    return static_cast<Id>(this->size() - 1);
  }
};

// The id that many places after another.
inline TermId operator+(TermId id, int places) { return TermId{static_cast<int>(id) + places}; }

}  // namespace tensord
