#include <map>
#include <mutex>

#include "doubles.h"

namespace doubles {
namespace {

std::mutex counting;
std::map<std::string, int64_t> counts;

}  // namespace

const char* os_version = "Version 12.0 (Build 21A344)";

bool misbehaves(std::string_view how) {
  const char* list = getenv("PIPPIN_DOUBLES");
  return list && ("," + std::string(list) + ",").find("," + std::string(how) + ",") != std::string::npos;
}

void count(const std::string& event, int64_t change) {
  const std::lock_guard lock(counting);
  counts[event] += change;
}

bool fails(const std::string& step, NSError** error) {
  count(step);
  if (misbehaves("abort_in_" + step)) abort();
  if (misbehaves("raise_in_" + step)) {
    [NSException raise:NSInternalInconsistencyException format:@"%s was told to raise", step.c_str()];
  }
  if (!misbehaves("error_in_" + step)) return misbehaves("silence_in_" + step);
  fail_with(error, step + " was told to fail");
  return true;
}

id fail_with(NSError** error, const std::string& message) {
  NSDictionary* info = [NSDictionary dictionaryWithObject:[NSString stringWithUTF8String:message.c_str()]
                                                   forKey:NSLocalizedDescriptionKey];
  if (error) *error = [NSError errorWithDomain:@"com.apple.CoreML" code:-14 userInfo:info];
  return nil;
}

NSArray* numbers(const pippin::Ints& values) {
  NSMutableArray* array = [NSMutableArray array];
  for (const int64_t value : values) [array addObject:[NSNumber numberWithLongLong:value]];
  return array;
}

pippin::Ints ints(NSArray* numbers) {
  pippin::Ints values([numbers count]);
  for (size_t i = 0; i < values.size(); ++i) values[i] = [[numbers objectAtIndex:i] longLongValue];
  return values;
}

extern "C" int64_t pippin_doubles_count(const char* event) {
  const std::lock_guard lock(counting);
  return counts[event];
}

}  // namespace doubles

@implementation Double
+ (id)allocWithZone:(NSZone*)zone {
  doubles::count("live");
  return [super allocWithZone:zone];
}
- (void)dealloc {
  doubles::count("live", -1);
  [super dealloc];
}
@end

@implementation NSProcessInfo (Doubles)
- (NSString*)operatingSystemVersionString {
  const char* chosen = getenv("PIPPIN_DOUBLES_OS");
  return [NSString stringWithUTF8String:chosen ? chosen : doubles::os_version];
}
@end
