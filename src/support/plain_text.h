#pragma once

#include <string>
#include <string_view>

namespace kiln {

/// The text of a file from any editor: UTF-8, without a byte-order mark, and with "\n" for each line end.
std::string plain_text(std::string_view bytes);

}  // namespace kiln
