#pragma once

#include "extensions/smt/station.h"
#include "farseal_smt.h"

struct farseal_smt {
  farseal_smt(const char* identity, const farseal::smt::Url& local, const farseal::smt::Settings& settings)
      : station(identity, local, settings), url(station.socket.url().text()) {}

  farseal::smt::Station station;
  std::string url;
  std::string peer;
  std::optional<farseal::smt::Event> event;
  std::multimap<std::tuple<std::string, std::string, unsigned>, farseal::smt::Prepared> prepared;
};
