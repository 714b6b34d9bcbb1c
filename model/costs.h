// What each step takes on a modelled core, in nanoseconds. docs/model.md gives the values and their sources.
#pragma once

#include "base/bytes.h"

namespace farseal::model {

struct Costs {
  u64 trap = 0;         // entering and leaving a page fault, and mapping the page
  u64 fetch = 0;        // the pager's and the secure path's own work for one page
  u64 evict = 0;        // the same for choosing and unmapping one
  u64 resume = 0;       // a pass of the scheduler, and a switch to a unithread and back
  u64 post = 0;         // one request and its doorbell
  u64 chained = 0;      // each further request under that doorbell
  u64 completion = 0;   // a poll that finds one
  u64 poll = 0;         // a poll that finds none
  u64 cipher = 0;       // sealing or opening one page on the CPU
  u64 first_touch = 0;  // reading a word of a page that has just come
  u64 dispatch = 0;     // taking a request and sending its reply, which one core does at a time
  u64 request = 0;      // the application's work for each request
  u64 item = 0;         // and for each record or page that the request goes on to scan
};

}  // namespace farseal::model
