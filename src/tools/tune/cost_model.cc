#include "tools/tune/cost_model.h"

#include <dlfcn.h>
#include <xgboost/c_api.h>

#include <cmath>

#include "support/diagnostic.h"

namespace kiln::tune {
namespace {

constexpr int kTrees = 40;
constexpr std::pair<const char*, const char*> kParameters[] = {{"objective", "reg:squarederror"},
                                                               {"tree_method", "exact"},
                                                               {"max_depth", "5"},
                                                               {"eta", "0.2"},
                                                               {"min_child_weight", "0.5"},
                                                               {"lambda", "0.5"},
                                                               {"base_score", "0"},
                                                               {"colsample_bynode", "0.6"},
                                                               {"nthread", "1"},
                                                               {"verbosity", "0"},
                                                               {"seed", "0"}};

struct Library {
  void* handle = nullptr;
  std::string failure;
};

const Library& xgboost() {
  static const Library library = []() -> Library {
    for (const char* name : {"libxgboost.so.0", "libxgboost.so"}) {
      if (void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL)) return {.handle = handle};
    }
    return {.failure = dlerror()};
  }();
  return library;
}

template <typename Function>
Function* find(const char* name) {
  void* const address = xgboost().handle == nullptr ? nullptr : dlsym(xgboost().handle, name);
  if (address == nullptr) throw error("XGBoost has no {}", name).help("install libxgboost0, version 1.7 or later");
  return reinterpret_cast<Function*>(address);
}

#define KILN_XGBOOST(function) find<decltype(function)>(#function)

void check(int status) {
  if (status != 0) throw InternalError(fmt::format("XGBoost failed: {}", KILN_XGBOOST(XGBGetLastError)()));
}

/// `nthread` does not reach every loop of XGBoost, and OpenMP's idle threads would spin while candidates are timed.
class WithoutOpenMp {
 public:
  WithoutOpenMp() {
    if (set_ != nullptr && get_ != nullptr) saved_ = get_();
    if (saved_ > 0) set_(1);
  }
  WithoutOpenMp(const WithoutOpenMp&) = delete;
  WithoutOpenMp& operator=(const WithoutOpenMp&) = delete;
  ~WithoutOpenMp() {
    if (saved_ > 0) set_(saved_);
  }

 private:
  void (*set_)(int) = reinterpret_cast<void (*)(int)>(dlsym(xgboost().handle, "omp_set_num_threads"));
  int (*get_)() = reinterpret_cast<int (*)()>(dlsym(xgboost().handle, "omp_get_max_threads"));
  int saved_ = 0;
};

void append_row(const Features& features, const std::map<std::string, size_t>& columns, std::vector<float>& table) {
  const size_t start = table.size();
  table.resize(start + columns.size(), NAN);
  for (const auto& [name, value] : features) {
    const auto column = columns.find(name);
    if (column != columns.end() && std::isfinite(value)) table[start + column->second] = static_cast<float>(value);
  }
}

std::shared_ptr<void> make_matrix(const std::vector<float>& table, size_t columns) {
  DMatrixHandle matrix = nullptr;
  check(KILN_XGBOOST(XGDMatrixCreateFromMat)(table.data(), table.size() / columns, columns, NAN, &matrix));
  return {matrix, KILN_XGBOOST(XGDMatrixFree)};
}

}  // namespace

std::string CostModel::why_unavailable() { return xgboost().failure; }

void CostModel::fit(std::span<const Example> examples) {
  booster_.reset();
  for (const Example& example : examples) {
    for (const auto& feature : example.features) columns_.try_emplace(feature.first, columns_.size());
  }
  if (examples.empty() || columns_.empty()) return;
  std::vector<float> table, labels, weights;
  for (const Example& example : examples) {
    append_row(example.features, columns_, table);
    labels.push_back(static_cast<float>(example.label));
    weights.push_back(static_cast<float>(example.weight));
  }

  const WithoutOpenMp serial;
  const std::shared_ptr<void> matrix = make_matrix(table, columns_.size());
  DMatrixHandle data = matrix.get();
  check(KILN_XGBOOST(XGDMatrixSetFloatInfo)(data, "label", labels.data(), labels.size()));
  check(KILN_XGBOOST(XGDMatrixSetFloatInfo)(data, "weight", weights.data(), weights.size()));
  BoosterHandle booster = nullptr;
  check(KILN_XGBOOST(XGBoosterCreate)(&data, 1, &booster));
  booster_.reset(booster, KILN_XGBOOST(XGBoosterFree));
  for (const auto& [name, value] : kParameters) check(KILN_XGBOOST(XGBoosterSetParam)(booster, name, value));
  for (int tree = 0; tree < kTrees; ++tree) check(KILN_XGBOOST(XGBoosterUpdateOneIter)(booster, tree, data));
}

std::vector<double> CostModel::predict(std::span<const Features> rows) const {
  if (!booster_ || rows.empty()) return std::vector<double>(rows.size());
  std::vector<float> table;
  for (const Features& row : rows) append_row(row, columns_, table);

  const WithoutOpenMp serial;
  const std::shared_ptr<void> matrix = make_matrix(table, columns_.size());
  bst_ulong count = 0;
  const float* predictions = nullptr;
  check(KILN_XGBOOST(XGBoosterPredict)(booster_.get(), matrix.get(), 0, 0, 0, &count, &predictions));
  return {predictions, predictions + count};
}

}  // namespace kiln::tune
