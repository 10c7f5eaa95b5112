// The loops of patterns.rs in C++, so that a C++ pool's calls are inlined too.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

using Value = std::array<std::uint64_t, 4>;

// `Subject` has `Value *make(seed)` and `destroy(Value *)`.
template <class Subject> class Loops {
  public:
    explicit Loops(std::size_t live) : subject_(live), held_(live) {}

    std::uint64_t pair(std::size_t count) {
        std::uint64_t sum = 0;
        for (std::size_t seed = 0; seed < count; ++seed) {
            Value *value = subject_.make(seed);
            escape(value);
            sum += read_and_free(value);
        }
        return sum;
    }

    std::uint64_t burst(std::size_t count) {
        std::uint64_t sum = 0;
        std::array<Value *, 8> values{};
        for (std::size_t seed = 0; seed < count; ++seed) {
            for (Value *&value : values) value = subject_.make(seed);
            escape(&values);
            for (Value *value : values) sum += read_and_free(value);
        }
        return sum;
    }

    void fill() {
        std::uint64_t seed = 0;
        for (Value *&slot : held_) slot = subject_.make(seed++);
    }

    std::uint64_t free_all(const std::uint32_t *order, std::size_t count) {
        std::uint64_t sum = 0;
        for (std::size_t step = 0; step < count; ++step) sum += read_and_free(held_[order[step]]);
        return sum;
    }

    std::uint64_t churn(const std::uint32_t *order, std::size_t count) {
        std::uint64_t sum = 0;
        for (std::size_t step = 0; step < count; ++step) {
            Value *&slot = held_[order[step]];
            sum += read_and_free(slot);
            slot = subject_.make(order[step]);
        }
        return sum;
    }

  private:
    // What Rust's black_box does to a pointer.
    static void escape(const void *pointer) { asm volatile("" : : "r"(&pointer) : "memory"); }

    std::uint64_t read_and_free(Value *value) {
        const std::uint64_t first = value->front();
        subject_.destroy(value);
        return first;
    }

    Subject subject_;
    std::vector<Value *> held_;
};
