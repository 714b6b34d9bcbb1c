#include "base/posix/word_file.h"

#include <fcntl.h>

#include <algorithm>

#include "base/posix/descriptor.h"

namespace farseal::posix {
namespace {

constexpr size_t largest_bytes = mib;

// At most one byte too many, since the file may have no end.
std::string contents_of(const char* kind, const std::string& path) {
  const Descriptor file(checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "read the ", kind, " ", path));
  std::string contents(largest_bytes + 1, '\0');
  size_t size = 0;
  while (const ssize_t count =
             checked(read(file.get(), &contents[size], contents.size() - size), "read the ", kind, " ", path))
    size += count;
  contents.resize(size);
  return contents;
}

// Rewrites the text as ASCII, in place, with '?' for what is not, and returns it.
std::string_view to_plain(std::string& text) {
  const bool big_endian = text.starts_with("\xfe\xff");
  const bool wide = big_endian || text.starts_with("\xff\xfe");
  size_t kept = 0;
  for (size_t next = 0; next + (wide ? 1 : 0) < text.size();) {
    const std::string_view rest = std::string_view(text).substr(next);
    u32 code = static_cast<u8>(rest[0]);
    size_t width = 1;
    if (wide) {
      code = static_cast<u8>(rest[big_endian ? 0 : 1]) << 8 | static_cast<u8>(rest[big_endian ? 1 : 0]);
      width = 2;
    } else if (rest.starts_with("\xef\xbb\xbf") || rest.starts_with("\xc2\xa0")) {
      width = code == 0xef ? 3 : 2;
      code = ' ';
    }
    if (code == 0xfeff || code == 0xa0 || code == '\t') code = ' ';
    if (code >= 'A' && code <= 'Z') code += 'a' - 'A';
    const bool readable = code == '\r' || code == '\n' || (code >= ' ' && code <= '~');
    text[kept++] = readable ? static_cast<char>(code) : '?';
    next += width;
  }
  return {text.data(), kept};
}

std::vector<std::string> words_of(std::string_view line) {
  line = line.substr(0, line.find('#'));
  std::vector<std::string> words;
  for (size_t start = line.find_first_not_of(' '); start != std::string_view::npos;) {
    const size_t end = line.find(' ', start);
    words.emplace_back(line.substr(start, end - start));
    start = line.find_first_not_of(' ', end);
  }
  return words;
}

}  // namespace

WordFile::WordFile(const char* kind, const std::string& path)
    : WordFile(kind, path, contents_of(kind, path)) {}

WordFile::WordFile(const char* kind, const std::string& path, std::string contents)
    : name_(kind + (" " + path)) {
  if (contents.size() > largest_bytes) reject("it is larger than ", largest_bytes / mib, " MiB");
  std::string_view rest = to_plain(contents);
  for (size_t number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    if (auto words = words_of(rest.substr(0, end)); !words.empty())
      lines_.push_back({number, std::move(words)});
    rest.remove_prefix(std::min(rest.size(), end + (rest.substr(end).starts_with("\r\n") ? 2 : 1)));
  }
  wipe(contents.data(), contents.size());

  // On any line, so that files can be joined.
  const auto names_format = [](const Line& line) { return line.words[0] == "format"; };
  for (const Line& line : lines_) {
    if (names_format(line) && line.words != std::vector<std::string>{"format", "1"})
      reject(line, "this release reads only `format 1`, and `format` cannot be a name");
  }
  std::erase_if(lines_, names_format);
}

WordFile::~WordFile() {
  for (Line& line : lines_) {
    for (std::string& word : line.words) wipe(word.data(), word.size());
  }
}

}  // namespace farseal::posix
