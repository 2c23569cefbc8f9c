// The file that VapourSynth loads, usually through a link. It needs no library of kiln's, and finds the
// plugin proper beside its own real place, where that in turn finds the rest.
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

typedef void Register(void* plugin, const void* api, const char* name_space, const char* path);

void VapourSynthPluginInit2(void* plugin, const void* api) {
  static const char marker = 0;
  Dl_info self;
  char real[PATH_MAX], path[PATH_MAX + 32];
  if (!dladdr(&marker, &self) || !realpath(self.dli_fname, real)) {
    perror("kiln: cannot find the VapourSynth plugin's own file");
    return;
  }
  snprintf(path, sizeof path, "%s/libkiln_vapoursynth.so", dirname(real));
  void* module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  Register* entry = module ? (Register*)dlsym(module, "kiln_register_plugin") : NULL;
  if (!entry) {
    fprintf(stderr, "kiln: cannot load the VapourSynth plugin: %s\n", dlerror());
    return;
  }
  entry(plugin, api, KILN_NAMESPACE, self.dli_fname);
}
