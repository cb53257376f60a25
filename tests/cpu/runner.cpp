// Serves host-kernel calls over standard input and output, so that a sanitised or cross-compiled build needs no
// Python of its own. Each tensor gets an allocation of exactly its extent. remote.py is the other end.
#include <cstdio>
#include <cstdlib>
#include <list>

#include "../../csrc_cpu/core/dispatch.h"

using namespace specops;

namespace {

enum Kind : int64_t { kInteger, kFloat, kTensor, kTensorList, kNone };

void receive(void* to, size_t size) {
  if (size && std::fread(to, 1, size, stdin) != size) std::exit(0);
}

template <class T = int64_t>
T next() {
  T value;
  receive(&value, sizeof value);
  return value;
}

template <class Bytes = std::string>
Bytes next_bytes() {
  Bytes bytes(next(), '\0');
  receive(bytes.data(), bytes.size());
  return bytes;
}

void send(const char* data, int64_t size) {
  std::fwrite(&size, sizeof size, 1, stdout);
  if (size) std::fwrite(data, 1, size, stdout);
}

Tensor next_tensor(std::list<std::vector<char>>& buffers) {
  Tensor tensor;
  tensor.dtype = static_cast<DType>(next());
  tensor.item_size = next();
  for (int64_t dims = next(); dims > 0; --dims) {
    tensor.shape.push_back(next());
    tensor.strides.push_back(next());
  }
  tensor.data = buffers.emplace_back(next_bytes<std::vector<char>>()).data();
  return tensor;
}

void serve_call(const InstructionSet& set) {
  const std::string op = next_bytes();
  std::list<std::string> names;
  std::list<std::vector<char>> buffers;
  Args args;
  args.threads = static_cast<int>(next());
  args.check_only = next();
  for (int64_t count = next(); count > 0; --count) {
    auto& [name, value] = args.values.emplace_back(names.emplace_back(next_bytes()), std::monostate{});
    switch (next()) {
      case kInteger: value = next(); break;
      case kFloat: value = next<double>(); break;
      case kTensor: value = next_tensor(buffers); break;
      case kNone: break;
      default:
        for (Tensor& tensor : value.emplace<std::vector<Tensor>>(next())) tensor = next_tensor(buffers);
    }
  }
  std::string refusal;
  try {
    kernel_of(set, op)(args);
  } catch (const WrongValue& error) {
    refusal = error.what();
  }
  send(refusal.data(), refusal.size());
  for (const auto& buffer : buffers) send(buffer.data(), buffer.size());
  std::fflush(stdout);
}

}  // namespace

int main(int count, char** arguments) {
  for (const InstructionSet& set : instruction_sets()) {
    if (count == 1) std::puts(set.name);
    while (count == 2 && std::string_view(set.name) == arguments[1]) serve_call(set);
  }
  return count == 1 ? 0 : 2;
}
