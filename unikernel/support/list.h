// A doubly linked list threaded through its elements, so it never allocates.
#pragma once

namespace farseal::kernel {

template <typename T>
struct Link {
  T* next = nullptr;
  T* previous = nullptr;
  bool is_listed = false;
};

// A loop over it may remove the element that it is at, and no other.
template <typename T, Link<T> T::*Member = &T::link>
class List {
 public:
  class Iterator {
   public:
    explicit Iterator(T* element)
        : at_(element), next_(element != nullptr ? (element->*Member).next : nullptr) {}
    T& operator*() const { return *at_; }
    void operator++() { *this = Iterator(next_); }
    bool operator==(const Iterator& other) const { return at_ == other.at_; }

   private:
    T* at_;
    T* next_;
  };

  Iterator begin() const { return Iterator(front_); }
  Iterator end() const { return Iterator(nullptr); }
  bool empty() const { return front_ == nullptr; }
  unsigned size() const { return size_; }
  T* front() const { return front_; }
  T* back() const { return back_; }

  // Null stands for the place before the first.
  void insert_after(T* place, T& element) {
    T*& following = place != nullptr ? (place->*Member).next : front_;
    element.*Member = {following, place, true};
    (following != nullptr ? (following->*Member).previous : back_) = &element;
    following = &element;
    ++size_;
  }
  void push_back(T& element) { insert_after(back_, element); }

  // The element is in this list or in none.
  void remove(T& element) {
    const Link<T> link = element.*Member;
    if (!link.is_listed) return;
    (front_ == &element ? front_ : (link.previous->*Member).next) = link.next;
    (link.next != nullptr ? (link.next->*Member).previous : back_) = link.previous;
    element.*Member = {};
    --size_;
  }

  T* pop_front() {
    T* element = front_;
    if (element != nullptr) remove(*element);
    return element;
  }

  template <typename Predicate>
  T* find(Predicate matches) const {
    for (T& element : *this) {
      if (matches(element)) return &element;
    }
    return nullptr;
  }

 private:
  T* front_ = nullptr;
  T* back_ = nullptr;
  unsigned size_ = 0;
};

}  // namespace farseal::kernel
