// What the files of kiln._native share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "kiln/kiln.h"

namespace kiln::python {

namespace nb = nanobind;

/// Lets other Python threads run while it lives. A daemon thread that comes back after the interpreter has
/// begun to exit is ended by unwinding, which would abort the process here. It waits for the exit instead.
class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

using DlpackType = std::pair<std::uint8_t, std::uint8_t>;  // code and bits

using WithoutGil = nb::call_guard<GilReleased>;

/// Binds an enum whose values run from 0 to `last` under the names that name_of() gives.
template <class Enum>
void bind_enum(nb::module_& m, const char* name, Enum last) {
  nb::enum_<Enum> bound(m, name);
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    bound.value(std::string(name_of(static_cast<Enum>(i))).c_str(), static_cast<Enum>(i));
  }
}

void bind_dlpack(nb::module_& m);
void bind_host_calls(nb::module_& m);
void bind_network(nb::module_& m);
void bind_plugins(nb::module_& m);
void bind_quantization(nb::module_& m);

}  // namespace kiln::python
