// The real HIP runtime behind our wrappers, and the names of its kernels.
#pragma once

namespace hrrs::hip {

// The C library's dlsym, which this library replaces.
using Dlsym = void*(void*, const char*);
Dlsym* real_dlsym();

// The runtime's own definition of `symbol`, whatever scope it was loaded with; null if none.
void* find_real(const char* symbol);

// Names are learnt as kernels are registered or looked up. Asking the runtime at a launch would
// have it follow a pointer that may be bad, and change the thread's last error.
void remember_kernel(const void* kernel, const char* mangled_name);
const char* kernel_name(const void* kernel);  // demangled; null if unknown

}  // namespace hrrs::hip
