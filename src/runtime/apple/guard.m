// C++ can stop an NSException, but only Objective-C can get hold of it.
__attribute__((visibility("default"))) void* pippin_catch_exception(void (*body)(void*),
                                                                    void* context) {
  @try {
    body(context);
  } @catch (id exception) {
    return exception;
  }
  return 0;
}
