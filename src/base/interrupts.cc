#include "base/interrupts.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

#include "base/error.h"

namespace pippin {
namespace {

std::atomic<int> holds = 0;
std::atomic<int> waiting_signal = 0;

void die_of(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_interrupt(int signal) {
  if (waiting_signal.exchange(signal) != 0 || holds == 0) die_of(signal);
}

}  // namespace

void defer_interrupts_while_writing() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // One that is ignored, as under nohup, stays so.
    if (std::signal(signal, on_interrupt) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void hold_interrupts() { ++holds; }

void release_interrupts() {
  if (--holds == 0 && waiting_signal != 0) die_of(waiting_signal);
}

void throw_if_interrupted() {
  if (waiting_signal != 0) throw Error("interrupted");
}

}  // namespace pippin
