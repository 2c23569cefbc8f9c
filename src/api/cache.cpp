#include "kiln/cache.h"

#include "compiler/disk_cache.h"

namespace kiln {

CacheUsage cache_usage() { return compiler::DiskCache::of_user().usage(); }
void clear_cache() { compiler::DiskCache::of_user().trim(0); }

}  // namespace kiln
