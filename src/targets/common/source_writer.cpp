#include "targets/common/source_writer.h"

#include <algorithm>

namespace tw {

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= ' ' && code <= '~' && letter != '"' && letter != '\\' && letter != '?') {
      literal += letter;
    } else {
      literal += cat('\\', code / 64, code / 8 % 8, code % 8);
    }
  }
  return literal + '"';
}

void SourceWriter::write(const std::string& line) {
  if (!line.empty()) text_.append(2 * static_cast<std::size_t>(depth_), ' ');
  text_ += line;
  text_ += '\n';
  ++line_count_;
  owners_.insert(owners_.end(), std::ranges::count(line, '\n') + 1, owner_);
}

void SourceWriter::close(std::string_view after) {
  --depth_;
  line('}', after);
}

void SourceWriter::close_to(int depth) {
  while (depth_ > depth) close();
}

void SourceWriter::locate(const Location& where) {
  if (!where || where->line <= 0) return;
  text_ += cat("#line ", where->line, ' ', string_literal(where->file), '\n');
  owners_.push_back(nullptr);
}

}  // namespace tw
