// Clang and GCC mangle this function of {fmt} 9 differently, so clang does not find it in a library
// that GCC built, as Debian's is.
#if defined(__clang__) && defined(__linux__) && !defined(FMT_HEADER_ONLY)
#include <fmt/format.h>

#if FMT_VERSION / 10000 == 9
template void fmt::detail::vformat_to(fmt::detail::buffer<char>&, fmt::string_view,
                                      fmt::format_args, fmt::detail::locale_ref);
#endif
#endif
