#include "base/permissions.h"

#include <sys/stat.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <copyfile.h>
#else
#include <sys/xattr.h>
#endif

namespace pippin {
namespace {

bool copy_access_list(const char* from, const char* to) {
#if defined(__APPLE__)
  return copyfile(from, to, nullptr, COPYFILE_ACL) == 0;
#else
  constexpr const char* kName = "system.posix_acl_access";
  const ssize_t size = getxattr(from, kName, nullptr, 0);
  if (size <= 0) {
    removexattr(to, kName);  // A new file inherits its folder's default list.
    return true;
  }
  std::string list(size, '\0');
  return getxattr(from, kName, list.data(), size) == size &&
         setxattr(to, kName, list.data(), size, 0) == 0;
#endif
}

}  // namespace

void copy_permissions(const std::string& from, const std::string& to) {
  struct stat old = {};
  if (stat(from.c_str(), &old) != 0) return;
  const bool has_group = chown(to.c_str(), old.st_uid, old.st_gid) == 0 ||
                         chown(to.c_str(), static_cast<uid_t>(-1), old.st_gid) == 0;
  mode_t mode = old.st_mode & (S_ISDIR(old.st_mode) ? 07777 : 0777);
  // The group's bits would otherwise admit other people than they did.
  if (!has_group || !copy_access_list(from.c_str(), to.c_str())) {
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  }
  chmod(to.c_str(), mode);
}

}  // namespace pippin
