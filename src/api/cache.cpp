#include "kiln/cache.h"

#include "builder/kernel_store.h"
#include "compiler/disk_cache.h"
#include "kiln/kernel_cache.h"

namespace kiln {

CacheUsage cache_usage() { return compiler::DiskCache::of_user().usage(); }
void clear_cache() { compiler::DiskCache::of_user().trim(0); }

KernelCache::KernelCache() : store_(std::make_shared<builder::KernelStore>()) {}
void KernelCache::merge(std::string_view bytes) { store_->merge(bytes); }
std::string KernelCache::serialize() const { return store_->serialize(); }
std::size_t KernelCache::size() const { return store_->size(); }
void KernelCache::clear() { store_->clear(); }

}  // namespace kiln
