#include "base/posix/word_file.h"

#include <fcntl.h>
#include <iconv.h>

#include <algorithm>

#include "base/posix/descriptor.h"

namespace farseal::posix {
namespace {

constexpr size_t largest_bytes = mib;

// Reads at most one byte beyond the limit, since the file may have no end.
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

// C programs read these files too, so this cannot be left to the Python package. iconv takes the byte order
// from the mark, but has no one name for "UTF-8, or UTF-16 if it is marked".
void convert_to_utf8(std::string& text) {
  if (!text.starts_with("\xfe\xff") && !text.starts_with("\xff\xfe")) return;
  iconv_t decoder = iconv_open("UTF-8//IGNORE", "UTF-16");
  checked(reinterpret_cast<intptr_t>(decoder), "decode UTF-16");
  std::string decoded(2 * text.size(), '\0');
  char* from = text.data();
  char* to = decoded.data();
  size_t unread = text.size();
  size_t room = decoded.size();
  iconv(decoder, &from, &unread, &to, &room);
  iconv_close(decoder);
  wipe(text.data(), text.size());
  decoded.resize(decoded.size() - room);
  text = std::move(decoded);
}

// Rewrites UTF-8 in place as lower-case ASCII, with '?' for any other byte, and returns it.
std::string_view to_plain(std::string& text) {
  // The third is Latin-1's no-break space. Joining two files leaves a byte-order mark between them.
  constexpr std::array<std::string_view, 4> blanks{"\t", "\u00a0", "\xa0", "\ufeff"};
  size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const auto* blank = std::ranges::find_if(blanks, [&](auto each) { return rest.starts_with(each); });
    char letter = blank != blanks.end() ? ' ' : rest[0];
    rest.remove_prefix(blank != blanks.end() ? blank->size() : 1);
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    text[kept++] = letter == '\r' || letter == '\n' || (letter >= ' ' && letter <= '~') ? letter : '?';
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

std::string read_typed_text(const char* kind, const std::string& path) {
  std::string text = contents_of(kind, path);
  if (text.size() > largest_bytes)
    fail("the ", kind, " ", path, " is larger than ", largest_bytes / mib, " MiB");
  convert_to_utf8(text);
  if (constexpr std::string_view mark = "\ufeff"; text.starts_with(mark)) text.erase(0, mark.size());
  return text;
}

WordFile::WordFile(const char* kind, const std::string& path)
    : WordFile(kind, path, contents_of(kind, path)) {}

WordFile::WordFile(const char* kind, const std::string& path, std::string contents)
    : name_(kind + (" " + path)) {
  if (contents.size() > largest_bytes) reject("it is larger than ", largest_bytes / mib, " MiB");
  convert_to_utf8(contents);
  std::string_view rest = to_plain(contents);
  for (size_t number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    if (auto words = words_of(rest.substr(0, end)); !words.empty())
      lines_.push_back({number, std::move(words)});
    rest.remove_prefix(std::min(rest.size(), end + (rest.substr(end).starts_with("\r\n") ? 2 : 1)));
  }
  wipe(contents.data(), contents.size());

  // The format may be named on any line, so that files can be joined.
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
