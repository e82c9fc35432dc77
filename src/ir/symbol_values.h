#pragma once

#include <map>
#include <string>

#include "ir/dim.h"

namespace kiln {

using SymbolValues = std::map<std::string, Dim>;

/// While one lives, this thread reads each of these symbols in a Dim's text as its value. That reaches the sizes in any
/// operator's attributes, whose parsers are dmlc's and take no argument of ours.
class ReadingSymbolsAs {
 public:
  explicit ReadingSymbolsAs(const SymbolValues& values);
  ReadingSymbolsAs(const ReadingSymbolsAs&) = delete;
  ReadingSymbolsAs& operator=(const ReadingSymbolsAs&) = delete;
  ~ReadingSymbolsAs();

 private:
  const SymbolValues* outer_;
};

}  // namespace kiln
