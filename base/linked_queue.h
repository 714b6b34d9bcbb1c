// A queue threaded through its elements' `next` pointers, so it never allocates.
#pragma once

#include <cstddef>

namespace farseal {

// An element is in at most one queue at a time.
template <typename T>
class LinkedQueue {
 public:
  bool empty() const { return head_ == nullptr; }
  size_t size() const { return size_; }
  T* front() const { return head_; }

  void push_back(T& element) {
    element.next = nullptr;
    (head_ == nullptr ? head_ : tail_->next) = &element;
    tail_ = &element;
    ++size_;
  }

  void push_front(T& element) {
    element.next = head_;
    if (head_ == nullptr) tail_ = &element;
    head_ = &element;
    ++size_;
  }

  T* pop_front() {
    T* element = head_;
    if (element != nullptr) {
      head_ = element->next;
      --size_;
    }
    return element;
  }

  // Offers each element to take(), in order, and keeps those that it declines. take() may queue the
  // element elsewhere.
  template <typename Take>
  void sift(Take take) {
    T* kept = nullptr;
    for (T** link = &head_; *link != nullptr;) {
      T* element = *link;
      T* following = element->next;
      if (take(*element)) {
        *link = following;
        --size_;
      } else {
        kept = element;
        link = &element->next;
      }
    }
    tail_ = kept;
  }

 private:
  T* head_ = nullptr;
  T* tail_ = nullptr;
  size_t size_ = 0;
};

}  // namespace farseal
