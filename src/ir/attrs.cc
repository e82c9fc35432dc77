#include "ir/attrs.h"

#include <algorithm>

#include "ir/text.h"

namespace kiln {

template <typename T>
std::ostream& operator<<(std::ostream& out, const List<T>& list) {
  out << '[';
  for (size_t i = 0; i < list.size(); ++i) {
    if (i > 0) out << ", ";
    if constexpr (std::is_same_v<T, Dim>) {
      out << list[i];
    } else {
      out << fmt::to_string(list[i]);  // The shortest text that reads back as the same number.
    }
  }
  return out << ']';
}

template <typename T>
std::istream& operator>>(std::istream& in, List<T>& list) {
  list.clear();
  return scan_stream(in, [&](Scanner& scanner) {
    scanner.list("[", "]", [&] {
      if constexpr (std::is_same_v<T, Dim>) {
        list.push_back(read_dim(scanner));
      } else {
        list.push_back(scanner.number<T>());
      }
    });
  });
}

template std::ostream& operator<<(std::ostream&, const List<int64_t>&);
template std::ostream& operator<<(std::ostream&, const List<float>&);
template std::ostream& operator<<(std::ostream&, const List<double>&);
template std::ostream& operator<<(std::ostream&, const List<Dim>&);
template std::istream& operator>>(std::istream&, List<int64_t>&);
template std::istream& operator>>(std::istream&, List<float>&);
template std::istream& operator>>(std::istream&, List<double>&);
template std::istream& operator>>(std::istream&, List<Dim>&);

size_t read_enumerator(std::istream& in, std::span<const std::string_view> names) {
  std::string word;
  in >> word;
  const auto found = std::ranges::find(names, word);
  if (found != names.end()) return found - names.begin();
  in.setstate(std::ios::failbit);
  return 0;
}

}  // namespace kiln
