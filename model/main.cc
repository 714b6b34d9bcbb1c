// One modelled compute node, for `farseal figures --profile model`.
//
//   model NAME=VALUE...
//
// Each line of standard input is an experiment, and gets one line of JSON:
//
//   load SEED GAP_PS REQUESTS
//   read SEED UNITHREADS READS
//   transfer WRITING
#include <sys/prctl.h>

#include <csignal>
#include <iostream>
#include <map>
#include <memory>

#include "base/posix/error.h"
#include "dilos/prefetcher.h"
#include "model/experiments.h"

namespace farseal::model {
namespace {

class Arguments {
 public:
  explicit Arguments(std::span<char*> words) {
    for (const std::string word : words)
      values_[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }

  // Both leave `value` alone if it was not given.
  template <typename Number>
  void take(const char* name, Number& value) {
    if (const auto given = values_.extract(name)) value = static_cast<Number>(std::stoull(given.mapped()));
  }
  template <typename Choice>
  void take(const char* name, Choice& value, std::span<const char* const> names) {
    const auto given = values_.extract(name);
    if (!given) return;
    const auto found = std::ranges::find(names, given.mapped());
    if (found == names.end()) posix::fail("the model has no ", name, " called ", given.mapped().c_str());
    value = static_cast<Choice>(found - names.begin());
  }

  void require_all_taken() const {
    if (!values_.empty()) posix::fail("the model has no setting called ", values_.begin()->first.c_str());
  }

 private:
  std::map<std::string, std::string> values_;
};

Costs take_costs(Arguments& arguments) {
  Costs costs;
  for (const auto& [name, cost] :
       std::initializer_list<std::pair<const char*, u64&>>{{"trap", costs.trap},
                                                           {"fetch", costs.fetch},
                                                           {"evict", costs.evict},
                                                           {"resume", costs.resume},
                                                           {"post", costs.post},
                                                           {"chained", costs.chained},
                                                           {"completion", costs.completion},
                                                           {"poll", costs.poll},
                                                           {"cipher", costs.cipher},
                                                           {"first_touch", costs.first_touch},
                                                           {"dispatch", costs.dispatch},
                                                           {"request", costs.request},
                                                           {"item", costs.item}}) {
    arguments.take(name, cost);
  }
  return costs;
}

NodeSettings take_settings(Arguments& arguments) {
  NodeSettings node;
  node.costs = take_costs(arguments);
  arguments.take("offload", node.nic.offload_ns);
  arguments.take("pcie", node.nic.pcie_ns);
  arguments.take("megabits", node.nic.megabits_per_second);
  arguments.take("link_delay", node.link_delay_ns);
  arguments.take("workers", node.workers);
  arguments.take("unithreads", node.unithreads);
  arguments.take("pages", node.pages);
  arguments.take("local_pages", node.local_pages);
  arguments.take("crypto", node.crypto, secure::crypto_names);
  arguments.take("policy", node.fetch, adios::fetch_names);
  arguments.take("prefetch", node.prefetch, dilos::prefetch_names);
  arguments.take("accessed_bits", node.has_accessed_bits);
  arguments.take("batching", node.techniques.batching);
  arguments.take("unsignaled", node.techniques.unsignaled);
  arguments.take("pooling", node.techniques.pooling);
  if (node.workers - 1 >= adios::max_workers || node.unithreads - 1 >= adios::unithreads_per_worker)
    posix::fail("the model takes 1 to ", adios::max_workers, " workers of 1 to ",
                adios::unithreads_per_worker, " unithreads");
  return node;
}

void print(const Usage& usage) {
  std::cout << R"("elapsed_ns": )" << usage.elapsed_ns << R"(, "fetches": )" << usage.fetches
            << R"(, "worked_ns": )" << usage.worked_ns << R"(, "reading_ns": )" << usage.reading_ns
            << R"(, "evictions": )" << usage.evictions;
}

void print(const LoadResult& result) {
  const std::vector<u64>& sorted = result.latencies_ns;
  const auto thousandths = [&](size_t rank) { return sorted.at((sorted.size() * rank + 999) / 1000 - 1); };
  print(result.usage);
  std::cout << R"(, "requests": )" << result.requests << R"(, "samples": )" << sorted.size()
            << R"(, "p50_ns": )" << thousandths(500) << R"(, "p999_ns": )" << thousandths(999);
}

void run(Arguments arguments) {
  Workload workload;
  arguments.take("application", workload.application, application_names);
  arguments.take("list_pages", workload.list_pages);
  const NodeSettings settings = take_settings(arguments);
  arguments.require_all_taken();
  const auto node = std::make_unique<Node>(settings);

  u64 first = 0;
  u64 second = 0;
  u64 third = 0;
  for (std::string experiment; std::cin >> experiment >> first;) {
    std::cout << "{";
    if (experiment == "transfer") {
      std::cout << R"("elapsed_ns": )" << transfer_ns(*node, first != 0);
    } else if (experiment == "load" && std::cin >> second >> third) {
      print(offer_load(*node, workload, first, second, third));
    } else if (experiment == "read" && std::cin >> second >> third && second <= settings.unithreads) {
      print(read_pages(*node, first, second, third));
    } else {
      posix::fail("the model cannot run that ", experiment.c_str());
    }
    std::cout << "}" << std::endl;
  }
}

}  // namespace
}  // namespace farseal::model

int main(int argc, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // an experiment can take minutes
  try {
    farseal::model::run(farseal::model::Arguments(std::span(argv, argc).subspan(1)));
  } catch (const std::exception& error) {
    std::cerr << "farseal: " << error.what() << "\n";
    return 1;
  }
}
