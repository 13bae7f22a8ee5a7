// Runs oneDNN's primitives on memory that the plan owns.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "backend/cpu/kernels.h"

namespace tandem::cpu {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

inline const dnnl::engine& engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

inline dnnl::memory wrap(const Layout& layout, const Buffer& buffer) { return {layout, engine(), buffer.data}; }

/// Every primitive needs these attributes: with oneDNN's own scratchpad, it could run only on the thread that made it.
inline dnnl::primitive_attr with_user_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

inline Kernel kernel_of(const dnnl::primitive_desc_base& description, std::unordered_map<int, dnnl::memory> arguments) {
  const Layout layout = description.scratchpad_desc();
  arguments[DNNL_ARG_SCRATCHPAD] = dnnl::memory(layout, engine(), DNNL_MEMORY_NONE);
  return [primitive = dnnl::primitive(description.get()), arguments = std::move(arguments), bytes = layout.get_size()] {
    thread_local dnnl::stream stream(engine());
    thread_local std::vector<std::byte> scratch;  // A few packed panels for each thread.
    if (scratch.size() < bytes) scratch.resize(bytes);
    arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch.data());
    primitive.execute(stream, arguments);
    stream.wait();
  };
}

/// Runs kernels one after another. Empty ones are left out.
inline Kernel sequence(std::vector<Kernel> kernels) {
  std::erase(kernels, nullptr);
  return [kernels = std::move(kernels)] {
    for (const Kernel& kernel : kernels) kernel();
  };
}

}  // namespace tandem::cpu
