// Registers the kernels. Python passes addresses as integers, so libtorch is never linked.
#include <pybind11/pybind11.h>

#include <type_traits>

#include "cpu/kernels.h"
#include "cuda/launch.h"

namespace py = pybind11;
using namespace maskscore;

template <class T>
using Passed = std::conditional_t<std::is_pointer_v<T>, uintptr_t, T>;

template <class Result, class... Parameters>
void bind(py::module_& module, const char* name, Result (*kernel)(Parameters...)) {
  module.def(
      name, [kernel](Passed<Parameters>... arguments) { return kernel(Parameters(arguments)...); },
      py::call_guard<py::gil_scoped_release>());
}

py::dict bind_formats(py::module_& parent, const cpu::Kernels& kernels) {
  py::dict formats;
  for (const auto& [name, format] : {std::pair{"fp32", kernels.fp32},
                                     {"int16", kernels.int16},
                                     {"int8", kernels.int8},
                                     {"int7", kernels.int7}}) {
    if (!format.project) continue;
    py::module_ module = parent.def_submodule(name);
    bind(module, "packed_words", format.packed_words);
    bind(module, "pack", format.pack);
    bind(module, "project", format.project);
    bind(module, "finish_layer", format.finish_layer);
    formats[name] = module;
  }
  return formats;
}

PYBIND11_MODULE(_native, native) {
  py::dict instruction_sets;
  for (auto set = cpu::supported(); *set; ++set) {
    const cpu::Kernels& kernels = **set;
    py::module_ module = native.def_submodule(kernels.name);
    bind(module, "embed", kernels.embed);
    bind(module, "expand", kernels.expand);
    bind(module, "activate", kernels.activate);
    bind(module, "gate", kernels.gate);
    bind(module, "add_norm", kernels.add_norm);
    bind(module, "attend", kernels.attend);
    if (kernels.attend_int16) bind(module, "attend_int16", kernels.attend_int16);
    bind(module, "head", kernels.head);
    bind(module, "head_words", kernels.head_words);
    bind(module, "quantize_for_head", kernels.quantize_for_head);
    bind(module, "choose", kernels.choose);
    bind(module, "draw", kernels.draw);
    bind(module, "update", kernels.update);
    module.attr("formats") = bind_formats(module, kernels);
    instruction_sets[kernels.name] = module;
  }
  native.attr("instruction_sets") = instruction_sets;

#ifdef MASKSCORE_CUDA
  py::module_ module = native.def_submodule("cuda");
  bind(module, "embed", cuda::embed);
  bind(module, "expand", cuda::expand);
  bind(module, "choose", cuda::choose);
  bind(module, "draw", cuda::draw);
  bind(module, "update", cuda::update);
#endif
}
