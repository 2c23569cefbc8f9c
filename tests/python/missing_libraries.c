// Preloaded, this makes a machine look as if it lacked NVIDIA's libraries, or had an old driver.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

int cuDriverGetVersion(int* version) {
  *version = 11040;
  return 0;
}

void* dlopen(const char* name, int flags) {
  void* (*real)(const char*, int) = dlsym(RTLD_NEXT, "dlopen");
  const char* old_driver = getenv("OLD_DRIVER");
  if (name && strstr(name, "libcuda.so") && old_driver) return real(old_driver, flags);
  const int hidden = name && (strstr(name, "libcuda.so") || strstr(name, "libnvrtc"));
  return real(hidden ? "/nowhere" : name, flags);
}
